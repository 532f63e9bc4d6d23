//! Decodes Avro straight into Arrow buffers.
//!
//! A schema is compiled once into a tree of [`Column`]s. Decoding a record walks that tree and
//! appends to its buffers; a bad record is cut off them again, so it never harms its neighbours.

mod column;
mod compile;
mod cursor;
mod decimal;
mod finish;
mod json;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, Fields, SchemaRef};
use frazil_api::{Error, Result, metadata};

use self::column::Column;
pub(crate) use self::cursor::Utf8Check;
use self::cursor::{Cursor, Fault};
use crate::framing::SchemaId;
use crate::schema::{Schema, Type};

/// Gathers the records of one writer schema into a batch.
pub(crate) struct Decoder {
    columns: Vec<Column>,
    schema: SchemaRef,
    /// The bytes that any row takes, before its strings and lists.
    row_weight: usize,
    /// Confluent's serializers write a top-level `bytes` without its length.
    raw_bytes: bool,
    rows: usize,
}

impl Decoder {
    pub(crate) fn new(schema: &Arc<Schema>, id: SchemaId) -> Result<Self> {
        let columns = compile::columns(schema).map_err(Error::record)?;
        let fields: Fields = columns.iter().filter_map(|column| column.field.clone()).collect();
        let mut notes = HashMap::from([(metadata::SCHEMA_ID.to_owned(), id.bare())]);
        if let Type::Record(record) = schema.root {
            notes.insert(metadata::RECORD.into(), schema.records[record].name.clone());
        }
        Ok(Self {
            schema: Arc::new(arrow_schema::Schema::new_with_metadata(fields, notes)),
            row_weight: columns.iter().map(|column| column.weight).sum(),
            raw_bytes: matches!(schema.root, Type::Bytes),
            rows: 0,
            columns,
        })
    }

    /// Appends one record, or nothing if it is bad. Adds the memory that it took to `spent`.
    #[inline]
    pub(crate) fn append(
        &mut self,
        datum: &[u8],
        utf8: Utf8Check,
        spent: &mut usize,
    ) -> Result<()> {
        if self.rows == 0 {
            self.columns.iter_mut().for_each(Column::reserve);
        }
        let mut cursor = Cursor::new(datum, utf8);
        let decoded = self.decode(&mut cursor);
        *spent += cursor.spent();
        if let Err(fault) = decoded {
            self.columns.iter_mut().for_each(|column| column.truncate(self.rows));
            return Err(Error::record(fault));
        }
        self.rows += 1;
        Ok(())
    }

    /// Takes the rows appended so far. Fails if a string that was not checked is not UTF-8; the
    /// decoder is empty afterwards either way.
    pub(crate) fn finish(&mut self) -> Result<RecordBatch, ArrowError> {
        let rows = std::mem::take(&mut self.rows);
        let arrays = finish::all(&mut self.columns)?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)
    }

    #[inline]
    fn decode(&mut self, cursor: &mut Cursor<'_>) -> Result<(), Fault> {
        cursor.spend(self.row_weight + cursor.remaining())?;
        if self.raw_bytes {
            self.columns[0].push_raw_bytes(cursor.take(cursor.remaining())?);
            return Ok(());
        }
        column::decode_all(&mut self.columns, cursor)?;
        match cursor.remaining() {
            0 => Ok(()),
            extra => Err(Fault::new(format_args!(
                "{extra} bytes follow the last field; the record was written with another schema"
            ))),
        }
    }
}
