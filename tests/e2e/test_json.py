"""JSON records become rows, with or without Connect's envelope, and a bad one harms no other."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from pyiceberg.schema import Schema
from pyiceberg.types import DoubleType, LongType, NestedField

from changes import UPSERT, Feed
from stack.tables import read_rows

NO_REGISTRY = {"value.converter.schema.registry.url": None}
ENVELOPED = NO_REGISTRY | {"value.converter": "org.apache.kafka.connect.json.JsonConverter"}
SCHEMALESS = NO_REGISTRY | {"value.converter": "json", "value.converter.schemas.enable": "false"}
CONNECT = "org.apache.kafka.connect.data."


def text(value):
    return value if isinstance(value, bytes) else json.dumps(value).encode()


def send(scenario, *values):
    scenario.producer.send_raw(scenario.topic, map(text, values))


def of(kind, **attributes):
    return {"type": kind, **attributes}


def struct(**fields):
    return of("struct", fields=[{"field": name, **schema} for name, schema in fields.items()])


def envelope(schema, payload):
    return text({"schema": schema, "payload": payload})


def types(scenario):
    return {field.name: str(field.field_type) for field in scenario.table().schema().fields}


def assert_letters(scenario, expected):
    """Just these offsets were rejected, each at its stage and for a reason that holds its words."""
    letters = scenario.await_letters(len(expected))
    assert [letter["offset"] for letter in letters] == list(expected)
    for letter in letters:
        stage, words = expected[letter["offset"]]
        assert letter["stage"] == stage
        assert words in letter["reason"]
        assert "secret" not in letter["reason"]


def test_an_envelope_gives_each_connect_type_its_column(scenario):
    money = of("bytes", name=f"{CONNECT}Decimal", parameters={"scale": "2"})
    instant = datetime(2026, 1, 1, tzinfo=UTC)
    # Each is a schema, a payload and what the table then holds.
    cases = {
        "id": (of("int64", doc="Its number"), 1, 1),
        "small": (of("int8"), -128, -128),
        "flag": (of("boolean"), True, True),
        "ratio": (of("float"), 0.5, 0.5),
        "limit": (of("double"), "Infinity", float("inf")),
        "blob": (of("bytes"), "AP8=", b"\x00\xff"),
        "note": (of("string", optional=True, default="none"), None, "none"),
        "packed": (money, "BNI=", Decimal("12.34")),
        "numeric": (money, 12.3, Decimal("12.30")),
        "day": (of("int32", name=f"{CONNECT}Date"), 1, date(1970, 1, 2)),
        "clock": (of("int32", name=f"{CONNECT}Time"), 1000, time(0, 0, 1)),
        "at": (of("int64", name=f"{CONNECT}Timestamp"), 1767225600000, instant),
        "zoned": (
            of("string", name="io.debezium.time.ZonedTimestamp"),
            "2026-01-01T02:00:00+02:00",
            instant,
        ),
        "tags": (of("array", items=of("string")), ["a", "é"], ["a", "é"]),
        "by_name": (of("map", keys=of("string"), values=of("int32")), {"a": 1}, {"a": 1}),
        "by_number": (of("map", keys=of("int32"), values=of("string")), [[1, "a"]], {1: "a"}),
        "place": (struct(city=of("string")), {"city": "Oslo"}, {"city": "Oslo"}),
    }
    schema, payload, row = ({name: case[at] for name, case in cases.items()} for at in range(3))
    scenario.create_topic()
    send(scenario, envelope(struct(**schema), payload))

    scenario.start(ENVELOPED)

    assert scenario.await_rows(1) == [row]
    assert types(scenario)["packed"] == "decimal(38, 2)"
    identity = scenario.table().schema().find_field("id")
    assert (identity.required, identity.doc) == (True, "Its number")


def test_envelopes_evolve_the_table_and_bad_ones_become_letters(scenario):
    old = struct(id=of("int32"))
    new = struct(id=of("int64"), note=of("string", optional=True))
    scenario.create_topic()
    send(
        scenario,
        envelope(old, {"id": 0}),
        envelope(old, {"id": 2**31}),
        {"id": "secret"},
        envelope(new, {"id": "secret"}),
        envelope(new, {"id": 2**40, "note": "new"}),
        envelope(old, {"id": 5}),
    )

    scenario.start(ENVELOPED | scenario.tolerant())

    assert scenario.await_rows(3) == [
        {"id": 0, "note": None},
        {"id": 5, "note": None},
        {"id": 2**40, "note": "new"},
    ]
    reasons = {1: "32 bits", 2: "schemas.enable=false", 3: "field id"}
    assert_letters(scenario, {at: ("VALUE_CONVERTER", words) for at, words in reasons.items()})


def test_plain_json_gets_a_column_once_a_field_has_a_type(scenario):
    scenario.create_topic()
    send(scenario, {"id": 0, "price": 1.5, "note": None, "tags": [], "place": {}})
    scenario.start(SCHEMALESS)
    scenario.await_rows(1)
    assert types(scenario) == {"id": "long", "price": "double"}

    send(
        scenario,
        {"price": 2, "id": 1, "note": "new", "tags": ["a"], "place": {"city": "Oslo"}},
        b"null",
        {"id": 2, "place": {"zip": 150}, "serial": 2**64},
    )

    rows = scenario.await_rows(3)
    assert list(types(scenario)) == ["id", "price", "note", "tags", "place", "serial"]
    assert [tuple(row.values()) for row in rows] == [
        (0, 1.5, None, None, None, None),
        (1, 2.0, "new", ["a"], {"city": "Oslo", "zip": None}, None),
        (2, None, None, None, {"city": None, "zip": 150}, Decimal(2**64)),
    ]


def test_an_odd_record_takes_no_neighbour_with_it(scenario):
    columns = Schema(
        NestedField(1, "id", LongType()),
        NestedField(2, "qty", LongType()),
        NestedField(3, "price", DoubleType()),
    )
    scenario.catalog.create_table(scenario.table_name, columns)
    scenario.create_topic()
    send(
        scenario,
        {"id": 0, "qty": "secret", "stray": True},
        {"id": 1},
        {"id": 2, "qty": 0.5},
        {"id": 3, "qty": 3, "price": 3},
        {"id": 4, "qty": 4, "price": 2**53 + 1},
        b'{"id": 5} secret',
        b'{"id": 6, "id": 6}',
        b'{"id": 7, "note": "\xff"}',
        b"[" * 100_000,
        {"id": 9, "qty": None},
    )

    scenario.start(SCHEMALESS | scenario.tolerant())

    assert scenario.await_rows(3) == [
        {"id": 1, "qty": None, "price": None},
        {"id": 3, "qty": 3, "price": 3.0},
        {"id": 9, "qty": None, "price": None},
    ]
    assert_letters(
        scenario,
        {
            0: ("TASK_PUT", "qty"),
            2: ("TASK_PUT", "qty"),
            4: ("TASK_PUT", "price"),
            5: ("VALUE_CONVERTER", "not JSON"),
            6: ("VALUE_CONVERTER", "twice"),
            7: ("VALUE_CONVERTER", "UTF-8"),
            8: ("VALUE_CONVERTER", "deep"),
        },
    )


def test_a_field_of_another_type_can_get_a_sibling(scenario):
    scenario.create_topic()
    send(scenario, {"id": 0, "code": 7}, {"id": 1, "code": "x"}, {"id": 2, "code": 0.5})

    scenario.start(SCHEMALESS | {"iceberg.tables.on-incompatible-change": "new-column"})

    rows = scenario.await_rows(3)
    assert [(row["code"], row["code_string"], row["code_double"]) for row in rows] == [
        (7, None, None),
        (None, "x", None),
        (None, None, 0.5),
    ]


def test_records_of_hundreds_of_shapes_arrive_once(scenario):
    def sparse(number):
        return {"id": number} | {f"bit{bit}": True for bit in range(9) if number >> bit & 1}

    scenario.create_topic()
    send(scenario, *map(sparse, scenario.expect(512)))

    scenario.start(SCHEMALESS)

    for row in read_rows(scenario.await_each_once()):
        assert {name: value for name, value in row.items() if value is not None} == sparse(
            row["id"]
        )


@pytest.mark.parametrize("has_schemas", [True, False], ids=["envelopes", "schemaless"])
def test_json_keys_and_tombstones_upsert_and_delete(scenario, has_schemas):
    def part(schema, payload):
        return envelope(schema, payload) if has_schemas else text(payload)

    def key(number):
        return part(struct(id=of("int64")), {"id": number})

    def value(payload):
        return part(struct(id=of("int64"), qty=of("int64")) | {"optional": True}, payload)

    def put(number, qty):
        return key(number), value({"id": number, "qty": qty})

    converters = {
        f"{side}.converter{suffix}": setting
        for side in ("key", "value")
        for suffix, setting in [("", "json"), (".schemas.enable", str(has_schemas).lower())]
    }
    feed = Feed(scenario, UPSERT | NO_REGISTRY | converters)
    feed.apply(*(put(number, 0) for number in range(4)))

    feed.apply(put(0, 1), (key(1), None), (key(2), value(None)), (key(3), value(None)), put(3, 2))

    assert feed.rows() == [(0, 1), (3, 2)]


def test_json_text_becomes_maps_through_the_transform(scenario):
    scenario.create_topic()
    send(scenario, {"id": 0, "labels": {"a": 1}}, {"id": 1, "labels": {"b": {"c": "d"}}})
    transform = {
        "transforms": "maps",
        "transforms.maps.type": "org.apache.iceberg.connect.transforms.JsonToMapTransform",
    }

    scenario.start(NO_REGISTRY | {"value.converter": "string"} | transform)

    assert [row["labels"] for row in scenario.await_rows(2)] == [{"a": "1"}, {"b": '{"c":"d"}'}]


@pytest.mark.parametrize(
    ("converter", "stored"),
    [
        ("org.apache.kafka.connect.storage.StringConverter", '"é"'),
        ("org.apache.kafka.connect.converters.ByteArrayConverter", '"é"'.encode()),
        ("json", "é"),
    ],
    ids=["string", "bytes", "json"],
)
def test_a_value_that_is_no_record_is_one_column(scenario, converter, stored):
    scenario.create_topic()
    send(scenario, '"é"'.encode())

    scenario.start(SCHEMALESS | {"value.converter": converter})

    assert read_rows(scenario.await_table(1)) == [{"value": stored}]


def test_unknown_converters_and_bad_settings_are_refused_by_name(scenario):
    protobuf = "io.confluent.connect.protobuf.ProtobufConverter"
    worker = scenario.start_worker()
    for overrides, named in [
        ({"value.converter": protobuf}, protobuf),
        (UPSERT | {"key.converter": protobuf}, protobuf),
        (SCHEMALESS | {"value.converter.schemas.enable": "perhaps"}, "schemas.enable"),
        (ENVELOPED | {"value.converter.schema.content": "{}"}, "schema.content"),
    ]:
        body = {"name": scenario.name, "config": scenario.config(overrides)}
        assert named in worker.call("POST", "/connectors", body, expect=400)["message"]
