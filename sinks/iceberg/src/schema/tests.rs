//! Evolution and projection, from a table's schema and a batch to the rows that would be written.

use std::sync::Arc;

use arrow_array::types::Int64Type;
use arrow_array::*;
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, Field, Fields};
use iceberg::spec::{FormatVersion, Schema};
use serde_json::{Value, json};

use super::*;

fn schema(fields: Value) -> Schema {
    serde_json::from_str(&json!({"type": "struct", "schema-id": 0, "fields": fields}).to_string())
        .unwrap()
}

fn field(id: i32, name: &str, required: bool, ty: Value) -> Value {
    json!({"id": id, "name": name, "required": required, "type": ty})
}

/// Each row of `values` as the column `x` would store it, or `-` if it is rejected.
fn project(column: Value, values: impl Array + 'static) -> Result<Vec<String>, String> {
    let batch = RecordBatch::try_from_iter([("x", Arc::new(values) as ArrayRef)]).unwrap();
    let projection = Projection::new(batch.schema().fields(), &schema(json!([column])))?;
    let (rows, misfits) = projection.apply(&batch).unwrap();
    let cell = |row| match misfits.contains_key(&row) {
        true => "-".to_owned(),
        false => array_value_to_string(rows.column(0), row).unwrap(),
    };
    Ok((0..rows.num_rows()).map(cell).collect())
}

#[track_caller]
fn check(column_type: &str, values: impl Array + 'static, expected: &[&str]) {
    assert_eq!(project(field(1, "x", false, json!(column_type)), values).unwrap(), expected);
}

#[test]
fn a_value_is_stored_only_if_it_fits_exactly() {
    check("int", Int64Array::from(vec![7, 1 << 40]), &["7", "-"]);
    check("float", Float64Array::from(vec![0.5, 0.1]), &["0.5", "-"]);
    check(
        "time",
        Time32MillisecondArray::from(vec![1, -1, 86_400_000]),
        &["00:00:00.001", "-", "-"],
    );
    check(
        "timestamp",
        TimestampMillisecondArray::from(vec![-1, i64::MAX]),
        &["1969-12-31T23:59:59.999", "-"],
    );
    check(
        "timestamp",
        TimestampNanosecondArray::from(vec![1000, 1001]),
        &["1970-01-01T00:00:00.000001", "-"],
    );
    let decimals = Decimal128Array::from(vec![1250, 1251, 100_000]).with_precision_and_scale(9, 2);
    check("decimal(4,1)", decimals.unwrap(), &["12.5", "-", "-"]);
    check(
        "decimal(38,2)",
        StringArray::from(vec!["-0.5", &"9".repeat(50), ".-5"]),
        &["-0.50", "-", "-"],
    );
}

#[test]
fn a_number_column_keeps_the_writers_unit() {
    check("long", TimestampMillisecondArray::from(vec![123]), &["123"]);
    check("int", Date32Array::from(vec![20454]), &["20454"]);
}

#[test]
fn a_type_that_would_need_a_guess_is_refused_by_name() {
    let refused = project(field(1, "x", false, json!("timestamptz")), Int64Array::from(vec![1]));
    assert_eq!(refused.unwrap_err(), "field x is Int64, but its column is timestamptz");
    let local = TimestampMicrosecondArray::from(vec![1]);
    assert!(project(field(1, "x", false, json!("timestamptz")), local).is_err());
}

#[test]
fn a_bad_item_rejects_the_row_that_holds_it_and_no_other() {
    let list = json!({"type": "list", "element-id": 2, "element": "int", "element-required": true});
    let rows = [
        Some(vec![None]),
        Some(vec![Some(1)]),
        Some(vec![]),
        None,
        Some(vec![Some(2), None]),
        Some(vec![Some(1 << 40)]),
    ];
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(rows).slice(1, 5);
    assert_eq!(project(field(1, "x", false, list), lists).unwrap(), ["[1]", "[]", "", "-", "-"]);
}

#[test]
fn a_null_under_a_null_struct_is_no_fault() {
    let column = json!({"type": "struct", "fields": [field(2, "y", true, json!("long"))]});
    let members = vec![Field::new("y", DataType::Int64, true)].into();
    let y = Arc::new(Int64Array::from(vec![None, None, Some(1)]));
    let structs = StructArray::new(members, vec![y], Some(vec![false, true, true].into()));
    assert_eq!(project(field(1, "x", false, column), structs).unwrap(), ["", "-", "{y: 1}"]);
}

#[test]
fn a_missing_field_takes_the_columns_write_default() {
    let mut column = field(1, "other", true, json!("date"));
    assert!(project(column.clone(), Int64Array::from(vec![1])).unwrap_err().contains("required"));
    column["write-default"] = json!("2026-01-01");
    assert_eq!(project(column, Int64Array::from(vec![1, 2])).unwrap(), ["2026-01-01"; 2]);
}

#[test]
fn evolution_adds_and_loosens_but_never_narrows() {
    let inner = |members: Value| json!({"type": "struct", "fields": members});
    let before = schema(json!([
        field(1, "id", true, json!("int")),
        field(2, "wide", true, json!("long")),
        field(3, "gone", true, json!("string")),
        field(4, "box", true, inner(json!([field(5, "w", true, json!("int"))]))),
    ]));
    let int = |name| Field::new(name, DataType::Int32, false);
    let fields = Fields::from(vec![
        Field::new_struct("box", vec![int("h"), int("w")], true),
        Field::new("id", DataType::Int64, false),
        int("wide"),
    ]);
    // Ids up to 8 belonged to columns that were dropped.
    let after = evolved(&before, 8, &fields, FormatVersion::V2).unwrap().unwrap();

    let members = json!([field(5, "w", true, json!("int")), field(9, "h", false, json!("int"))]);
    let expected = schema(json!([
        field(1, "id", true, json!("long")),
        field(2, "wide", true, json!("long")),
        field(3, "gone", false, json!("string")),
        field(4, "box", false, inner(members)),
    ]));
    assert_eq!(after, expected);
    assert_eq!(evolved(&after, 9, &fields, FormatVersion::V2), Ok(None));
}
