//! `events`: flat web events with a mix of unique, repetitive and missing values.

mod decode;
mod generate;

pub(super) use decode::EventDecoder;
pub(super) use generate::EventGenerator;

pub(super) const SCHEMA: &str = include_str!("schema.avsc");

#[cfg(test)]
mod tests {
    use crate::workload::Workload;

    #[test]
    fn generated_records_are_about_217_bytes_and_decode() {
        let records = 10_000;
        let mut generator = Workload::Events.generator(1, 1, records);
        let mut decoder = Workload::Events.decoder(records);
        let mut payload = Vec::new();
        let mut bytes = 0;
        for _ in 0..records {
            generator.write_next(&mut payload);
            bytes += payload.len();
            decoder.append(&payload).unwrap();
        }
        assert!((215..=218).contains(&(bytes / records)), "{bytes} bytes");
        assert_eq!(decoder.finish().unwrap().num_rows(), records);
    }
}
