//! Records in, and rows or reasons out.

mod envelopes;
mod schemaless;
mod to_map;

use arrow_array::{Array, StructArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::DataType;
use frazil_api::{Batch, Converter, Error, Part, Record, Records, RecordsBuilder, Settings};

use crate::converter::{JsonConverter, Schemas};

fn settings(entries: &[(&str, &str)]) -> Settings {
    Settings::new(entries.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect())
}

fn converter(part: Part, entries: &[(&str, &str)]) -> JsonConverter {
    JsonConverter::new(part, Schemas::configure(&settings(entries)).unwrap())
}

/// Each text is both the key and the value of its record.
fn records<T: AsRef<str>>(texts: &[T]) -> Records<'_> {
    let mut builder = RecordsBuilder::new("topic".into(), texts.len());
    for (offset, text) in texts.iter().enumerate() {
        let mut record = Record::new(0, offset as i64, Some(text.as_ref().as_bytes()));
        record.key = record.value;
        builder.push(record, []);
    }
    builder.finish()
}

struct Outcome {
    batches: Vec<Batch>,
    rejected: Vec<(usize, Error)>,
}

fn convert<T: AsRef<str>>(converter: &mut JsonConverter, texts: &[T]) -> Outcome {
    let mut rejected: Vec<(usize, Error)> = Vec::new();
    let converted = converter.convert(&records(texts), 0..texts.len(), &mut rejected).unwrap();
    assert_eq!(converted.end, texts.len());
    Outcome { batches: converted.batches, rejected }
}

impl Outcome {
    /// In the order of the records, each one's row or the reason for which it has none.
    fn lines(&self) -> Vec<String> {
        let mut lines: Vec<(usize, String)> =
            self.rejected.iter().map(|(index, reason)| (*index, reason.to_string())).collect();
        let options = FormatOptions::default().with_null("NULL");
        for batch in &self.batches {
            let rows = StructArray::from(batch.values().clone());
            rows.to_data().validate_full().unwrap();
            let formatter = ArrayFormatter::try_new(&rows, &options).unwrap();
            for (row, &index) in batch.indexes().iter().enumerate() {
                let line = match batch.is_tombstones() {
                    true => "tombstone".to_owned(),
                    false => formatter.value(row).to_string(),
                };
                lines.push((index as usize, line));
            }
        }
        lines.sort();
        lines.into_iter().map(|(_, line)| line).collect()
    }

    /// The types of the first batch's columns.
    fn types(&self) -> Vec<String> {
        let fields = self.batches[0].values().schema_ref().fields();
        fields.iter().map(|field| type_name(field.data_type())).collect()
    }

    fn indexes(&self) -> Vec<Vec<u32>> {
        self.batches.iter().map(|batch| batch.indexes().to_vec()).collect()
    }
}

fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::List(item) => format!("[{}]", type_name(item.data_type())),
        DataType::Map(entry, _) => format!("map{}", type_name(entry.data_type())),
        DataType::Struct(fields) => {
            let members: Vec<String> = fields.iter().map(|f| type_name(f.data_type())).collect();
            format!("({})", members.join(", "))
        }
        plain => plain.to_string(),
    }
}
