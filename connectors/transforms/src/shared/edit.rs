//! Applies a change of columns to the keys or to the values of a batch.

use arrow_array::BooleanArray;
use frazil_api::{Batch, Error, ErrorKind, Rejects, Result, Transform};

use super::{Configure, Faults, Payload, reject_all};

/// A change that works the same on keys and on values. It never sees one that is null.
pub(crate) trait Edit: Configure {
    /// Whether a record is bad if its key is to be written and there is nothing to read.
    const NEEDS_INPUT: bool = false;

    /// Changes the draft. An [`Error::record`] blames the schema, and so rejects every row.
    fn edit(&self, draft: &mut Draft) -> Result<()>;
}

/// A batch in the middle of an [`Edit`].
pub(crate) struct Draft {
    /// Its key or value is still the old one.
    pub(crate) batch: Batch,
    pub(crate) payload: Payload,
    /// The rows to reject. What the payload holds for them does not matter.
    pub(crate) faults: Faults,
}

/// One half of a record.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Key,
    Value,
}

/// An [`Edit`] as a transform.
pub(super) struct Editor<E> {
    pub(super) edit: E,
    pub(super) reads: Side,
    pub(super) writes: Side,
}

impl<E: Edit> Transform for Editor<E> {
    fn apply(&mut self, batch: Batch, rejects: &mut dyn Rejects) -> Result<Vec<Batch>> {
        match self.reads.get(&batch) {
            None if E::NEEDS_INPUT && self.writes == Side::Key => {
                reject_all(&batch, &self.reads.null_error(), rejects)
            }
            None => Ok(vec![batch]),
            Some(Err(reason)) => reject_all(&batch, &reason, rejects),
            Some(Ok(payload)) if payload.is_wrapped() => {
                let mut edited = Vec::new();
                for part in self.reads.put(batch, payload)? {
                    edited.extend(self.apply(part, rejects)?);
                }
                Ok(edited)
            }
            Some(Ok(payload)) => self.run(batch, payload, rejects),
        }
    }

    fn takes_tombstones(&self) -> bool {
        self.writes == Side::Key
    }
}

impl<E: Edit> Editor<E> {
    fn run(&self, batch: Batch, payload: Payload, rejects: &mut dyn Rejects) -> Result<Vec<Batch>> {
        let mut draft = Draft { batch, payload, faults: Faults::default() };
        let outcome = self.edit.edit(&mut draft);
        let Draft { mut batch, mut payload, faults } = draft;
        match outcome.and_then(|()| payload.check_names()) {
            Err(reason) if reason.kind() == ErrorKind::Record => {
                return reject_all(&batch, &reason, rejects);
            }
            other => other?,
        }
        if let Some(good) = faults.report(&batch, rejects)? {
            batch = batch.filter(&good)?;
            payload.keep(&good)?;
        }
        self.writes.put(batch, payload)
    }
}

impl Side {
    /// This side of a batch, unless it is null.
    fn get(self, batch: &Batch) -> Option<Result<Payload>> {
        match self {
            Self::Key => (!batch.has_null_keys()).then(|| batch.keys().map(Payload::of)),
            Self::Value => (!batch.is_tombstones()).then(|| Ok(Payload::of(batch.values()))),
        }
    }

    /// Replaces this side of a batch. The rows for which it is null get a batch of their own.
    fn put(self, mut batch: Batch, mut payload: Payload) -> Result<Vec<Batch>> {
        let mut parts = Vec::new();
        if let Some(present) = payload.present() {
            let absent = batch.filter(&BooleanArray::new(!present.values(), None))?;
            parts.push(match self {
                Self::Key => absent.with_null_keys(),
                Self::Value => absent.into_tombstones()?,
            });
            batch = batch.filter(&present)?;
            payload.keep(&present)?;
        }
        if !batch.is_empty() {
            let columns = payload.into_columns(batch.len())?;
            parts.push(match self {
                Self::Key => batch.with_keys(Ok(columns))?,
                Self::Value => batch.with_values(columns)?,
            });
        }
        Ok(parts)
    }

    fn null_error(self) -> Error {
        Error::record(match self {
            Self::Key => "its key is null, and so has no fields; give it one with ValueToKey first",
            Self::Value => "it is a tombstone; skip those with RecordIsTombstone and negate=true",
        })
    }
}
