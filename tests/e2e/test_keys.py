"""Where a table's key comes from, and which keys are refused or rejected."""

import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from pyiceberg.schema import Schema
from pyiceberg.types import DoubleType, LongType, NestedField, StringType

from changes import (
    BY_ID,
    DEBEZIUM,
    ID_COLUMNS,
    ITEM,
    UPSERT,
    VERSION_COLUMN,
    Feed,
    format_version,
    item,
    key,
    put,
    tombstone,
    versioned,
)
from schemas import array, decimal, fixed, logical, map_of, optional, record
from stack.producer import framed

MODE = "iceberg.tables.default-distribution-mode"
STRING_CONVERTER = "org.apache.kafka.connect.storage.StringConverter"
BYTES_CONVERTER = "org.apache.kafka.connect.converters.ByteArrayConverter"
AMOUNT = record("Amount", qty="long")


def create_items(scenario, identifier="id", id_type=None, **options):
    columns = Schema(
        NestedField(1, "id", id_type or LongType(), required=True),
        NestedField(2, "qty", LongType(), required=identifier == "qty"),
        identifier_field_ids={"id": [1], "qty": [2], None: []}[identifier],
    )
    return scenario.catalog.create_table(scenario.table_name, columns, **options)


def unkeyed(number, qty):
    return None, (ITEM, item(number, qty))


def identifiers(scenario):
    return scenario.table().schema().identifier_field_names()


def test_id_columns_come_before_identifier_fields_and_the_kafka_key(scenario):
    create_items(scenario, identifier="qty")
    feed = Feed(scenario, BY_ID)
    amounts = record("Item", id="long", qty="long")

    feed.apply(*((key(9), (amounts, {"id": number, "qty": 0})) for number in (1, 2)))
    feed.apply((None, (amounts, {"id": 1, "qty": 1})))

    assert feed.rows() == [(1, 1), (2, 0)]


def test_identifier_fields_are_matched_by_field_id_and_come_before_the_kafka_key(scenario):
    names = ["note", "x", "y", "a", "z", "b"]
    fields = [
        NestedField(number, name, StringType(), required=name in "ab")
        for number, name in enumerate(names, 1)
    ]
    columns = Schema(*fields, identifier_field_ids=[6, 4])
    table = scenario.catalog.create_table(scenario.table_name, columns)
    table.update_schema().delete_column("x").delete_column("y").delete_column("z").commit()
    pair, both = (
        record("Pair", a="string", note="string", b="string"),
        {"b": "string", "a": "string"},
    )

    def change(a, b, note):
        return key(0), (pair, {"a": a, "b": b, "note": note})

    feed = Feed(scenario)
    # Keys that a careless encoding would confuse.
    keys = [("p", "q"), ("q", "p"), ("pq", ""), ("", "pq"), ("p", "p")]
    feed.apply(*(change(a, b, "old") for a, b in keys))
    feed.apply(change("p", "q", "new"), ((record("Key", **both), {"a": "pq", "b": ""}), None))
    feed.lose_index()
    feed.apply(change("", "pq", "new"))

    assert feed.rows("a", "b", "note", java=True) == [
        ("", "pq", "new"),
        ("p", "p", "old"),
        ("p", "q", "new"),
        ("q", "p", "old"),
    ]


def test_a_kafka_key_of_every_usable_type_becomes_the_identifier_fields(scenario):
    parts = {
        "flag": ("boolean", False, True),
        "small": ("int", -1, 1),
        "large": ("long", 1, 1 << 40),
        "text": ("string", "é", "e"),
        "blob": ("bytes", b"", b"\x00"),
        "tag": (fixed("Tag", 2), b"ab", b"ba"),
        "price": (decimal(20, 2), Decimal("-1.50"), Decimal("1.50")),
        "day": (logical("int", "date"), date(1969, 12, 31), date(2026, 1, 1)),
        "at": (
            logical("long", "timestamp-millis"),
            *(datetime(2026, 1, day, tzinfo=UTC) for day in (1, 2)),
        ),
        "ref": (logical("string", "uuid"), uuid.UUID(int=1), uuid.UUID(int=2)),
    }
    schema = record("Key", **{name: kind for name, (kind, _, _) in parts.items()})
    base = {name: usual for name, (_, usual, _) in parts.items()}
    # Each differs from the first in one field, and the values have none of the fields.
    keys = [(schema, base)] + [(schema, base | {name: part[2]}) for name, part in parts.items()]
    feed = Feed(scenario, UPSERT | {"tasks.max": "2"})
    feed.apply(*((each, (AMOUNT, {"qty": 0})) for each in keys))
    assert len(feed.rows("qty")) == len(keys)

    feed.apply((keys[1], None), (keys[2], (AMOUNT, {"qty": 1})))
    feed.lose_index()
    feed.apply(*((each, None) for each in keys[3:]))

    assert feed.rows("qty", *parts) == [(0, *base.values()), (1, *keys[2][1].values())]
    assert identifiers(scenario) == parts.keys()
    assert "frazil.kafka-key" in scenario.table().properties


