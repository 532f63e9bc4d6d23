//! Drops records: all of them, unless it has a predicate.

use frazil_api::{Batch, Key, Refused, Rejects, Result, Settings, Transform};

use crate::shared::Configure;

#[derive(Clone)]
pub(crate) struct Filter;

impl Configure for Filter {
    const KEYS: &'static [Key] = &[];

    fn configure(_: &Settings) -> Result<Self, Refused> {
        Ok(Self)
    }
}

impl Transform for Filter {
    fn apply(&mut self, _: Batch, _: &mut dyn Rejects) -> Result<Vec<Batch>> {
        Ok(Vec::new())
    }

    fn takes_tombstones(&self) -> bool {
        true
    }
}
