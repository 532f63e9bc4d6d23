use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use frazil_api::{Batch, Error, Transform};

use super::{Outcome, records};
use crate::to_map::JsonToMap;

fn apply(is_one_map: bool, column: ArrayRef) -> Outcome {
    let values = RecordBatch::try_from_iter([("value", column)]).unwrap();
    let rows = values.num_rows();
    let origins = records(&vec![""; rows]).origins().clone();
    let batch = Batch::new(origins, (0..rows as u32).collect(), values).unwrap();
    let mut rejected: Vec<(usize, Error)> = Vec::new();
    let batches = JsonToMap::new(is_one_map).apply(batch, &mut rejected).unwrap();
    Outcome { batches, rejected }
}

fn run(is_one_map: bool, texts: &[&str]) -> Outcome {
    apply(is_one_map, Arc::new(StringArray::from(texts.to_vec())))
}

#[track_caller]
fn check(value: &str, type_name: &str, expected: &str) {
    let outcome = run(false, &[format!(r#"{{"x":{value}}}"#).as_str()]);
    assert_eq!(outcome.lines(), [format!("{{x: {expected}}}")]);
    assert_eq!(outcome.types(), [type_name]);
}

#[test]
fn the_top_level_is_typed_and_objects_are_maps() {
    check("1", "Int32", "1");
    check("3000000000", "Int64", "3000000000");
    check(
        r#"{"a":1.50,"b":{"c": "d"},"e":null}"#,
        "map(Utf8, Utf8)",
        r#"{a: 1.5, b: {"c":"d"}, e: null}"#,
    );
    check(r#"[{"a":"b"},{}]"#, "[map(Utf8, Utf8)]", "[{a: b}, {}]");
    check("[[true],[false]]", "[[Boolean]]", "[[true], [false]]");
}

#[test]
fn mixed_items_are_strings() {
    check("[1,2.5]", "[Utf8]", "[1, 2.5]");
    check("[1,3000000000]", "[Utf8]", "[1, 3000000000]");
    check("[null]", "[Utf8]", "[null]");
    check("[[],[1],[[2]]]", "[[Utf8]]", "[[], [1], [[2]]]");
}

#[test]
fn nulls_and_empties_are_left_out() {
    assert_eq!(run(false, &[r#"{"a":null,"b":[],"c":{},"d":[[]],"e":1}"#]).lines(), ["{e: 1}"]);
}

#[test]
fn from_the_root_everything_is_one_map() {
    let outcome = run(true, &[r#"{"a":1,"b":[]}"#, "[]", "{}"]);
    let expected =
        ["{payload: {a: 1, b: []}}", "it is an array, not a JSON object", "{payload: {}}"];
    assert_eq!(outcome.lines(), expected);
    assert_eq!(outcome.indexes(), [[0, 2]]);
}

#[test]
fn other_values_than_strings_are_rejected_with_the_remedy() {
    let outcome = apply(false, Arc::new(Int32Array::from(vec![1])));
    assert_eq!(outcome.lines(), ["its value is not a string; set value.converter=string"]);
}
