//! Renames the type of a record.

use frazil_api::{Key, Kind, Refused, Result, Settings};

use crate::shared::{Configure, Draft, Edit, NULL_DEFAULT};

const NAME: Key = Key::new("schema.name", Kind::String, "The full name of the record's type.");
const VERSION: Key =
    Key::new("schema.version", Kind::Number, "Has no effect: no sink reads a schema's version.");

#[derive(Clone)]
pub(crate) struct SetSchemaMetadata {
    name: Option<String>,
}

impl Configure for SetSchemaMetadata {
    const KEYS: &'static [Key] = &[NAME, VERSION, NULL_DEFAULT];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let name = settings.text(&NAME).map(str::to_owned);
        let version = settings.parse(&VERSION, |text| {
            text.parse::<i32>().map_err(|_| format!("`{text}` is not a whole number of 32 bits"))
        })?;
        if name.is_none() && version.is_none() {
            return Err(settings.refuse(NAME.name, "must be set, or else schema.version"));
        }
        Ok(Self { name })
    }
}

impl Edit for SetSchemaMetadata {
    fn edit(&self, draft: &mut Draft) -> Result<()> {
        if let (Some(name), Some(new)) = (draft.payload.record_name(), &self.name) {
            name.clone_from(new);
        }
        Ok(())
    }
}