@pytest.mark.parametrize(
    ("converter", "keys", "stored"),
    [
        (None, [("long", 1), ("long", 2), ("long", 3)], [1, 3]),
        (STRING_CONVERTER, ["é".encode(), b"", "ü".encode()], ["é", "ü"]),
        ("bytes", [b"\x00", b"\x00\x00", b"\xff"], [b"\x00", b"\xff"]),
    ],
    ids=["avro", "string", "bytes"],
)
def test_a_bare_kafka_key_becomes_a_column(scenario, converter, keys, stored):
    feed = Feed(scenario, UPSERT | {"key.converter": converter})
    feed.apply(*((each, (AMOUNT, {"qty": 0})) for each in keys))

    feed.apply((keys[0], (AMOUNT, {"qty": 1})), (keys[1], None))

    assert feed.rows("_key", "qty") == [(stored[0], 1), (stored[1], 0)]
    assert identifiers(scenario) == {"_key"}


@pytest.mark.parametrize(("converter", "stored"), [("string", "b"), (BYTES_CONVERTER, b"b")])
def test_a_topic_of_plain_keys_and_values_needs_no_registry(scenario, converter, stored):
    plain = {"key.converter": "string", "value.converter": converter}
    feed = Feed(scenario, UPSERT | plain | {"value.converter.schema.registry.url": None})

    feed.apply((b"k", b"a"), (b"gone", b"a"))
    feed.apply((b"k", b"b"), (b"gone", None))

    assert feed.rows("_key", "value") == [("k", stored)]


def test_a_string_key_deletes_from_a_long_column(scenario):
    feed = Feed(scenario, BY_ID | scenario.tolerant() | {"key.converter": "string"})
    feed.apply(unkeyed(7, 0), unkeyed(8, 0))

    feed.apply((b"7", None), (b"eight", None), (b"\xff", None))

    assert feed.rows() == [(8, 0)]
    feed.assert_rejected({3: "key", 4: "key"})


def test_id_columns_that_the_value_lacks_are_taken_from_the_kafka_key(scenario):
    feed = Feed(scenario, UPSERT | {ID_COLUMNS: "id,depot"})
    stock = record("Stock", depot="string", qty="long")

    def change(number, depot, qty):
        return key(number), (stock, {"depot": depot, "qty": qty})

    feed.apply(change(1, "east", 0), change(1, "west", 0), change(2, "east", 0))
    feed.apply(change(1, "west", 1))

    assert feed.rows("id", "depot", "qty") == [(1, "east", 0), (1, "west", 1), (2, "east", 0)]


def test_a_kafka_key_that_cannot_be_the_tables_is_rejected_also_after_a_restart(scenario):
    value = ITEM, item(1, 9)
    bad = [
        (None, value),
        (b"not avro", value),
        (framed(4040, b"\x00"), value),
        ((record("Key", code="long"), {"code": 1}), value),
        (key(2), value),
        ((record("Key", id=optional("long")), {"id": None}), (AMOUNT, {"qty": 9})),
        (None, None),
        (b"not avro", None),
        ((record("Key", code="long"), {"code": 1}), None),
    ]
    feed = Feed(scenario, UPSERT | scenario.tolerant())
    feed.apply(put(1, 0), *bad)
    feed.stop()
    feed.restart()

    feed.apply(put(2, 0), *bad)

    assert feed.rows() == [(1, 0), (2, 0)]
    feed.assert_rejected({offset: "key" for offset in range(20) if offset % 10})


def test_a_null_in_a_key_column_stops_the_connector_behind_the_records_before_it(scenario):
    loose = record("Item", id=optional("long"), qty="long")
    feed = Feed(scenario, BY_ID)
    feed.send(*((None, (loose, {"id": n, "qty": qty})) for qty, n in enumerate([1, 1, None, 1])))

    trace = feed.connector.await_failure()

    assert "offset 2" in trace
    assert "id" in trace
    assert feed.rows() == [(1, 1)]


def test_a_tombstone_creates_no_table(scenario):
    feed = Feed(scenario)

    feed.apply(tombstone(1))
    assert scenario.catalog.find(scenario.table_name) is None

    feed.apply(put(1, 0))
    assert feed.rows() == [(1, 0)]


@pytest.mark.parametrize("placeholder", ["topic", "header:to", "field:id", "field:depot"])
def test_a_tombstone_is_routed_by_what_it_has(scenario, placeholder):
    pattern = f"{scenario.namespace}.t{{{placeholder}}}"
    routed = {"iceberg.tables": None, "iceberg.tables.name-pattern": pattern}
    name = f"{scenario.namespace}.t{scenario.topic if placeholder == 'topic' else 1}"
    feed = Feed(scenario, UPSERT | routed | scenario.tolerant())
    feed.apply(put(1, 0, "1"), headers=[("to", b"1")])

    feed.apply(tombstone(1), headers=[("to", b"1")])

    unroutable = placeholder == "field:depot"
    assert feed.rows(name=name) == ([(1, 0)] if unroutable else [])
    feed.assert_rejected({1: "depot"} if unroutable else {})


UNUSABLE = {
    "float": ("float", 1.5),
    "double": ("double", 1.5),
    "struct": (record("Inner", x="long"), {"x": 1}),
    "list": (array("long"), [1]),
    "map": (map_of("long"), {"x": 1}),
}


