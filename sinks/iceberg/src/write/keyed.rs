//! From a batch for a table with keys to its changes. Nothing is written here.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch, StructArray};
use arrow_buffer::NullBuffer;
use frazil_api::{Batch, Error, ErrorKind, Rejects, Result};
use frazil_iceberg_table::RowKey;
use frazil_iceberg_table::data::values;

use super::slot::Plan;
use crate::committer::Committer;
use crate::config::{Input, Keyed};
use crate::schema::{Rules, raw};
use crate::upsert::{Change, KafkaKey, Kind, NO_VERSION, RowPlace, TableKey, version_at};

/// Makes the changes of one batch.
pub(super) struct Changer<'a> {
    pub table: &'a Committer,
    pub keyed: &'a Keyed,
    pub key: &'a Arc<TableKey>,
    /// The order of the fetch's first record.
    pub first_order: u64,
    pub rejects: &'a mut dyn Rejects,
    /// The file of a change's place is still missing, and its row is that in the batch of rows.
    pub changes: Vec<Change>,
}

/// The keys of some records.
struct Keys {
    hashes: Vec<RowKey>,
    nulls: Option<NullBuffer>,
}

impl Keys {
    fn of(key: &TableKey, columns: &[ArrayRef]) -> Result<Self> {
        let union = |nulls: Option<NullBuffer>, column: &ArrayRef| {
            NullBuffer::union(nulls.as_ref(), column.nulls())
        };
        let hashes = RowKey::of_rows(key.table, columns).map_err(Error::fatal)?;
        Ok(Self { hashes, nulls: columns.iter().fold(None, union) })
    }

    /// Gives none if a column is null, or its value was one that the table cannot hold.
    fn get(&self, row: usize) -> Option<RowKey> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| self.hashes[row])
    }
}

