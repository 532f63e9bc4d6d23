//! The rows that an accumulator is shown.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, UInt32Array, make_array};
use arrow_buffer::NullBuffer;
use arrow_schema::Fields;

use crate::{Batch, Origins};

/// Those records of one batch that one table takes. Columns are gathered only when asked for.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    batch: &'a Batch,
    picks: Option<&'a [u32]>,
    stored: Option<(&'a RecordBatch, Option<&'a [u32]>)>,
}

impl<'a> Rows<'a> {
    /// These rows of a batch, or all of them.
    pub fn new(batch: &'a Batch, picks: Option<&'a [u32]>) -> Self {
        Self { batch, picks, stored: None }
    }

    /// Adds the same rows as the table stores them: these of `values`, or all.
    #[must_use]
    pub fn with_stored(self, values: &'a RecordBatch, picks: Option<&'a [u32]>) -> Self {
        Self { stored: Some((values, picks)), ..self }
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.picks.map_or(self.batch.len(), <[u32]>::len)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the records of the whole fetch came from.
    pub fn origins(&self) -> &'a Origins {
        self.batch.origins()
    }

    /// The index of a row's record in [`Self::origins`].
    #[inline]
    pub fn index(&self, row: usize) -> usize {
        self.batch.indexes()[self.picks.map_or(row, |picks| picks[row] as usize)] as usize
    }

    /// The values that the table stores in a column, such as `a.b`. Deletes have none.
    pub fn column(&self, path: &str) -> Option<ArrayRef> {
        self.stored.and_then(|(values, picks)| gather(values, path, picks))
    }

    /// The values of a field of the records, or else of their [envelopes](Batch::envelopes).
    pub fn field(&self, path: &str) -> Option<ArrayRef> {
        let mut sources = [self.batch.values()].into_iter().chain(self.batch.envelopes());
        sources.find_map(|values| gather(values, path, self.picks))
    }
}

fn gather(values: &RecordBatch, path: &str, picks: Option<&[u32]>) -> Option<ArrayRef> {
    let column = find(values.schema_ref().fields(), values.columns(), path)?;
    let Some(picks) = picks else { return Some(column) };
    arrow_select::take::take(&column, &UInt32Array::from(picks.to_vec()), None).ok()
}

/// A member is null wherever its struct is.
fn find(fields: &Fields, columns: &[ArrayRef], path: &str) -> Option<ArrayRef> {
    let named = |name: &str| {
        let exact = fields.iter().position(|field| field.name() == name);
        let alike = || fields.iter().position(|field| field.name().eq_ignore_ascii_case(name));
        exact.or_else(alike).map(|position| &columns[position])
    };
    if let Some(column) = named(path) {
        return Some(column.clone());
    }
    let (first, rest) = path.split_once('.')?;
    let parent = named(first)?.as_struct_opt()?;
    let member = find(parent.fields(), parent.columns(), rest)?;
    if parent.null_count() == 0 {
        return Some(member);
    }
    let nulls = NullBuffer::union(parent.nulls(), member.nulls());
    member.to_data().into_builder().nulls(nulls).build().ok().map(make_array)
}