@pytest.mark.parametrize("source", ["id-columns", "kafka-key"])
def test_a_key_that_cannot_work_creates_no_table(scenario, source):
    host = Feed(scenario)
    for kind, datum in UNUSABLE.values():
        sibling = scenario.sibling()
        feed = Feed(sibling, UPSERT | ({ID_COLUMNS: "odd"} if source == "id-columns" else {}))
        value = record("Item", odd=kind, qty="long"), {"odd": datum, "qty": 0}
        feed.send(((record("Key", odd=kind), {"odd": datum}), value))

        feed.start_beside(host)

        assert "odd" in feed.connector.await_failure()
        assert sibling.catalog.find(sibling.table_name) is None


@pytest.mark.parametrize(
    ("table", "config", "word"),
    [
        ({"properties": {"format-version": "1"}}, UPSERT, "v1"),
        ({"identifier": None, "id_type": DoubleType()}, BY_ID, "double"),
        ({}, UPSERT | {ID_COLUMNS: "idd"}, "idd"),
        ({}, versioned("qqty"), "qqty"),
        ({}, UPSERT | {MODE: "forward", "tasks.max": "2"}, "forward"),
    ],
    ids=["v1", "double", "unknown-column", "unknown-version-column", "forward"],
)
def test_an_existing_table_that_cannot_be_keyed_is_left_alone(scenario, table, config, word):
    before = create_items(scenario, **table)
    feed = Feed(scenario, config | scenario.tolerant())
    feed.send((key(1), (record("Item", id="int", qty="long"), {"id": 1, "qty": 0})))

    assert word in feed.connector.await_failure()
    assert scenario.table().snapshots() == []
    assert scenario.table().format_version == before.format_version


def test_under_open_routing_an_unusable_key_rejects_only_its_records(scenario):
    by_type = {"iceberg.tables": None, "iceberg.tables.name-pattern": f"{scenario.name}.{{record}}"}
    feed = Feed(scenario, BY_ID | by_type | scenario.tolerant())

    feed.apply(put(1, 0), (None, (record("Odd", id="double"), {"id": 1.5})), put(1, 1))

    assert feed.rows(name=f"{scenario.namespace}.Item") == [(1, 1)]
    feed.assert_rejected({1: "double"})
    assert scenario.catalog.find(f"{scenario.namespace}.Odd") is None


def test_forward_is_accepted_when_the_key_is_the_kafka_key(scenario):
    feed = Feed(scenario, UPSERT | {MODE: "forward", "tasks.max": "2"}, partitions=2)

    for qty in range(2):
        for number in range(4):
            feed.send(put(number, qty), partition=number % 2)
        feed.commit()

    assert feed.rows() == [(number, 1) for number in range(4)]


def test_each_config_that_cannot_work_names_its_key(scenario):
    two_tasks = {"tasks.max": "2"}
    cases = [
        ("distribution-mode", UPSERT | two_tasks | {MODE: "round-robin"}),
        (
            "distribution-mode",
            UPSERT | two_tasks | {MODE: "range", "iceberg.tables.default-sort-by": "id"},
        ),
        ("distribution-mode", BY_ID | two_tasks | {MODE: "forward"}),
        ("distribution-mode", UPSERT | two_tasks | {MODE: "forward", VERSION_COLUMN: "qty"}),
        ("format-version", UPSERT | format_version(1)),
        ("cdc-f", DEBEZIUM | {"iceberg.tables.cdc-field": "op"}),
        ("cdc-format", {"iceberg.tables.cdc-format": "teapot"}),
        ("on-truncate", DEBEZIUM | {"iceberg.tables.on-truncate": "teapot"}),
        ("deleted-key-retention-ms", UPSERT | {"iceberg.tables.deleted-key-retention-ms": "long"}),
        ("key.converter", UPSERT | {"key.converter": "teapot"}),
        ("iceberg.tables.upsert-mode", {"iceberg.tables.upsert-mode": "true"}),
    ]
    worker = scenario.start_worker()

    for name, wrong in cases:
        body = {"name": scenario.name, "config": scenario.config(wrong)}
        assert name in worker.call("POST", "/connectors", body, expect=400)["message"]

    # Nothing reads the keys of an append-only connector.
    worker.create(scenario.name, scenario.config({"key.converter": "json"}))


def test_a_key_in_another_case_finds_its_rows_when_case_is_ignored(scenario):
    def change(number, qty):
        return None, (record("Item", Id="long", QTY="long"), {"Id": number, "QTY": qty})

    before = create_items(scenario, identifier=None)
    ignore_case = {"iceberg.tables.schema-case-insensitive": "true"}
    feed = Feed(scenario, UPSERT | ignore_case | {ID_COLUMNS: "Id"})
    feed.apply(change(1, 0), change(2, 0), change(3, 0))

    feed.apply(change(1, 1), ((record("Key", Id="long"), {"Id": 2}), None))

    assert feed.rows() == [(1, 1), (3, 0)]
    assert scenario.table().schema().column_names == before.schema().column_names