impl Changer<'_> {
    /// Returns the rows in the table's schema.
    pub(super) fn upserts(
        &mut self,
        batch: &Batch,
        rows: &RecordBatch,
        plan: &Plan,
    ) -> Result<RecordBatch> {
        let (schema, ids) = (plan.layout.schema(), self.key.ids());
        let (rows, misfits) = plan.projection.apply(rows)?;
        let Some(of_kafka) = or_reject(self.table, batch, self.check(batch), self.rejects)? else {
            return Ok(rows);
        };
        let columns = values(schema, &ids, &rows).map_err(Error::fatal)?;
        if columns.len() < ids.len() {
            return Err(Error::reread("its key has changed"));
        }
        let keys = Keys::of(self.key, &columns)?;
        let kafka_keys = match of_kafka {
            Some(of_kafka) if of_kafka != columns => Some(Keys::of(self.key, &of_kafka)?),
            _ => None,
        };
        let version_id = Vec::from_iter(self.key.version.as_ref().map(|column| column.id));
        let versions = values(schema, &version_id, &rows).map_err(Error::fatal)?;
        let versions = versions.first().map(raw).transpose()?;
        let placeholder = self.keyed.placeholder.as_ref();
        let gaps = placeholder.map(|text| self.table.gaps.find(text, &rows, schema, &ids));
        let gaps = gaps.unwrap_or_default();
        let old_keys = self.keys_before(batch);

        for (row, &index) in batch.indexes().iter().enumerate() {
            let version = version_at(versions.as_ref(), row);
            let key = match (misfits.get(&row), keys.get(row)) {
                (Some(misfit), _) if ids.contains(&misfit.column) => {
                    Err(format!("its key is unusable: {}", misfit.why))
                }
                (Some(misfit), _) => Err(misfit.why.to_string()),
                (_, None) => Err(self.null_key()),
                _ if versions.is_some() && version == NO_VERSION => Err(format!(
                    "its version ({}) is null",
                    self.keyed.version_column.as_deref().unwrap_or_default()
                )),
                (_, key) if kafka_keys.as_ref().is_some_and(|keys| keys.get(row) != key) => {
                    Err("its Kafka key differs from the key in its value".into())
                }
                (_, Some(key)) => Ok(key),
            };
            match key {
                Ok(key) => {
                    let kind = gaps.get(&row).map_or(Kind::Row, |&gaps| Kind::Partial(gaps));
                    self.push(index, key, version, kind).place.row = row as u32;
                    let old_key = old_keys.as_ref().and_then(|keys| keys.get(row));
                    if let Some(old_key) = old_key.filter(|&old_key| old_key != key) {
                        self.push(index, old_key, version, Kind::Delete);
                    }
                }
                Err(why) => self.reject(index, Error::record(why))?,
            }
        }
        Ok(rows)
    }

    /// Returns the rows that were not rejected.
    pub(super) fn deletes(&mut self, batch: &Batch) -> Result<Vec<u32>> {
        let of_kafka = || Keys::of(self.key, &self.in_kafka_key(batch)?);
        let of_value = match self.keyed.input {
            _ if batch.is_tombstones() || self.key.is_kafka_key => None,
            Input::Debezium => self.keys_before(batch),
            _ => {
                let columns = self.key.in_record(&batch.values().clone().into(), self.rules());
                columns.and_then(|columns| Keys::of(self.key, &columns)).ok()
            }
        };
        // The Kafka key serves where the value has none.
        let is_whole = of_value.as_ref().is_some_and(|keys| keys.nulls.is_none());
        let of_kafka = (!is_whole).then(of_kafka);
        let versions = self.versions(batch)?;
        let mut taken = Vec::with_capacity(batch.len());
        for (row, &index) in batch.indexes().iter().enumerate() {
            let key = match (of_value.as_ref().and_then(|keys| keys.get(row)), &of_kafka) {
                (None, Some(Ok(keys))) => keys.get(row),
                (None, Some(Err(reason))) if of_value.is_none() => {
                    self.reject(index, reason.clone())?;
                    continue;
                }
                (key, _) => key,
            };
            match key {
                Some(key) => {
                    self.push(index, key, version_at(versions.as_ref(), row), Kind::Delete);
                    taken.push(row as u32);
                }
                None => self.reject(index, Error::record(self.null_key()))?,
            }
        }
        Ok(taken)
    }

    pub(super) fn truncates(&mut self, batch: &Batch) -> Result<()> {
        let versions = self.versions(batch)?;
        for (row, &index) in batch.indexes().iter().enumerate() {
            self.push(index, RowKey::default(), version_at(versions.as_ref(), row), Kind::Truncate);
        }
        Ok(())
    }

    /// Fails if no upsert of the batch can be taken. Gives the Kafka keys, if they are the table's.
    fn check(&self, batch: &Batch) -> Result<Option<Vec<ArrayRef>>> {
        let target = &self.table.target;
        if let (Some(name), None) = (&self.keyed.version_column, &self.key.version) {
            return Err(
                target.blame(target.unusable(format!("version-column: it has no column {name}")))
            );
        }
        let of_kafka = self.key.is_kafka_key.then(|| self.in_kafka_key(batch));
        of_kafka.transpose().map_err(|error| target.blame(error))
    }

    fn push(&mut self, index: u32, key: RowKey, version: i64, kind: Kind) -> &mut Change {
        let order = self.first_order + u64::from(index);
        self.changes.push_mut(Change { key, order, version, kind, place: RowPlace::NOWHERE })
    }

    fn reject(&mut self, index: u32, reason: Error) -> Result<()> {
        self.rejects.reject(index as usize, self.table.target.blame(reason))
    }

    fn rules(&self) -> Rules {
        self.table.target.shared.config.rules
    }

    fn in_kafka_key(&self, batch: &Batch) -> Result<Vec<ArrayRef>> {
        self.key.in_kafka_key(&KafkaKey::of(batch.keys()?), self.rules())
    }

    /// The keys in Debezium's `before`, if it has them.
    fn keys_before(&self, batch: &Batch) -> Option<Keys> {
        let before = batch.values().column_by_name("before")?.as_struct_opt()?;
        let is_of_use = self.keyed.input == Input::Debezium && before.null_count() < before.len();
        Keys::of(self.key, &is_of_use.then(|| self.key.in_record(before, self.rules()))?.ok()?).ok()
    }

    /// The versions of deletes or truncates, if they have any.
    fn versions(&self, batch: &Batch) -> Result<Option<Int64Array>> {
        let column = self.key.version.as_ref().filter(|_| self.keyed.has_versioned_deletes());
        let Some(column) = column else { return Ok(None) };
        let paths = match self.keyed.input {
            Input::Debezium => self.keyed.version_source.as_slice(),
            _ => &column.names,
        };
        let record = StructArray::from(batch.values().clone());
        Ok(column.in_record(&record, paths, self.rules()).ok().as_ref().map(raw).transpose()?)
    }

    fn null_key(&self) -> String {
        let names: Vec<&str> = self.key.columns.iter().map(|column| &*column.names[0]).collect();
        format!("its key ({}) is null, or does not fit the table", names.join(", "))
    }
}

/// Rejects all the records if the error is theirs, and otherwise passes it on.
pub(super) fn or_reject<T>(
    table: &Committer,
    batch: &Batch,
    result: Result<T>,
    rejects: &mut dyn Rejects,
) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Record => {
            let mut indexes = batch.indexes().iter();
            indexes
                .try_for_each(|&index| rejects.reject(index as usize, error.clone()))
                .map(|()| None)
        }
        Err(error) if error.kind() == ErrorKind::Retry && table.is_set_aside() => Ok(None),
        other => other.map(Some),
    }
}
