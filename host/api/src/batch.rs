//! Decoded records, as transforms and sinks see them.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BinaryArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_schema::Schema;
use arrow_select::filter::{filter, filter_record_batch};

use crate::{Error, Origins, Result, Route};

/// Rows of one schema from one topic, each linked to the record that it came from.
///
/// Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Batch {
    topic: Arc<str>,
    values: RecordBatch,
    origins: Arc<Origins>,
    indexes: UInt32Array,
    route: Option<Route>,
    /// Missing if the keys are null, or the host has not decoded them.
    keys: Option<Result<RecordBatch>>,
    envelopes: Option<RecordBatch>,
    /// What transforms have done to the headers in `origins`.
    added_headers: Vec<(Arc<str>, BinaryArray)>,
    dropped_headers: Vec<Arc<str>>,
    is_tombstones: bool,
}

impl Batch {
    /// Makes a batch whose row `i` came from the record at `indexes[i]` in `origins`.
    pub fn new(origins: Arc<Origins>, indexes: Vec<u32>, values: RecordBatch) -> Result<Self> {
        let records = origins.offsets().len();
        if indexes.iter().any(|&index| index as usize >= records) {
            return Err(Error::fatal("a plugin made a row for a record that does not exist"));
        }
        let topic = origins.topic().clone();
        let indexes = indexes.into();
        let route = None;
        let keys = None;
        Self {
            topic,
            values: values.clone(),
            origins,
            indexes,
            route,
            keys,
            envelopes: None,
            added_headers: Vec::new(),
            dropped_headers: Vec::new(),
            is_tombstones: false,
        }
        .with_values(values)
    }

    /// Makes a batch of records that have no value. Its rows have no columns.
    pub fn tombstones(origins: Arc<Origins>, indexes: Vec<u32>) -> Result<Self> {
        let values = no_columns(indexes.len())?;
        Ok(Self { is_tombstones: true, ..Self::new(origins, indexes, values)? })
    }

    /// The same records without their values.
    pub fn into_tombstones(self) -> Result<Self> {
        Ok(Self { values: no_columns(self.len())?, is_tombstones: true, ..self })
    }

    /// Whether its records have no value. Only stages that ask for them get such batches.
    pub fn is_tombstones(&self) -> bool {
        self.is_tombstones
    }

    /// The records' keys, row for row, or the reason for which none of them has a usable one.
    ///
    /// Keys are decoded only if the [sink](crate::Sink::needs_keys) or a
    /// [transform](crate::TransformPlugin::needs_keys) needs them.
    pub fn keys(&self) -> Result<&RecordBatch> {
        match &self.keys {
            Some(keys) => keys.as_ref().map_err(Error::clone),
            None => Err(Error::record("its key is null")),
        }
    }

    /// Whether its records have no key, as opposed to one that is usable or cannot be decoded.
    pub fn has_null_keys(&self) -> bool {
        self.keys.is_none()
    }

    /// The same records without their keys.
    #[must_use]
    pub fn with_null_keys(self) -> Self {
        Self { keys: None, ..self }
    }

    /// Replaces the keys, row for row.
    pub fn with_keys(self, keys: Result<RecordBatch>) -> Result<Self> {
        if keys.as_ref().is_ok_and(|keys| keys.num_rows() != self.len()) {
            return Err(Error::fatal("a plugin made more or fewer keys than rows"));
        }
        Ok(Self { keys: Some(keys), ..self })
    }

    /// What a transform has kept, row for row, of the envelopes that it took these rows from.
    pub fn envelopes(&self) -> Option<&RecordBatch> {
        self.envelopes.as_ref()
    }

    /// Keeps facts about the rows that are not to be stored with them.
    pub fn with_envelopes(self, envelopes: RecordBatch) -> Result<Self> {
        if envelopes.num_rows() != self.len() {
            return Err(Error::fatal("a plugin made more or fewer envelopes than rows"));
        }
        Ok(Self { envelopes: Some(envelopes), ..self })
    }

