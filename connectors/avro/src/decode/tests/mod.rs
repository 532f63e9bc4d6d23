//! The decoder against fixed examples, and against `apache-avro` on generated data.

mod examples;
mod generate;
mod oracle;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type};
use arrow_array::{Array, StructArray};
use arrow_schema::DataType;
use serde_json::{Value, json};

use super::*;

fn decoder(schema: &Value) -> Result<Decoder> {
    let schema = Schema::parse(&schema.to_string(), &[]).map_err(Error::record)?;
    Decoder::new(&Arc::new(schema), crate::framing::SchemaId::Number(1))
}

/// The rows that the decoder holds, in a form that compares exactly.
fn rows(decoder: &mut Decoder) -> Vec<Value> {
    let batch = StructArray::from(decoder.finish().unwrap());
    batch.to_data().validate_full().unwrap();
    (0..batch.len()).map(|row| cell(&batch, row)).collect()
}

fn cell(array: &dyn Array, row: usize) -> Value {
    if array.is_null(row) {
        return Value::Null;
    }
    let items =
        |items: &dyn Array| (0..items.len()).map(|row| cell(items, row)).collect::<Vec<_>>();
    match array.data_type() {
        DataType::Boolean => json!(array.as_boolean().value(row)),
        DataType::Float32 => json!(array.as_primitive::<Float32Type>().value(row).to_bits()),
        DataType::Float64 => json!(array.as_primitive::<Float64Type>().value(row).to_bits()),
        DataType::Utf8 => json!(array.as_string::<i32>().value(row)),
        DataType::Binary => json!(array.as_binary::<i32>().value(row)),
        DataType::FixedSizeBinary(_) => json!(array.as_fixed_size_binary().value(row)),
        DataType::Decimal128(..) => {
            json!(array.as_primitive::<Decimal128Type>().value(row).to_string())
        }
        DataType::List(_) => json!(items(&array.as_list::<i32>().value(row))),
        DataType::Map(..) => {
            let entries = items(&array.as_map().value(row)).into_iter();
            entries.map(|e| (e["key"].as_str().unwrap().to_owned(), e["value"].clone())).collect()
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            members.map(|(field, member)| (field.name().clone(), cell(member, row))).collect()
        }
        other if other.primitive_width() == Some(4) => json!(array.to_data().buffer::<i32>(0)[row]),
        _ => json!(array.to_data().buffer::<i64>(0)[row]),
    }
}
