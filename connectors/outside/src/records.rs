//! Batches as the bodies of messages.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Int32Array, Int64Array, NullArray, RecordBatch, StructArray,
    UInt32Array,
};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteOptions, write_message};
use arrow_schema::{ArrowError, DataType, Field, FieldRef};
use arrow_select::concat::concat_batches;
use frazil_api::{Batch, Error, Rejects, Result};
use serde::Deserialize;
use serde_json::{Value, json};

const END_OF_STREAM: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

/// The header of a request about these records.
pub(crate) fn header(op: &str, batch: &Batch) -> Value {
    json!({"op": op, "topic": &**batch.topic(), "source_topic": &**batch.origins().topic()})
}

/// The records as a stream, in parts, since joining those would copy all the data again.
pub(crate) fn encode(batch: &Batch, with_keys: bool) -> Result<Vec<Vec<u8>>> {
    let origins = batch.origins();
    let records = || batch.indexes().iter().map(|&at| at as usize);
    let record = |fields: &RecordBatch| Arc::new(StructArray::from(fields.clone())) as ArrayRef;
    let values = if batch.is_tombstones() {
        Arc::new(NullArray::new(batch.len()))
    } else {
        record(batch.values())
    };
    let columns: [(&str, ArrayRef, bool); 5] = [
        ("row", Arc::new(UInt32Array::from_iter_values(0..batch.len() as u32)), false),
        (
            "partition",
            Arc::new(Int32Array::from_iter_values(records().map(|at| origins.partitions()[at]))),
            false,
        ),
        (
            "offset",
            Arc::new(Int64Array::from_iter_values(records().map(|at| origins.offsets()[at]))),
            false,
        ),
        (
            "timestamp",
            Arc::new(records().map(|at| origins.timestamps()[at]).collect::<Int64Array>()),
            true,
        ),
        ("value", values, batch.is_tombstones()),
    ];
    let keys = batch.keys().ok().filter(|_| with_keys).map(|keys| ("key", record(keys), false));
    let all = RecordBatch::try_from_iter_with_nullable(columns.into_iter().chain(keys))?;
    let generator = IpcDataGenerator::default();
    let options = IpcWriteOptions::default();
    let mut known = DictionaryTracker::new(false);
    let schema =
        generator.schema_to_bytes_with_dictionary_tracker(all.schema_ref(), &mut known, &options);
    let (dictionaries, mut rows) =
        generator.encode(&all, &mut known, &options, &mut Default::default())?;
    let mut head = Vec::new();
    let data = std::mem::take(&mut rows.arrow_data);
    for message in [schema].into_iter().chain(dictionaries).chain([rows]) {
        write_message(&mut head, message, &options)?;
    }
    Ok(vec![head, data, END_OF_STREAM.into()])
}

/// All the record batches of a body as one, if it has any.
pub(crate) fn decode(body: Vec<u8>) -> Result<Option<RecordBatch>, String> {
    let read = || -> Result<_, ArrowError> {
        let mut decoder = StreamDecoder::new();
        let mut bytes = Buffer::from_vec(body);
        let mut batches = Vec::new();
        while !bytes.is_empty() {
            batches.extend(decoder.decode(&mut bytes)?);
        }
        decoder.finish()?;
        let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(None) };
        // This forces a copy. Columns that share the body would each count as all of it.
        batches.push(RecordBatch::new_empty(schema.clone()));
        concat_batches(&schema, &batches).map(Some)
    };
    // Arrow's reader checks the values, but trusts some of the lengths.
    let read =
        catch_unwind(AssertUnwindSafe(read)).map_err(|_| "its body is a damaged Arrow stream")?;
    read.map_err(|error| format!("its body is no Arrow stream: {error}"))
}

/// The type that converters would have made, since libraries differ in their default for text and lists.
pub(crate) fn usual_type(ty: &DataType) -> DataType {
    let field = |field: &FieldRef| {
        Arc::new(Field::clone(field).with_data_type(usual_type(field.data_type())))
    };
    match ty {
        DataType::Int8 | DataType::Int16 | DataType::UInt8 | DataType::UInt16 => DataType::Int32,
        DataType::UInt32 => DataType::Int64,
        DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView => DataType::Binary,
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some("+00:00".into())),
        DataType::Dictionary(_, values) => usual_type(values),
        DataType::List(item) | DataType::LargeList(item) => DataType::List(field(item)),
        DataType::Map(entry, is_sorted) => DataType::Map(field(entry), *is_sorted),
        DataType::Struct(members) => DataType::Struct(members.iter().map(field).collect()),
        other => other.clone(),
    }
}

/// A plugin's word that one record is bad.
#[derive(Deserialize)]
pub(crate) struct Rejection {
    row: usize,
    reason: String,
}

/// For each row, whether it is not among the rejected ones. Fails if one of those does not exist.
pub(crate) fn unrejected(batch: &Batch, rejected: &[Rejection]) -> Result<BooleanArray, String> {
    let mut is_kept = vec![true; batch.len()];
    for Rejection { row, .. } in rejected {
        *is_kept
            .get_mut(*row)
            .ok_or_else(|| format!("it rejects row {row} of {}", batch.len()))? = false;
    }
    Ok(is_kept.into())
}

/// Reports rejections that have passed [`unrejected`].
pub(crate) fn report(
    batch: &Batch,
    rejected: Vec<Rejection>,
    rejects: &mut dyn Rejects,
) -> Result<()> {
    // All are reported, so that the host learns of the earliest.
    let outcomes = rejected.into_iter().map(|Rejection { row, reason }| {
        rejects.reject(batch.indexes()[row] as usize, Error::record(reason))
    });
    outcomes.collect::<Vec<_>>().into_iter().collect()
}