    /// The names and values of one row's headers, in order, as transforms have left them.
    pub fn headers(&self, row: usize) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let is_kept = |name: &[u8]| self.dropped_headers.iter().all(|gone| gone.as_bytes() != name);
        let original = self.origins.headers(self.indexes()[row] as usize);
        let added = self.added_headers.iter().map(move |(name, values)| {
            (name.as_bytes(), values.is_valid(row).then(|| values.value(row)))
        });
        original.filter(move |(name, _)| is_kept(name)).chain(added)
    }

    /// The value of a row's last header of that name.
    pub fn header(&self, row: usize, name: &str) -> Option<&[u8]> {
        self.headers(row).filter(|(found, _)| *found == name.as_bytes()).last()?.1
    }

    /// Gives each row one more header.
    pub fn with_header(mut self, name: impl Into<Arc<str>>, values: BinaryArray) -> Result<Self> {
        if values.len() != self.len() {
            return Err(Error::fatal("a plugin made more or fewer headers than rows"));
        }
        self.added_headers.push((name.into(), values));
        Ok(self)
    }

    /// Removes all headers of that name.
    #[must_use]
    pub fn without_header(mut self, name: impl Into<Arc<str>>) -> Self {
        let name = name.into();
        self.added_headers.retain(|(added, _)| *added != name);
        self.dropped_headers.push(name);
        self
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.indexes.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.indexes.is_empty()
    }

    /// The topic's name for routing. Offsets always follow [`Origins::topic`].
    pub fn topic(&self) -> &Arc<str> {
        &self.topic
    }

    /// The records' values.
    pub fn values(&self) -> &RecordBatch {
        &self.values
    }

    /// Where the records of the whole fetch came from.
    pub fn origins(&self) -> &Arc<Origins> {
        &self.origins
    }

    /// For each row, its record's index in [`Self::origins`].
    pub fn indexes(&self) -> &[u32] {
        self.indexes.values()
    }

    /// The destination that a transform has chosen, if any has.
    pub fn route(&self) -> Option<&Route> {
        self.route.as_ref()
    }

    /// Chooses the destination of these rows.
    #[must_use]
    pub fn with_route(self, route: Route) -> Self {
        Self { route: Some(route), ..self }
    }

    /// Renames the topic for routing.
    #[must_use]
    pub fn with_topic(self, topic: impl Into<Arc<str>>) -> Self {
        Self { topic: topic.into(), ..self }
    }

    /// Replaces the values, row for row.
    pub fn with_values(self, values: RecordBatch) -> Result<Self> {
        if values.num_rows() != self.len() {
            let (rows, records) = (values.num_rows(), self.len());
            return Err(Error::fatal(format!("a plugin made {rows} rows for {records} records")));
        }
        Ok(Self { values, ..self })
    }

    /// Keeps the rows for which `keep` is true.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let kept = self.indexes().iter().zip(keep).filter(|(_, keep)| *keep == Some(true));
        let headers = self
            .added_headers
            .iter()
            .map(|(name, values)| Ok((name.clone(), filter(values, keep)?.as_binary().clone())));
        Ok(Self {
            added_headers: headers.collect::<Result<_>>()?,
            values: filter_record_batch(&self.values, keep)?,
            keys: match &self.keys {
                Some(Ok(keys)) => Some(Ok(filter_record_batch(keys, keep)?)),
                unusable => unusable.clone(),
            },
            envelopes: self.envelopes().map(|all| filter_record_batch(all, keep)).transpose()?,
            indexes: UInt32Array::from_iter_values(kept.map(|(&index, _)| index)),
            ..self.clone()
        })
    }

    /// The rows of these numbers, which must rise. Neighbours need no copy. Panics if they are not
    /// all there.
    pub fn select(&self, rows: &[u32]) -> Result<Self> {
        if let (Some(&first), Some(&last)) = (rows.first(), rows.last())
            && (last - first) as usize + 1 == rows.len()
        {
            return Ok(self.slice(first as usize..last as usize + 1));
        }
        let mut keep = vec![false; self.len()];
        for &row in rows {
            keep[row as usize] = true;
        }
        self.filter(&BooleanArray::from(keep))
    }

    /// Some neighbouring rows, without a copy. Panics if they are not all there.
    #[must_use]
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let (start, len) = (rows.start, rows.len());
        let part = |all: &RecordBatch| all.slice(start, len);
        let headers = self.added_headers.iter();
        Self {
            added_headers: headers
                .map(|(name, all)| (name.clone(), all.slice(start, len)))
                .collect(),
            values: part(&self.values),
            keys: self.keys.as_ref().map(|keys| keys.as_ref().map(part).map_err(Error::clone)),
            envelopes: self.envelopes().map(part),
            indexes: self.indexes.slice(start, len),
            ..self.clone()
        }
    }

    /// Cuts the batches of one [write](crate::SinkWriter::write) into parts that follow each other
    /// as their records did. Records of different schemas may have come in turn.
    pub fn in_order(batches: &[Self]) -> Vec<Self> {
        if let [only] = batches
            && only.indexes().is_sorted()
        {
            return vec![only.clone()];
        }
        let rows = batches.iter().enumerate().flat_map(|(number, batch)| {
            batch.indexes().iter().enumerate().map(move |(row, &index)| (index, number, row))
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort();
        let runs = rows.chunk_by(|a, b| a.1 == b.1 && a.2 + 1 == b.2);
        runs.map(|run| batches[run[0].1].slice(run[0].2..run[0].2 + run.len())).collect()
    }
}

fn no_columns(rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Schema::empty().into(), vec![], &options)?)
}
