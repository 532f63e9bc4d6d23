use frazil_api::{Part, metadata};

use super::{Outcome, convert, converter, settings};
use crate::converter::Schemas;

/// An envelope of a struct with the one field `x`.
fn envelope(attributes: &str, value: &str) -> String {
    let schema = format!(r#"{{"type":"struct","fields":[{{"field":"x",{attributes}}}]}}"#);
    format!(r#"{{"schema":{schema},"payload":{{"x":{value}}}}}"#)
}

fn run<T: AsRef<str>>(texts: &[T]) -> Outcome {
    convert(&mut converter(Part::Value, &[]), texts)
}

#[track_caller]
fn check(attributes: &str, value: &str, expected: &str) {
    assert_eq!(run(&[envelope(attributes, value)]).lines(), [format!("{{x: {expected}}}")]);
}

#[track_caller]
fn check_rejected(attributes: &str, value: &str, words: &str) {
    let outcome = run(&[envelope(attributes, value)]);
    assert!(outcome.batches.is_empty());
    assert!(outcome.lines()[0].contains(words), "{:?}", outcome.lines());
}

fn named(base: &str, name: &str) -> String {
    format!(r#""type":"{base}","name":"{name}""#)
}

fn decimal(parameters: &str) -> String {
    let base = named("bytes", "org.apache.kafka.connect.data.Decimal");
    format!(r#"{base},"parameters":{{{parameters}}}"#)
}

#[test]
fn plain_types_keep_their_values() {
    check(r#""type":"boolean""#, "true", "true");
    check(r#""type":"int8""#, "-128", "-128");
    check(r#""type":"int64""#, "-9223372036854775808", "-9223372036854775808");
    check(r#""type":"float""#, "0.1", "0.1");
    check(r#""type":"double""#, r#""NaN""#, "NaN");
    check(r#""type":"bytes""#, r#""AP8=""#, "00ff");
    check(
        r#""type":"array","items":{"type":"string","optional":true}"#,
        r#"["a",null]"#,
        "[a, NULL]",
    );
}

#[test]
fn a_value_that_its_type_cannot_hold_is_rejected() {
    check_rejected(r#""type":"int8""#, "128", "field x: it is not a whole number of 8 bits");
    check_rejected(r#""type":"int32""#, "1.5", "whole number");
    check_rejected(r#""type":"int64""#, r#""1""#, "it is a string");
    check_rejected(r#""type":"float""#, "1e39", "range");
    check_rejected(r#""type":"string""#, "null", "requires it");
    check_rejected(r#""type":"bytes""#, r#""!""#, "base64");
    check_rejected(r#""type":"float64""#, "1", "`float64` is not one of");
    check_rejected(&decimal(r#""scale":"1""#), "0.25", "decimal(38, 1)");
}

#[test]
fn logical_types_get_their_meaning() {
    check(&named("int32", "org.apache.kafka.connect.data.Date"), "1", "1970-01-02");
    check(&named("int32", "org.apache.kafka.connect.data.Time"), "1000", "00:00:01");
    check(&named("int64", "io.debezium.time.MicroTimestamp"), "1000000", "1970-01-01T00:00:01");
    let zoned = named("string", "io.debezium.time.ZonedTimestamp");
    check(&zoned, r#""2026-01-01T02:00:00+02:00""#, "2026-01-01T00:00:00Z");
    check(&decimal(r#""scale":"2""#), r#""BNI=""#, "12.34");
    check(&decimal(r#""scale":"2""#), "12.3", "12.30");
    check(&decimal(r#""scale":"-2""#), r#""BNI=""#, "123400");
    let variable = named("struct", "io.debezium.data.VariableScaleDecimal");
    check(&variable, r#"{"scale":3,"value":"BNI="}"#, "1.234");
}

#[test]
fn maps_are_objects_or_pairs() {
    let by = |key: &str| {
        format!(r#""type":"map","keys":{{"type":"{key}"}},"values":{{"type":"int32"}}"#)
    };
    check(&by("string"), r#"{"b":1,"a":2}"#, "{b: 1, a: 2}");
    check(&by("int32"), "[[1,2],[3,4]]", "{1: 2, 3: 4}");
    check_rejected(&by("int32"), "[[1,2,3]]", "a key and a value");
    check_rejected(&by("string"), r#"{"a":1,"a":2}"#, "twice");
}

#[test]
fn a_null_takes_the_default_unless_that_is_turned_off() {
    let attributes = r#""type":"string","optional":true,"default":"a\"b""#;
    check(attributes, "null", "a\"b");
    let mut literal = converter(Part::Value, &[("replace.null.with.default", "false")]);
    assert_eq!(convert(&mut literal, &[envelope(attributes, "null")]).lines(), ["{x: NULL}"]);
}

#[test]
fn a_bad_record_leaves_nothing_in_the_columns() {
    let item = r#"{"type":"struct","optional":true,"fields":[
        {"field":"s","type":"string"},{"field":"n","type":"int8"}]}"#;
    let attributes = format!(r#""type":"array","items":{item}"#);
    let values =
        [r#"[{"s":"a","n":1}]"#, r#"[null,{"s":"b","n":999}]"#, r#"[{"n":3,"s":"c"},null]"#];
    let outcome = run(&values.map(|value| envelope(&attributes, value)));
    let expected = [
        "{x: [{s: a, n: 1}]}",
        "field x.n: it is not a whole number of 8 bits",
        "{x: [{s: c, n: 3}, NULL]}",
    ];
    assert_eq!(outcome.lines(), expected);
    assert_eq!(outcome.indexes(), [[0, 2]]);
}

#[test]
fn defaults_cannot_blow_a_record_up() {
    let item = format!(r#"{{"type":"string","default":"{}"}}"#, "x".repeat(1 << 20));
    let nulls = format!("[{}null]", "null,".repeat(10_000));
    check_rejected(&format!(r#""type":"array","items":{item}"#), &nulls, "exceeds 128 MiB");
}

#[test]
fn only_an_envelope_is_taken_even_after_a_familiar_opening() {
    let outcome = run(&[
        r#"{"schema":null,"payload":{"a":1}}"#,
        r#"{"schema":null,"payload":{"a":2},"more":{}}"#,
        r#"{"a":3}"#,
        r#"{"schema":null,"payload":null}"#,
        r#"{"payload":5,"schema":{"type":"int32"}}"#,
    ]);
    let lines = outcome.lines();
    assert_eq!(
        [lines[0].as_str(), lines[3].as_str(), lines[4].as_str()],
        ["{a: 1}", "tombstone", "{value: 5}"]
    );
    assert!(lines[1..3].iter().all(|line| line.contains("schemas.enable=false")));
}

#[test]
fn a_configured_schema_gives_names_and_docs_to_plain_records() {
    let content = r#"{"type":"struct","name":"shop.Order","fields":[
        {"field":"id","type":"int16","doc":"Its number"}]}"#;
    let mut configured = converter(Part::Value, &[("schema.content", content)]);
    let outcome = convert(&mut configured, &[r#"{"other":true,"id":7}"#]);
    assert_eq!(outcome.lines(), ["{id: 7}"]);
    let schema = outcome.batches[0].values().schema();
    assert_eq!(schema.metadata()[metadata::RECORD], "shop.Order");
    assert_eq!(schema.field(0).metadata()[metadata::DOC], "Its number");

    let wrong = settings(&[("schema.content", "{}")]);
    assert!(Schemas::configure(&wrong).is_err());
    assert_eq!(wrong.errors()[0].key, "schema.content");
}
