"""Each Avro type becomes the Iceberg type that is promised, with no value changed."""

import struct
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest
from pyiceberg.types import ListType, MapType, StructType
from verification import verify

from avro_model import JsonText
from scenario import on_both_catalogs
from schemas import array, decimal, fixed, logical, map_of, optional, record
from stack.tables import read_rows, read_rows_in_java


@dataclass
class Column:
    """Three values of one type. Unless `stored` is given, they come back as they were sent."""

    avro: object
    iceberg: str
    sent: list
    stored: list | None = None


def tagged(base, name):
    return {"type": base, "connect.name": name}


def variable_decimal(unscaled, scale):
    return {"scale": scale, "value": unscaled.to_bytes(20, signed=True)}


def instants(microsecond, zone=None):
    """The instants that MILLIS and MICROS stand for."""
    last = 999_000 if microsecond % 1000 == 0 else 999_999
    return [
        datetime(2026, 1, 1, 0, 0, 0, microsecond, zone),
        datetime(1970, 1, 1, tzinfo=zone),
        datetime(1969, 12, 31, 23, 59, 59, last, zone),
    ]


MILLIS = [1767225600123, 0, -1]
MICROS = [1767225600123456, 0, -1]
NANOS = [1767225600123456789, 0, -1]
UUIDS = [UUID(int=0), UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7"), UUID(int=2**128 - 1)]
NINES = "9" * 38
LEAF = {"label": "leaf", "parts": []}

COLUMNS = {
    "boolean": Column("boolean", "boolean", [True, False, True]),
    "int": Column("int", "int", [-(2**31), 0, 2**31 - 1]),
    "long": Column("long", "long", [-(2**63), 0, 2**63 - 1]),
    "float": Column("float", "float", [1.5, float("-inf"), 2.0**-149]),
    "double": Column("double", "double", [0.1, float("inf"), 5e-324]),
    "bytes": Column("bytes", "binary", [b"", b"\x00\xff", bytes(range(256))]),
    "string": Column("string", "string", ["", "nul\x00", "ís 氷 🧊"]),
    "fixed": Column(fixed("Four", 4), "fixed[4]", [b"abcd", bytes(4), b"\xff" * 4]),
    "enum": Column({"type": "enum", "name": "Suit", "symbols": ["A", "B"]}, "string", [*"BAB"]),
    "null_first": Column(["null", "string"], "string?", [None, "", "x"]),
    "null_last": Column(["long", "null"], "long?", [0, None, 7]),
    "lone_branch": Column(["int"], "int", [1, 2, 3]),
    "record": Column(
        optional(record("Box", width="int", label=optional("string"))),
        "struct<width: int, label: string?>?",
        [{"width": 1, "label": None}, None, {"width": 2, "label": "b"}],
    ),
    "array": Column(array(optional("int")), "list<int?>", [[], [None], [1, None, 3]]),
    "optional_array": Column(optional(array("string")), "list<string>?", [None, [], ["a"]]),
    "map": Column(
        map_of(array("long")), "map<string, list<long>>", [{}, {"": []}, {"a": [1], "b": [2, 3]}]
    ),
    "uuid_string": Column(logical("string", "uuid"), "uuid", UUIDS),
    "uuid_fixed": Column(
        fixed("Id", 16, logicalType="uuid"), "uuid", [value.bytes for value in UUIDS], UUIDS
    ),
    "small_decimal": Column(
        decimal(3, 3), "decimal(3, 3)", [Decimal("0.001"), Decimal("-0.999"), Decimal("0.000")]
    ),
    "fixed_decimal": Column(
        fixed("Money", 8, logicalType="decimal", precision=18, scale=2),
        "decimal(18, 2)",
        [Decimal("-0.01"), Decimal("1.28"), Decimal("9999999999999999.99")],
    ),
    "widest_decimal": Column(
        decimal(38, 0), "decimal(38, 0)", [Decimal(NINES), Decimal(f"-{NINES}"), Decimal(0)]
    ),
    "too_wide_decimal": Column(
        decimal(64, 2),
        "string",
        [Decimal("12.50"), Decimal("-0.05"), Decimal(f"{NINES}1234567890.12")],
        ["12.50", "-0.05", f"{NINES}1234567890.12"],
    ),
    "variable_decimal": Column(
        record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")
        | {"connect.name": "io.debezium.data.VariableScaleDecimal"},
        "string",
        [variable_decimal(15, 1), variable_decimal(-25, 5), variable_decimal(7, -2)],
        ["1.5", "-0.00025", "700"],
    ),
    "variable_decimal_by_name": Column(
        "io.debezium.data.VariableScaleDecimal",
        "string",
        [variable_decimal(-25, 5), variable_decimal(0, 0), variable_decimal(15, 1)],
        ["-0.00025", "0", "1.5"],
    ),
    "date": Column(logical("int", "date"), "date", [date.min, date(1969, 12, 31), date.max]),
    "time_millis": Column(
        logical("int", "time-millis"), "time", [time.min, time(12, 30), time(23, 59, 59, 999_000)]
    ),
    "time_micros": Column(logical("long", "time-micros"), "time", [time.min, time(1), time.max]),
    "at_millis": Column(
        logical("long", "timestamp-millis"), "timestamptz", MILLIS, instants(123_000, UTC)
    ),
    "at_micros": Column(
        logical("long", "timestamp-micros"), "timestamptz", MICROS, instants(123_456, UTC)
    ),
    "wall_millis": Column(
        logical("long", "local-timestamp-millis"), "timestamp", MILLIS, instants(123_000)
    ),
    "wall_micros": Column(
        logical("long", "local-timestamp-micros"), "timestamp", MICROS, instants(123_456)
    ),
    "at_nanos": Column(logical("long", "timestamp-nanos"), "long", NANOS),
    "wall_nanos": Column(logical("long", "local-timestamp-nanos"), "long", NANOS),
    "unknown_logical_type": Column(logical("long", "furlongs"), "long", [1, 2, 3]),
    "duration": Column(
        fixed("Span", 12, logicalType="duration"),
        "struct<months: long, days: long, millis: long>",
        [struct.pack("<III", n, n // 2, n // 3) for n in (0, 90, 2**32 - 1)],
        [{"months": n, "days": n // 2, "millis": n // 3} for n in (0, 90, 2**32 - 1)],
    ),
    "union": Column(
        ["null", "double", array("string"), record("geo.Point", x="int")],
        "struct<double: double?, array: list<string>?, Point: struct<x: int>?>?",
        [None, 0.5, {"x": 4}],
        [
            None,
            {"double": 0.5, "array": None, "Point": None},
            {"double": None, "array": None, "Point": {"x": 4}},
        ],
    ),
    "recursive": Column(
        record("Part", label="string", parts=array("Part")),
        "struct<label: string, parts: list<string>>",
        [LEAF, LEAF, {"label": "top", "parts": [{"label": "mid", "parts": [LEAF]}]}],
        [LEAF, LEAF, {"label": "top", "parts": [JsonText({"label": "mid", "parts": [LEAF]})]}],
    ),
    "connect_timestamp": Column(
        tagged("long", "org.apache.kafka.connect.data.Timestamp"),
        "timestamptz",
        MILLIS,
        instants(123_000, UTC),
    ),
    "debezium_date": Column(
        tagged("int", "io.debezium.time.Date"),
        "date",
        [20454, 0, -1],
        [instant.date() for instant in instants(0)],
    ),
    "debezium_millis": Column(
        tagged("long", "io.debezium.time.Timestamp"), "timestamp", MILLIS, instants(123_000)
    ),
    "debezium_micros": Column(
        tagged("long", "io.debezium.time.MicroTimestamp"), "timestamp", MICROS, instants(123_456)
    ),
    "debezium_zoned": Column(
        tagged("string", "io.debezium.time.ZonedTimestamp"),
        "timestamptz",
        ["2026-01-01T05:30:00.123456+05:30", "1970-01-01T00:00:00Z", "1969-12-31T23:59:59.999999Z"],
        instants(123_456, UTC),
    ),
}


def spell(kind, required=True):
    """An Iceberg type without its field ids. A question mark means optional."""
    if isinstance(kind, StructType):
        members = ", ".join(f"{f.name}: {spell(f.field_type, f.required)}" for f in kind.fields)
        text = f"struct<{members}>"
    elif isinstance(kind, ListType):
        text = f"list<{spell(kind.element_type, kind.element_required)}>"
    elif isinstance(kind, MapType):
        text = f"map<{spell(kind.key_type)}, {spell(kind.value_type, kind.value_required)}>"
    else:
        text = str(kind)
    return text if required else f"{text}?"


def column_types(table):
    return {field.name: spell(field.field_type, field.required) for field in table.schema().fields}


def by_column(rows):
    rows = sorted(rows, key=lambda row: row["id"])
    return {name: [row[name] for row in rows] for name in rows[0] if name != "id"}


def ingest(scenario, schema, values, overrides=None, **options):
    scenario.create_topic()
    scenario.producer.send(scenario.topic, schema, values)
    scenario.start(overrides, **options)
    return scenario.await_table(len(values))


@on_both_catalogs
@pytest.mark.parametrize("zone", ["UTC0", "JST-9"])
def test_every_type_reads_back_the_same_in_python_and_java(scenario, zone):
    schema = record("All", id="int", **{name: column.avro for name, column in COLUMNS.items()})
    values = [{"id": n, **{name: c.sent[n] for name, c in COLUMNS.items()}} for n in range(3)]

    table = ingest(scenario, schema, values, env={"TZ": zone})

    assert column_types(table) == {"id": "int", **{name: c.iceberg for name, c in COLUMNS.items()}}
    stored = {name: column.stored or column.sent for name, column in COLUMNS.items()}
    assert by_column(read_rows(table)) == stored
    assert by_column(read_rows_in_java(scenario.catalog, scenario.table_name)) == stored
    verify(scenario, scenario.workers[0].connector(scenario.name), "equal")


def test_a_null_map_stays_apart_from_an_empty_one(scenario):
    labels = optional(map_of(optional("string")))
    schema = record("Outer", id="int", labels=labels, inner=record("Inner", labels=labels))
    maps = [None, {}, {"a": None}]
    values = [{"id": n, "labels": m, "inner": {"labels": m}} for n, m in enumerate(maps)]

    ingest(scenario, schema, values)

    # PyIceberg can turn a null map into an empty one, so only Java can tell.
    assert by_column(read_rows_in_java(scenario.catalog, scenario.table_name)) == by_column(values)


@on_both_catalogs
def test_nanosecond_timestamps_keep_their_type_in_a_v3_table(scenario):
    at, wall = logical("long", "timestamp-nanos"), logical("long", "local-timestamp-nanos")
    values = [{"id": n, "at": nanos, "wall": nanos} for n, nanos in enumerate(NANOS)]
    v3 = {"iceberg.tables.auto-create-props.format-version": "3"}

    table = ingest(scenario, record("Tick", id="int", at=at, wall=wall), values, v3)

    assert column_types(table) == {"id": "int", "at": "timestamptz_ns", "wall": "timestamp_ns"}
    arrow = table.scan().to_arrow().sort_by("id")
    assert [arrow[name].cast("int64").to_pylist() for name in ("at", "wall")] == [NANOS, NANOS]


def test_a_field_that_can_hold_nothing_gets_no_column(scenario):
    schema = record("Sparse", nothing="null", ping=optional(record("Ping")), id="long")
    values = [{"nothing": None, "ping": {}, "id": 1}, {"nothing": None, "ping": None, "id": 2}]

    table = ingest(scenario, schema, values)

    assert column_types(table) == {"id": "long"}
    assert scenario.ids() == [1, 2]


@pytest.mark.parametrize(
    ("schema", "value"),
    [("long", -7), ("string", "ice"), ("bytes", b"\x02 has no length"), (array("int"), [1, 2])],
    ids=["long", "string", "bytes", "array"],
)
def test_a_value_that_is_not_a_record_fills_one_column(scenario, schema, value):
    assert read_rows(ingest(scenario, schema, [value])) == [{"value": value}]


@pytest.mark.parametrize("enveloped", [False, True], ids=["flat", "debezium-envelope"])
def test_an_explicit_null_is_not_replaced_by_the_default(scenario, enveloped):
    grade = [{"type": "string", "connect.default": "basic"}, "null"]
    schema = record("Value", id="long", grade=grade)
    schema["fields"][1]["default"] = "basic"
    values = [{"id": 1, "grade": None}, {"id": 2, "grade": "basic"}, {"id": 3, "grade": ""}]
    if enveloped:
        schema = record("Envelope", id="long", before=optional(schema), after=optional("Value"))
        values = [{"id": value["id"], "before": None, "after": value} for value in values]

    ingest(scenario, schema, values)

    assert scenario.await_rows(3) == values
