//! Makes each record's key from fields of its value.

use frazil_api::{Key, Kind, Refused, Result, Settings};

use crate::java::path::{Path, SYNTAX};
use crate::shared::{Configure, Draft, Edit, NULL_DEFAULT, config};

const FIELDS: Key =
    Key::new("fields", Kind::List, "The fields of the value that make up the new key.").required();

#[derive(Clone)]
pub(crate) struct ValueToKey(Vec<Path>);

impl Configure for ValueToKey {
    const KEYS: &'static [Key] = &[FIELDS, SYNTAX, NULL_DEFAULT];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let can_nest = Path::can_nest(settings);
        let fields = config::some_names(settings, &FIELDS);
        let (can_nest, fields) = (can_nest?, fields?);
        let paths = fields.iter().map(|field| Path::parse(field, can_nest));
        let paths: Result<Vec<Path>, String> = paths.collect();
        paths.map(Self).map_err(|mistake| settings.refuse(FIELDS.name, mistake))
    }
}

impl Edit for ValueToKey {
    const NEEDS_INPUT: bool = true;

    fn edit(&self, draft: &mut Draft) -> Result<()> {
        let mut fields = Vec::new();
        for path in &self.0 {
            fields.extend(path.follow(&mut draft.payload)?.map(|field| field.renamed(&path.text)));
        }
        draft.payload.set_fields(fields);
        Ok(())
    }
}
