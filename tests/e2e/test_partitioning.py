"""Each file's partition is what PyIceberg's own transforms make of the rows in it."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest
from pyiceberg.expressions import EqualTo, IsNull
from pyiceberg.expressions.literals import literal
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import TruncateTransform
from pyiceberg.types import LongType, NestedField, StringType

from scenario import on_both_catalogs
from schemas import decimal, fixed, logical, optional, record
from stack.tables import ids_in, live_files, local_path, read_rows, read_rows_in_java, spec_of

# Just before 1970, its first instant, and a time that is already in 2026 in the worker's zone.
WALL_TIMES = [
    datetime(1969, 12, 31, 23, 59, 59, 999_999),
    datetime(1970, 1, 1),
    datetime(2025, 12, 31, 23, 30),
]
EAST_OF_UTC = {"TZ": "JST-9"}

# The Avro type and three distinct values of each column. A fourth row is all nulls.
COLUMNS = {
    "small": ("int", [-1, 0, 34]),
    "big": ("long", [-(2**40) - 1, 0, 34]),
    "price": (decimal(9, 2), [Decimal("-0.01"), Decimal("0.00"), Decimal("14.20")]),
    "text": ("string", ["", "a/../b=c %20", "氷🧊ís cold"]),
    "blob": ("bytes", [b"\xff", b"\x00\x01\x02\x03", b"iceberg"]),
    "tag": (fixed("Tag", 4), [b"\x00\x01\x02\x03", b"abcd", b"\xff" * 4]),
    "ref": (
        logical("string", "uuid"),
        [UUID(int=1), UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7"), UUID(int=2**127)],
    ),
    "clock": (logical("long", "time-micros"), [time.min, time(22, 31, 8), time.max]),
    "born": (logical("int", "date"), [date(1969, 12, 31), date(1970, 1, 1), date(2025, 12, 31)]),
    "at": (logical("long", "timestamp-micros"), [t.replace(tzinfo=UTC) for t in WALL_TIMES]),
    "wall": (logical("long", "local-timestamp-micros"), WALL_TIMES),
}
SCHEMA = record("Wide", id="long", **{name: optional(kind) for name, (kind, _) in COLUMNS.items()})
ROWS = [
    {"id": n, **{name: [*values, None][n] for name, (_, values) in COLUMNS.items()}}
    for n in range(4)
]

# How each transform is written in a config and in metadata, and the columns that it applies to.
TRANSFORMS = {
    "identity": ("{}", [column for column in COLUMNS if column != "ref"]),
    "bucket[8]": ("bucket({}, 8)", list(COLUMNS)),
    "truncate[3]": ("truncate({}, 3)", ["small", "big", "price", "text", "blob"]),
    "year": ("year({})", ["born", "at", "wall"]),
    "month": ("months({})", ["born", "at", "wall"]),
    "day": ("day({})", ["born", "at", "wall"]),
    "hour": ("hour({})", ["at", "wall"]),
}


def assert_filter_finds(table, column, row):
    value = row[column]
    condition = IsNull(column) if value is None else EqualTo(column, value)
    if isinstance(value, UUID):
        # PyArrow cannot compare UUIDs, so this goes only as far as the choice of files.
        planned = table.scan(row_filter=condition).plan_files()
        assert any(row["id"] in ids_in(task.file) for task in planned), condition
    else:
        assert read_rows(table, row_filter=condition) == [row], condition


def assert_files_hold_their_partitions(table, rows):
    schema = table.schema()
    for file in live_files(table):
        for number in ids_in(file):
            for position, field in enumerate(table.spec().fields):
                source = schema.find_field(field.source_id)
                value = rows[number][source.name]
                internal = None if value is None else literal(value).to(source.field_type).value
                expected = field.transform.transform(source.field_type)(internal)
                assert file.partition[position] == expected, field


@on_both_catalogs
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_agrees_with_pyiceberg_on_every_type(scenario, transform):
    spelling, columns = TRANSFORMS[transform]
    scenario.create_topic()
    scenario.producer.send(scenario.topic, SCHEMA, ROWS)
    partition_by = ", ".join(map(spelling.format, columns))

    scenario.start({"iceberg.tables.default-partition-by": partition_by}, env=EAST_OF_UTC)

    assert scenario.await_rows(4) == ROWS
    table = scenario.table()
    assert spec_of(table) == [(transform, column) for column in columns]
    assert_files_hold_their_partitions(table, ROWS)
    for column in columns:
        for row in ROWS:
            assert_filter_finds(table, column, row)


def test_java_reads_identity_partitions_from_the_manifest(scenario):
    # Iceberg Java 1.12 cannot read a manifest with a `fixed` partition value, PyIceberg's included.
    columns = [column for column in TRANSFORMS["identity"][1] if column != "tag"]
    scenario.create_topic()
    scenario.producer.send(scenario.topic, SCHEMA, ROWS)
    scenario.start({"iceberg.tables.default-partition-by": ",".join(columns)})

    table = scenario.await_table(4)

    rows = read_rows_in_java(scenario.catalog, scenario.table_name)
    assert sorted(rows, key=lambda row: row["id"]) == ROWS
    for file in live_files(table):
        assert local_path(file.file_path).resolve().is_relative_to(local_path(table.location()))


def test_a_plain_uuid_partition_is_refused_with_the_alternative(scenario):
    scenario.create_topic()
    scenario.producer.send(scenario.topic, SCHEMA, ROWS)

    trace = scenario.start({"iceberg.tables.default-partition-by": "ref"}).await_failure()

    assert "bucket" in trace
    assert scenario.catalog.find(scenario.table_name) is None


def test_extreme_partition_values_are_stored(scenario):
    extremes = [
        {"id": 0, "at": -(2**63), "born": -(2**31)},
        {"id": 1, "at": 2**63 - 1, "born": 2**31 - 1},
    ]
    schema = record("Far", id="long", at=COLUMNS["at"][0], born=COLUMNS["born"][0])
    scenario.create_topic()
    scenario.producer.send(scenario.topic, schema, extremes)

    scenario.start({"iceberg.tables.default-partition-by": "at, hour(at), born, year(born)"})

    files = live_files(scenario.await_table(2))
    stored = sorted((file.partition[0], file.partition[2]) for file in files)
    assert stored == [(row["at"], row["born"]) for row in extremes]


def test_an_existing_tables_own_spec_is_used(scenario):
    columns = Schema(NestedField(1, "note", StringType()), NestedField(2, "id", LongType()))
    spec = PartitionSpec(PartitionField(2, 1000, TruncateTransform(10), "decade"))
    scenario.catalog.create_table(scenario.table_name, columns, partition_spec=spec)
    scenario.create_topic(2)
    scenario.produce(50)

    scenario.start({"tasks.max": "2"})

    table = scenario.await_each_once()
    assert_files_hold_their_partitions(table, [{"id": number} for number in range(50)])


@on_both_catalogs
def test_per_table_settings_beat_the_defaults_and_reach_the_metadata(scenario):
    scenario.create_topic()
    scenario.producer.send(scenario.topic, SCHEMA, ROWS)

    scenario.start(
        {
            "iceberg.tables.default-partition-by": "text",
            f"iceberg.table.{scenario.table_name}.partition-by": "bucket(id, 8), day(at)",
            f"iceberg.table.{scenario.table_name}.id-columns": "id",
        }
    )

    table = scenario.await_table(4)
    assert spec_of(table) == [("bucket[8]", "id"), ("day", "at")]
    assert table.schema().identifier_field_names() == {"id"}


@pytest.mark.parametrize(
    ("option", "value"), [("partition-by", "bucket(id, 8), day(att)"), ("id-columns", "att")]
)
def test_a_misspelt_column_fails_the_connector_and_creates_no_table(scenario, option, value):
    scenario.create_topic()
    scenario.producer.send(scenario.topic, SCHEMA, ROWS)

    trace = scenario.start({f"iceberg.table.{scenario.table_name}.{option}": value}).await_failure()

    assert "att" in trace
    assert scenario.catalog.find(scenario.table_name) is None
