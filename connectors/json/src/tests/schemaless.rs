use std::sync::Arc;

use frazil_api::{Converter, Error, Part, metadata};

use super::{Outcome, convert, converter, records};

const SCHEMALESS: &[(&str, &str)] = &[("schemas.enable", "false")];

fn run<T: AsRef<str>>(texts: &[T]) -> Outcome {
    convert(&mut converter(Part::Value, SCHEMALESS), texts)
}

#[track_caller]
fn check(value: &str, type_name: &str, expected: &str) {
    let outcome = run(&[format!(r#"{{"x":{value}}}"#)]);
    assert_eq!(outcome.lines(), [format!("{{x: {expected}}}")]);
    assert_eq!(outcome.types(), [type_name]);
}

#[test]
fn types_follow_the_values() {
    check("1", "Int64", "1");
    check("1.0", "Float64", "1.0");
    check("false", "Boolean", "false");
    check(r#"{"b":"s","a":[1,null]}"#, "(Utf8, [Int64])", "{b: s, a: [1, NULL]}");
    check(r#"[{"a":1},{"b":true}]"#, "[(Int64, Boolean)]", "[{a: 1, b: NULL}, {a: NULL, b: true}]");
    check("[[],[1,2.5]]", "[[Float64]]", "[[], [1.0, 2.5]]");
}

#[test]
fn nothing_is_rounded() {
    check("18446744073709551615", "Decimal128(38, 0)", "18446744073709551615");
    check("0.12345678901234567890123", "Utf8", "0.12345678901234567890123");
    check("[9007199254740993,0.5]", "[Utf8]", "[9007199254740993, 0.5]");
    check(r#"[1,"a",{"b": []},null]"#, "[Utf8]", r#"[1, a, {"b":[]}, NULL]"#);
}

#[test]
fn fields_without_a_type_have_no_column() {
    let outcome = run(&[r#"{"a":null,"b":[],"c":{},"d":{"e":[null]},"f":1}"#, "{}"]);
    assert_eq!(outcome.lines(), ["{f: 1}", "{}"]);
}

#[test]
fn a_batch_has_no_field_that_one_of_its_records_lacks() {
    let outcome = run(&[
        r#"{"id":0,"tags":["a"]}"#,
        r#"{"id":1,"tags":["a"],"odd":true}"#,
        r#"{"tags":["a",null,"b"],"id":3000000000,"odd":null}"#,
        r#"{"id":0.5,"tags":["a"]}"#,
    ]);
    assert_eq!(outcome.indexes(), [vec![0, 2], vec![1], vec![3]]);
    assert_eq!(outcome.lines()[2], "{id: 3000000000, tags: [a, NULL, b]}");
}

#[test]
fn the_same_schema_comes_back_in_the_next_call() {
    let mut plain = converter(Part::Value, SCHEMALESS);
    let first = convert(&mut plain, &[r#"{"a":1}"#]).batches[0].values().schema();
    let second = convert(&mut plain, &[r#"{"a":2}"#]).batches[0].values().schema();
    assert!(Arc::ptr_eq(&first, &second));
}

#[test]
fn only_objects_are_records() {
    let outcome = run(&[r#"{"value":1}"#, "1"]);
    let schemas = outcome.batches.iter().map(|batch| batch.values().schema());
    let are_records: Vec<bool> =
        schemas.map(|schema| schema.metadata().contains_key(metadata::RECORD)).collect();
    assert_eq!(are_records, [true, false]);
}

#[test]
fn null_is_a_tombstone_or_no_key() {
    assert_eq!(run(&["null"]).lines(), ["tombstone"]);
    assert!(convert(&mut converter(Part::Key, SCHEMALESS), &["null"]).lines().is_empty());
}

#[test]
fn a_call_ends_early_rather_than_make_a_batch_for_each_record() {
    let texts: Vec<String> = (0..1000).map(|number| format!(r#"{{"f{number}":1}}"#)).collect();
    let mut rejected: Vec<(usize, Error)> = Vec::new();
    let mut plain = converter(Part::Value, SCHEMALESS);
    let converted = plain.convert(&records(&texts), 0..1000, &mut rejected).unwrap();
    assert_eq!((converted.end, converted.batches.len()), (128, 128));
}

#[test]
fn bad_records_are_rejected_without_their_values() {
    let wide: Vec<String> = (0..20_001).map(|number| format!(r#""f{number}":1"#)).collect();
    let cases = [
        (r#"{"a":"secret","a":"secret"}"#.to_owned(), "field a: its name occurs twice"),
        (r#"{"a":"secret"} secret"#.to_owned(), "expected the end at byte 15"),
        (format!("{}1{}", "[".repeat(40), "]".repeat(40)), "more than 30 deep"),
        (format!("{{{}}}", wide.join(",")), "more than 20000 fields"),
    ];
    for (text, words) in cases {
        let lines = run(&[text.as_str(), r#"{"a":"fine"}"#]).lines();
        assert!(lines[0].contains(words) && !lines[0].contains("secret"), "{}", lines[0]);
        assert_eq!(lines[1], "{a: fine}");
    }
}
