//! Generated records, encoded by `apache-avro`, must decode to the values that they were made of.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

const SEEDS: u64 = 300;

/// A decoder for a random schema, and the bytes and expected row of some records.
fn case(rng: &mut StdRng) -> (Decoder, Vec<(Vec<u8>, Value)>) {
    let generated = generate::record(rng, 3);
    let schema = apache_avro::Schema::parse(&generated.schema).unwrap();
    let samples = (0..8).map(|_| {
        let (value, row) = (generated.sample)(rng);
        (apache_avro::to_avro_datum(&schema, value).unwrap(), row)
    });
    let samples = samples.collect();
    (decoder(&generated.schema).unwrap(), samples)
}

#[test]
fn decodes_what_apache_avro_encodes() {
    for seed in 0..SEEDS {
        let (mut decoder, samples) = case(&mut StdRng::seed_from_u64(seed));
        // Two batches show that finishing leaves the decoder empty.
        for half in samples.chunks(4) {
            for (bytes, _) in half {
                decoder.append(bytes, Utf8Check::PerBatch, &mut 0).unwrap();
            }
            let expected: Vec<Value> = half.iter().map(|(_, row)| row.clone()).collect();
            assert_eq!(rows(&mut decoder), expected, "seed {seed}");
        }
    }
}

#[test]
fn every_truncated_or_padded_record_is_rejected_and_rolled_back() {
    for seed in 0..SEEDS {
        let (mut decoder, samples) = case(&mut StdRng::seed_from_u64(seed));
        for (bytes, _) in &samples {
            let padded = [bytes.as_slice(), &[0]].concat();
            for bad in (0..bytes.len()).map(|end| &bytes[..end]).chain([padded.as_slice()]) {
                assert!(decoder.append(bad, Utf8Check::PerBatch, &mut 0).is_err(), "seed {seed}");
            }
            decoder.append(bytes, Utf8Check::PerBatch, &mut 0).unwrap();
        }
        let expected: Vec<Value> = samples.into_iter().map(|(_, row)| row).collect();
        assert_eq!(rows(&mut decoder), expected, "seed {seed}");
    }
}

#[test]
fn a_corrupted_record_never_changes_its_neighbours() {
    for seed in 0..SEEDS {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (mut decoder, samples) = case(rng);
        let mut expected = Vec::new();
        for (bytes, row) in samples {
            for _ in 0..10 {
                let mut corrupted = bytes.clone();
                corrupted[rng.random_range(0..bytes.len())] = rng.random();
                if decoder.append(&corrupted, Utf8Check::PerString, &mut 0).is_ok() {
                    expected.push(None);
                }
            }
            decoder.append(&bytes, Utf8Check::PerString, &mut 0).unwrap();
            expected.push(Some(row));
        }
        let rows = rows(&mut decoder);
        assert_eq!(rows.len(), expected.len(), "seed {seed}");
        for (row, expected) in rows.iter().zip(&expected) {
            assert!(expected.as_ref().is_none_or(|expected| expected == row), "seed {seed}");
        }
    }
}
