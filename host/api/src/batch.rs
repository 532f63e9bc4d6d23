//! Decoded records, as transforms and sinks see them.

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_schema::Schema;
use arrow_select::filter::filter_record_batch;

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
    /// Missing unless the host has decoded the keys.
    keys: Option<Result<RecordBatch>>,
    envelopes: Option<RecordBatch>,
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
        let (indexes, route, keys) = (indexes.into(), None, None);
        Self {
            topic,
            values: values.clone(),
            origins,
            indexes,
            route,
            keys,
            envelopes: None,
            is_tombstones: false,
        }
        .with_values(values)
    }

    /// Makes a batch of records that have no value. Its rows have no columns.
    pub fn tombstones(origins: Arc<Origins>, indexes: Vec<u32>) -> Result<Self> {
        let options = RecordBatchOptions::new().with_row_count(Some(indexes.len()));
        let values = RecordBatch::try_new_with_options(Schema::empty().into(), vec![], &options)?;
        Ok(Self { is_tombstones: true, ..Self::new(origins, indexes, values)? })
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
        Ok(Self {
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
}
