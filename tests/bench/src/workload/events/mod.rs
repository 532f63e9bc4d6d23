//! `events`: flat web events with a mix of unique, repetitive and missing values.

mod decode;
pub(super) mod fields;
mod generate;

pub(super) use decode::EventDecoder;
pub(super) use fields::FIELDS;
pub(super) use generate::{EventGenerator, USERS};

use crate::workload::record_schema;

pub(super) const RECORD_NAME: &str = "Event";

/// The schema of an event that has these fields.
pub(super) fn schema(fields: &[fields::Field]) -> String {
    record_schema(RECORD_NAME, fields.iter().map(|field| field.json.to_owned()))
}

#[cfg(test)]
mod tests {
    use crate::workload::Workload;

    #[test]
    fn generated_records_decode() {
        let records = 10_000;
        let mut generator = Workload::Events.generator(&[1], 1, records).unwrap();
        let mut decoder = Workload::Events.decoder(records).unwrap();
        let mut payload = Vec::new();
        for _ in 0..records {
            generator.write_next(&mut payload);
            decoder.append(&payload).unwrap();
        }
        assert_eq!(decoder.finish().unwrap().num_rows(), records);
    }
}
