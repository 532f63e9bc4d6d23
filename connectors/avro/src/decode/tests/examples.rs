//! The mappings and limits that generated data does not reach.

use arrow_schema::TimeUnit::{Microsecond, Millisecond, Nanosecond};

use super::*;

fn long(value: i64) -> Vec<u8> {
    apache_avro::to_avro_datum(&apache_avro::Schema::Long, value).unwrap()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&long(bytes.len() as i64), bytes].concat()
}

fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields: Vec<_> = fields.iter().map(|(n, ty)| json!({"name": n, "type": ty})).collect();
    json!({"type": "record", "name": name, "fields": fields})
}

/// Decodes `bytes` as the only field, `x`, of a record.
fn decode(ty: Value, bytes: &[u8]) -> Result<Value, String> {
    let mut decoder = decoder(&record("Root", &[("x", ty)])).map_err(|e| e.to_string())?;
    decoder.append(bytes, Utf8Check::PerString, &mut 0).map_err(|e| e.to_string())?;
    Ok(rows(&mut decoder)[0]["x"].clone())
}

#[track_caller]
fn check_refused(ty: Value, bytes: &[u8], reason: &str) {
    let error = decode(ty, bytes).unwrap_err();
    assert!(error.contains(reason), "{error}");
}

fn decimal(precision: u32, scale: u32) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
}

#[test]
fn wide_and_variable_decimals_become_exact_text() {
    let fifty_digits: num_bigint::BigInt = format!("-{}", "9".repeat(50)).parse().unwrap();
    let wide = decode(decimal(64, 2), &sized(&fifty_digits.to_signed_bytes_be()));
    assert_eq!(wide, Ok(json!(format!("-{}.99", "9".repeat(48)))));
    assert_eq!(decode(decimal(64, 2), &sized(&[0x04, 0xe2])), Ok(json!("12.50")));
    let just_past_i128 = [&[0, 0x80][..], &[0; 15]].concat();
    let expected = (1_u128 << 127).to_string();
    assert_eq!(decode(decimal(64, 0), &sized(&just_past_i128)), Ok(json!(expected)));

    let fields = [("scale", json!("int")), ("value", json!("bytes"))];
    let variable = record("io.debezium.data.VariableScaleDecimal", &fields);
    for (scale, unscaled, text) in
        [(5, -25, "-0.00025"), (-2, 7, "700"), (-2, 0, "0"), (1, 0, "0.0")]
    {
        let bytes = [long(scale), sized(&[unscaled as u8])].concat();
        assert_eq!(decode(variable.clone(), &bytes), Ok(json!(text)));
    }
    check_refused(variable, &[long(i32::MAX.into()), sized(&[1])].concat(), "a scale of");
}

#[test]
fn values_outside_their_type_are_refused() {
    check_refused(decimal(2, 0), &sized(&[100]), "field x: the decimal has more than 2 digits");
    check_refused(json!({"type": "string", "logicalType": "uuid"}), &sized(b"nope"), "not a UUID");
    check_refused(json!("int"), &long(1 << 31), "does not fit an int");
    check_refused(json!("long"), &[0xff; 11], "exceeds 64 bits");
    check_refused(json!("boolean"), &[2], "not a boolean");
    check_refused(json!(["null", "int"]), &[4, 0], "no branch or symbol 2");
    check_refused(json!("string"), &long(-1), "not a length");
    check_refused(record("In", &[("y", json!("string"))]), &long(1 << 40), "field x.y: the record");
}

#[test]
fn the_unit_of_a_time_comes_from_its_tag() {
    let utc = Some(Arc::from("+00:00"));
    for (base, tag, expected) in [
        ("int", "io.debezium.time.Date", DataType::Date32),
        ("int", "org.apache.kafka.connect.data.Time", DataType::Time32(Millisecond)),
        ("long", "io.debezium.time.MicroTime", DataType::Time64(Microsecond)),
        ("long", "io.debezium.time.Timestamp", DataType::Timestamp(Millisecond, None)),
        ("long", "io.debezium.time.NanoTimestamp", DataType::Timestamp(Nanosecond, None)),
        ("string", "io.debezium.time.ZonedTimestamp", DataType::Timestamp(Microsecond, utc)),
        ("string", "io.debezium.time.Date", DataType::Utf8),
    ] {
        let decoder = decoder(&json!({"type": base, "connect.name": tag})).unwrap();
        assert_eq!(decoder.schema.field_with_name("value").unwrap().data_type(), &expected);
    }
    let zoned = json!({"type": "string", "connect.name": "io.debezium.time.ZonedTimestamp"});
    let instant = decode(zoned.clone(), &sized(b"2026-01-01T05:30:00.123456+05:30"));
    assert_eq!(instant, Ok(json!(1_767_225_600_123_456_i64)));
    check_refused(zoned.clone(), &sized(b"2016-12-31T23:59:60Z"), "leap second");
    check_refused(zoned, &sized(b"2026-01-01T00:00:00.1234567Z"), "finer than a microsecond");
}

