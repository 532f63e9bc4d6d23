//! Wraps a key or value in a record of one field.

use frazil_api::{Key, Kind, Refused, Result, Settings};

use crate::shared::{Configure, Draft, Edit};

const FIELD: Key =
    Key::new("field", Kind::String, "The name of the new record's only field.").required();

#[derive(Clone)]
pub(crate) struct HoistField(String);

impl Configure for HoistField {
    const KEYS: &'static [Key] = &[FIELD];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        Ok(Self(settings.required(&FIELD)?.to_owned()))
    }
}

impl Edit for HoistField {
    fn edit(&self, draft: &mut Draft) -> Result<()> {
        let field = draft.payload.to_column(&self.0, draft.batch.len())?;
        draft.payload.set_fields(vec![field]);
        Ok(())
    }
}
