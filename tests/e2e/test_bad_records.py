"""A record that cannot be stored stops the connector at that record, with nothing skipped."""

import pytest

from schemas import array, encode, fixed, logical, optional, record
from stack.producer import framed
from stack.tables import read_rows, read_rows_in_java

SCHEMA = record(
    "Reading",
    id="long",
    remark="string",
    grade={"type": "enum", "name": "Grade", "symbols": ["LOW", "HIGH"]},
    samples=array("long"),
    chain=optional(record("Link", next=optional("Link"))),
)


def reading(number):
    return {"id": number, "remark": "fine", "grade": "LOW", "samples": [1], "chain": None}


def long(value):
    return encode("long", value)


UP_TO_REMARK = long(99)
UP_TO_GRADE = UP_TO_REMARK + encode("string", "fine")
UP_TO_SAMPLES = UP_TO_GRADE + long(0)
UP_TO_CHAIN = UP_TO_SAMPLES + long(0)

# Each is the field at fault and the datum.
BAD_DATUMS = {
    "truncated": ("remark", UP_TO_REMARK + long(10) + b"cut"),
    "not-utf-8": ("remark", UP_TO_REMARK + long(2) + b"\xff\xfe" + bytes(3)),
    "negative-length": ("remark", UP_TO_REMARK + long(-5) + bytes(8)),
    "terabyte-length": ("remark", UP_TO_REMARK + long(2**40) + bytes(8)),
    "unknown-symbol": ("grade", UP_TO_GRADE + long(2) + bytes(2)),
    "trillion-items": ("samples", UP_TO_SAMPLES + long(2**40) + bytes(8)),
    "unknown-branch": ("chain", UP_TO_CHAIN + long(7)),
    "bottomless-nesting": ("chain", UP_TO_CHAIN + long(1) * 500_000 + long(0)),
}


def stop_at_payload(scenario, make_payload):
    """Puts the payload at offset 5 of partition 1, between good records, and returns the trace."""
    scenario.create_topic(2)
    producer, topic = scenario.producer, scenario.topic
    schema_id = producer.register(f"{topic}-value", SCHEMA).schema_id
    producer.send(topic, SCHEMA, map(reading, range(5)), [1])
    producer.send_raw(topic, [make_payload(schema_id)], partition=1)
    producer.send(topic, SCHEMA, map(reading, range(6, 10)), [1])

    trace = scenario.start().await_failure()

    assert_names_position(trace, topic, 1, 5)
    assert scenario.ids() == [0, 1, 2, 3, 4]
    assert scenario.floor()[1] <= 5
    return trace


def assert_names_position(trace, topic, partition, offset):
    assert f"topic {topic}" in trace
    assert f"partition {partition}" in trace
    assert f"offset {offset}" in trace


@pytest.mark.parametrize(("field", "datum"), BAD_DATUMS.values(), ids=BAD_DATUMS)
def test_an_undecodable_record_is_named_by_position_and_field(scenario, field, datum):
    assert field in stop_at_payload(scenario, lambda schema_id: framed(schema_id, datum))


@pytest.mark.parametrize(
    "payload",
    [b'{"id": 5}', b"", b"\x00\x00\x00", framed(4040, b"\x00")],
    ids=["plain-json", "empty", "half-a-prefix", "unknown-schema-id"],
)
def test_a_record_with_no_usable_schema_id_is_named_by_position(scenario, payload):
    stop_at_payload(scenario, lambda _: payload)


def test_a_restart_stops_at_the_same_record_and_doubles_nothing(scenario):
    stop_at_payload(scenario, lambda _: b"not avro")
    scenario.workers[0].terminate()

    trace = scenario.restart().await_failure()

    assert_names_position(trace, scenario.topic, 1, 5)
    assert scenario.ids() == [0, 1, 2, 3, 4]


def test_text_that_is_not_a_uuid_is_rejected_after_the_good_row_is_stored(scenario):
    scenario.create_topic()
    schema = record("Tagged", ref=logical("string", "uuid"), tag=fixed("Tag", 4))
    good = "00000000-0000-4000-8000-000000000001"
    values = [{"ref": good, "tag": b"abcd"}, {"ref": "nope", "tag": b"efgh"}]
    scenario.producer.send(scenario.topic, schema, values)

    trace = scenario.start(
        {"iceberg.tables.default-partition-by": "bucket(ref, 8)"}
    ).await_failure()

    assert_names_position(trace, scenario.topic, 0, 1)
    assert "ref" in trace
    table = scenario.table()
    assert [str(field.field_type) for field in table.schema().fields] == ["uuid", "fixed[4]"]
    assert [(str(row["ref"]), row["tag"]) for row in read_rows(table)] == [(good, b"abcd")]
    assert len(list(table.scan(row_filter=f"ref = '{good}'").plan_files())) == 1
    # PyArrow cannot compare UUIDs, so only Java can take the filter as far as the row.
    assert read_rows_in_java(scenario.catalog, scenario.table_name, ref=good) == read_rows(table)


def test_a_value_that_does_not_fit_its_column_is_never_stored_as_another(scenario):
    scenario.create_topic()
    before, after = record("Item", id="long", code="int"), record("Item", id="long", code="string")
    scenario.producer.send(scenario.topic, before, [{"id": 0, "code": 7}])
    connector = scenario.start()
    scenario.await_table(1)

    scenario.producer.send(scenario.topic, after, [{"id": 1, "code": "K7"}])
    trace = connector.await_failure()

    assert_names_position(trace, scenario.topic, 0, 1)
    assert "code" in trace
    assert read_rows(scenario.table()) == [{"id": 0, "code": 7}]
