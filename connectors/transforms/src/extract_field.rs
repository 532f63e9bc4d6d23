//! Replaces a record with one of its fields.

use std::sync::Arc;

use arrow_array::BooleanArray;
use frazil_api::{Key, Kind, Refused, Result, Settings};

use crate::java::path::{Path, SYNTAX};
use crate::shared::{Column, Configure, Draft, Edit, NULL_DEFAULT, config};

const FIELD: Key = Key::new(
    "field",
    Kind::String,
    "The field that takes the place of the key or value. A value that becomes null is a tombstone.",
)
.required();

#[derive(Clone)]
pub(crate) struct ExtractField(Path);

impl Configure for ExtractField {
    const KEYS: &'static [Key] = &[FIELD, SYNTAX, NULL_DEFAULT];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let can_nest = Path::can_nest(settings);
        let parse = |text: &str| Path::parse(text, can_nest.unwrap_or(false));
        let path = config::parsed(settings, &FIELD, parse);
        can_nest.and(path).map(Self)
    }
}

impl Edit for ExtractField {
    fn edit(&self, draft: &mut Draft) -> Result<()> {
        let field = self.0.follow(&mut draft.payload)?;
        let rows = draft.batch.len();
        let nulls = || Column::new("", Arc::new(BooleanArray::new_null(rows)), true);
        draft.payload.set_value(&field.unwrap_or_else(nulls));
        Ok(())
    }
}