#[test]
fn types_without_values_get_no_column() {
    let fields = [
        ("nothing", json!("null")),
        ("ping", json!(["null", record("Ping", &[])])),
        ("set", json!({"type": "map", "values": "null"})),
        ("id", json!("long")),
    ];
    let bytes = [long(1), long(1), sized(b"k"), long(0), long(7)].concat();
    assert_eq!(decode(record("In", &fields), &bytes), Ok(json!({"id": 7})));
}

#[test]
fn a_map_may_come_in_several_blocks_with_sizes() {
    let sized_block = [long(-1), long(3), sized(b"a"), long(1)].concat();
    let bytes = [sized_block, long(1), sized(b"b"), long(2), long(0)].concat();
    assert_eq!(
        decode(json!({"type": "map", "values": "int"}), &bytes),
        Ok(json!({"a": 1, "b": 2}))
    );
}

#[test]
fn a_recursive_record_becomes_json_where_it_recurs() {
    let fields = [
        ("label", json!(["string", "double"])),
        ("parts", json!({"type": "array", "items": "Part"})),
    ];
    let leaf = [long(1), f64::NAN.to_le_bytes().into(), long(0)].concat();
    let middle = [long(0), sized(b"b\""), long(2), leaf.clone(), leaf, long(0)].concat();
    let top = [long(0), sized(b"a"), long(1), middle, long(0)].concat();

    let leaf = r#"{"label":{"double":"NaN"},"parts":[]}"#;
    let middle = format!(r#"{{"label":{{"string":"b\""}},"parts":[{leaf},{leaf}]}}"#);
    let expected = json!({"label": {"string": "a", "double": null}, "parts": [middle]});
    assert_eq!(decode(record("Part", &fields), &top), Ok(expected));
}

#[test]
fn a_few_bytes_cannot_claim_gigabytes_or_the_stack() {
    let nulls = json!({"type": "array", "items": "null"});
    check_refused(nulls.clone(), &long(1 << 40), "more than 128 MiB");
    check_refused(nulls, &[long(i64::MIN), long(0)].concat(), "more than 128 MiB");
    let blobs = json!({"type": "array", "items": ["null", {"type": "fixed", "name": "F", "size": 1 << 20}]});
    check_refused(blobs, &[long(200), vec![0; 201]].concat(), "more than 128 MiB");

    let chain = record("Link", &[("next", json!(["null", "Link"]))]);
    check_refused(chain, &[2; 100_000], "nests more than 1000 deep");
    check_refused(record("Endless", &[("next", json!("Endless"))]), &[], "nests more than 1000");
}

#[test]
fn a_small_schema_cannot_claim_millions_of_columns() {
    let doubling = (0..25).fold(record("R0", &[("a", json!("int"))]), |inner, level| {
        record(&format!("R{}", level + 1), &[("a", inner), ("b", json!(format!("R{level}")))])
    });
    check_refused(doubling, &[], "more than 20000 fields");
    let deep = (0..40).fold(json!("int"), |items, _| json!({"type": "array", "items": items}));
    check_refused(deep, &[], "nests more than 30 deep");
}

#[test]
fn a_broken_schema_is_refused_with_its_cause() {
    check_refused(json!("Missing"), &[], "type Missing is not defined");
    check_refused(json!(["int", "int"]), &[], "holds int twice");
    check_refused(json!({"type": "array"}), &[], "`items` is missing");
    check_refused(record("In", &[("a", json!("int")), ("a", json!("int"))]), &[], "defined twice");
}

#[test]
fn union_members_with_one_short_name_take_their_full_names() {
    let one = |name| record(name, &[("n", json!("int"))]);
    let expected = json!({"a_Event": null, "b_Event": {"n": 3}});
    assert_eq!(decode(json!([one("a.Event"), one("b.Event")]), &[2, 6]), Ok(expected));
}

#[test]
fn top_level_bytes_have_no_length() {
    let mut decoder = decoder(&json!("bytes")).unwrap();
    decoder.append(&[9, 8], Utf8Check::PerBatch, &mut 0).unwrap();
    assert_eq!(rows(&mut decoder), [json!({"value": [9, 8]})]);
}
