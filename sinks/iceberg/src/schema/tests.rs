//! Evolution and projection, from a table's schema and a batch to the rows that would be written.

use std::sync::Arc;

use arrow_array::types::Int64Type;
use arrow_array::*;
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, Field, Fields};
use frazil_api::metadata;
use iceberg::TableUpdate;
use iceberg::spec::{
    FormatVersion, PartitionSpec, Schema, SortOrder, TableMetadata, TableMetadataBuilder,
};
use serde_json::{Value, json};

use super::*;
use crate::outline::Outline;

/// The catalog numbers the columns anew.
fn table(schema: Schema) -> TableMetadata {
    let spec = PartitionSpec::unpartition_spec();
    let order = SortOrder::unsorted_order();
    let builder =
        TableMetadataBuilder::new(schema, spec, order, "/t".into(), FormatVersion::V2, [].into());
    builder.unwrap().build().unwrap().metadata
}

fn commit(table: &mut TableMetadata, updates: Vec<TableUpdate>) {
    let builder = table.clone().into_builder(None);
    let builder =
        updates.into_iter().fold(builder, |builder, update| update.apply(builder).unwrap());
    *table = builder.build().unwrap().metadata;
}

/// Changes the table for a writer, which must take one commit at most.
fn evolve(
    table: &mut TableMetadata,
    writer: &arrow_schema::Schema,
    rules: Rules,
) -> Result<Projection, String> {
    for _ in 0..2 {
        match fit(&Outline::of(table), writer, rules).map_err(|error| error.to_string())? {
            Fit::Ready(projection) => return Ok(projection),
            Fit::First(change) => commit(table, change.updates),
        }
    }
    panic!("the table does not settle");
}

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
    let projection =
        evolve(&mut table(schema(json!([column]))), &batch.schema(), Rules::default())?;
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
    assert!(refused.unwrap_err().starts_with("field x is long, but its column is timestamptz"));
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
    let mut table = table(before);
    let rules = Rules { evolve: true, ..Rules::default() };
    evolve(&mut table, &arrow_schema::Schema::new(fields), rules).unwrap();

    let members = json!([field(5, "w", true, json!("int")), field(6, "h", false, json!("int"))]);
    let expected = schema(json!([
        field(1, "id", true, json!("long")),
        field(2, "wide", true, json!("long")),
        field(3, "gone", false, json!("string")),
        field(4, "box", false, inner(members)),
    ]));
    assert_eq!(table.current_schema().as_struct(), expected.as_struct());
}

/// Writers of long fields such as `b<a`, which is `b` with the alias `a`, each with its schema id.
/// Gives the table's columns, and for each writer, which column each of its fields ends up in.
#[track_caller]
fn check_history(drop_unused: bool, writers: &[(&str, &str)], columns: &str, places: &[&str]) {
    let rules = Rules { evolve: true, drop_unused, ..Rules::default() };
    let batches = writers.iter().map(|(id, fields)| {
        let fields = fields.split(' ').map(|text| {
            let (name, aliases) = text.split_once('<').unwrap_or((text, ""));
            let aliases = (!aliases.is_empty()).then(|| (metadata::ALIASES.into(), aliases.into()));
            Field::new(name, DataType::Int64, false).with_metadata(aliases.into_iter().collect())
        });
        let fields: Fields = fields.collect();
        let values =
            (0..fields.len() as i64).map(|n| Arc::new(Int64Array::from(vec![n])) as ArrayRef);
        let id = [(metadata::SCHEMA_ID.to_owned(), id.to_string())].into();
        RecordBatch::try_new(
            arrow_schema::Schema::new_with_metadata(fields, id).into(),
            values.collect(),
        )
        .unwrap()
    });
    let batches: Vec<RecordBatch> = batches.collect();
    let (first, trace) = initial(&batches[0].schema(), &[], FormatVersion::V2, rules).unwrap();
    let mut table = table(first);
    commit(&mut table, vec![TableUpdate::SetProperties { updates: trace.into_iter().collect() }]);
    batches.iter().for_each(|batch| _ = evolve(&mut table, &batch.schema(), rules).unwrap());

    let settled = table.current_schema().clone();
    let found = batches.iter().map(|batch| {
        let (rows, _) = evolve(&mut table, &batch.schema(), rules).unwrap().apply(batch).unwrap();
        let place = |values: &ArrayRef| {
            let position = rows.columns().iter().position(|column| column == values);
            position.map_or("-".to_owned(), |at| rows.schema().field(at).name().clone())
        };
        batch.columns().iter().map(place).collect::<Vec<_>>().join(" ")
    });
    assert_eq!(found.collect::<Vec<_>>(), places);
    assert_eq!(table.current_schema(), &settled, "a writer that comes again changes nothing");
    let found = settled.as_struct().fields().iter().map(|c| format!("{}:{}", c.id, c.name));
    assert_eq!(found.collect::<Vec<_>>().join(" "), columns);
}

#[test]
fn an_alias_renames_whichever_version_comes_first() {
    check_history(false, &[("1", "a"), ("2", "b<a")], "1:b", &["b", "b"]);
    check_history(false, &[("2", "b<a"), ("1", "a")], "1:b", &["b", "b"]);
    let removed_later = [("3", "k"), ("1", "k a"), ("2", "k b<a")];
    check_history(false, &removed_later, "1:k 2:b", &["k", "k b", "k b"]);
    check_history(false, &[("x", "b<a"), ("y", "a")], "1:b", &["b", "b"]);
    check_history(false, &[("3", "c<a,b"), ("1", "a"), ("2", "b<a")], "1:c", &["c"; 3]);
    check_history(false, &[("1", "a"), ("3", "c<a"), ("2", "b<a")], "1:c", &["c"; 3]);
    check_history(false, &[("1", "a"), ("2", "b<a"), ("3", "a<b")], "1:a", &["a"; 3]);
}

#[test]
fn a_name_that_is_used_again_gets_a_column_that_old_writers_leave_alone() {
    let places = ["b", "b", "b a"];
    check_history(false, &[("1", "a"), ("2", "b<a"), ("3", "b a")], "1:b 2:a", &places);
    check_history(false, &[("x", "a"), ("y", "b<a"), ("z", "b a")], "1:b 2:a", &places);
    check_history(false, &[("1", "a"), ("2", "b<a a")], "1:b 2:a", &["b", "b a"]);
    check_history(false, &[("2", "b<a a"), ("1", "a")], "1:b 2:a", &["b a", "b"]);
    check_history(false, &[("1", "a b"), ("2", "b<a c<b")], "1:b 2:c", &["b c", "b c"]);
    let chain = [("1", "a"), ("2", "b<a a"), ("3", "c<a,b a")];
    check_history(false, &chain, "1:c 2:a", &["c", "c a", "c a"]);
}

#[test]
fn an_alias_of_a_neighbour_moves_no_value() {
    check_history(false, &[("1", "a b"), ("2", "b<a")], "1:a 2:b", &["a b", "b"]);
}

#[test]
fn only_the_newest_version_drops_and_no_old_one_undoes_it() {
    check_history(true, &[("1", "k a"), ("2", "k b")], "1:k 3:b", &["k -", "k b"]);
    check_history(true, &[("2", "k b"), ("1", "k a")], "1:k 2:b", &["k b", "k -"]);
    check_history(true, &[("x", "k a"), ("y", "k")], "1:k 2:a", &["k a", "k"]);
    check_history(true, &[("1", "k a"), ("2", "k"), ("3", "k a")], "1:k 3:a", &["k a", "k", "k a"]);
}
