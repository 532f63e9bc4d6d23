//! Adds a copy of a field.

use frazil_api::{Key, Kind, Refused, Result, Settings};

use crate::shared::{Configure, Draft, Edit};

const SOURCE: Key =
    Key::new("source.field", Kind::String, "The top-level field to copy.").required();
const TARGET: Key = Key::new("target.field", Kind::String, "The name of the copy.").required();

#[derive(Clone)]
pub(crate) struct CopyValue {
    source: String,
    target: String,
}

impl Configure for CopyValue {
    const KEYS: &'static [Key] = &[SOURCE, TARGET];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let source = settings.required(&SOURCE);
        let target = settings.required(&TARGET);
        Ok(Self { source: source?.to_owned(), target: target?.to_owned() })
    }
}

impl Edit for CopyValue {
    fn edit(&self, draft: &mut Draft) -> Result<()> {
        let copy = draft.payload.lookup(&self.source)?;
        draft.payload.put(&self.target, copy)
    }
}
