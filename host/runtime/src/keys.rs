//! Gives batches their records' keys, and makes batches of tombstones.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_array::{BooleanArray, RecordBatch, UInt32Array};
use arrow_select::take::take_record_batch;
use frazil_api::{Batch, Converter, Part, Records, Result};

/// The records that have no value, if there are any.
pub(crate) fn tombstones(records: &Records<'_>, range: Range<usize>) -> Result<Option<Batch>> {
    let values = records.payloads(Part::Value);
    let indexes: Vec<u32> = range.filter(|&at| values[at].is_none()).map(|at| at as u32).collect();
    (!indexes.is_empty()).then(|| Batch::tombstones(records.origins().clone(), indexes)).transpose()
}

/// The decoded keys of some records. A bad key rejects nothing here, since no stage may need it.
pub(crate) struct Keys {
    /// Keys of one schema, or a reason that some records have none. The first stands for null keys.
    groups: Vec<Option<Result<RecordBatch>>>,
    /// By a record's index, its group and its row there.
    places: Vec<(u32, u32)>,
}

impl Keys {
    pub(crate) fn decode(
        converter: &mut dyn Converter,
        records: &Records<'_>,
        mut range: Range<usize>,
    ) -> Result<Self> {
        let mut groups = vec![None];
        let mut places = vec![(0, 0); records.len()];
        let mut rejected = Vec::new();
        while !range.is_empty() {
            let converted =
                crate::stages::convert(converter, records, range.clone(), &mut rejected)?;
            for batch in converted.batches {
                for (row, &index) in (0..).zip(batch.indexes()) {
                    places[index as usize] = (groups.len() as u32, row);
                }
                groups.push(Some(Ok(batch.values().clone())));
            }
            range.start = converted.end;
        }
        // A topic whose keys are all in another format must not be cut into a batch for each.
        let first = rejected.first().map(|(_, reason)| reason.clone());
        for (index, _) in rejected {
            places[index] = (groups.len() as u32, 0);
        }
        groups.extend(first.map(|reason| {
            Some(Err(
                reason.context("its key cannot be decoded, so check key.converter; the first such")
            ))
        }));
        Ok(Self { groups, places })
    }

    /// The batch with its keys, in one part for each group of them.
    pub(crate) fn attach(&self, batch: Batch) -> Result<Vec<Batch>> {
        let place = |index: &u32| self.places[*index as usize];
        let mut rows = BTreeMap::<u32, Vec<u32>>::new();
        for run in batch.indexes().chunk_by(|a, b| place(a).0 == place(b).0) {
            rows.entry(place(&run[0]).0).or_default().extend(run.iter().map(|i| place(i).1));
        }
        let parts = rows.into_iter().map(|(group, rows)| {
            let is_own = || batch.indexes().iter().map(|i| place(i).0 == group).collect::<Vec<_>>();
            let part = match rows.len() == batch.len() {
                true => batch.clone(),
                false => batch.filter(&BooleanArray::from(is_own()))?,
            };
            part.clone().with_keys(match &self.groups[group as usize] {
                None => return Ok(part),
                Some(Ok(keys)) if keys.num_rows() == rows.len() && rows.is_sorted() => {
                    Ok(keys.clone())
                }
                Some(Ok(keys)) if keys.num_columns() == 0 => Ok(keys.slice(0, rows.len())),
                Some(Ok(keys)) => Ok(take_record_batch(keys, &UInt32Array::from(rows))?),
                Some(Err(reason)) => Err(reason.clone()),
            })
        });
        parts.collect()
    }
}
