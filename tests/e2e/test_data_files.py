"""The Parquet files: their codec, size, field ids, counts and bounds."""

import math
import random
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from pyiceberg.conversions import from_bytes
from pyiceberg.expressions import EqualTo, IsNaN, IsNull
from pyiceberg.io.pyarrow import pyarrow_to_schema
from pyiceberg.schema import Schema, index_by_name
from pyiceberg.types import LongType, NestedField, StringType

from scenario import NO_TIMED_COMMITS
from schemas import EVENT, array, decimal, map_of, optional, record
from stack.catalogs import CREATE_NAMESPACE
from stack.tables import ids_in, live_files, local_path, read_rows

CODEC = "write.parquet.compression-codec"


def parquet(file):
    return pq.ParquetFile(local_path(file.file_path))


def commit_everything(scenario, connector):
    total = sum(scenario.kafka.end_offsets(scenario.topic).values())
    scenario.wait_for("all to be committed", lambda: sum(connector.commit().values()) == total)
    return scenario.await_table(total)


@pytest.mark.parametrize(
    ("in_table", "in_connector", "codec"),
    [
        (None, None, "ZSTD"),
        ("gzip", None, "GZIP"),
        ("uncompressed", None, "UNCOMPRESSED"),
        ("gzip", "snappy", "SNAPPY"),
    ],
)
def test_the_codec_is_the_connectors_then_the_tables_then_zstd(
    scenario, in_table, in_connector, codec
):
    columns = Schema(NestedField(1, "id", LongType()), NestedField(2, "note", StringType()))
    properties = {CODEC: in_table} if in_table else {}
    scenario.catalog.create_table(scenario.table_name, columns, properties=properties)
    scenario.create_topic()
    scenario.produce(10)

    scenario.start({f"iceberg.tables.write-props.{CODEC}": in_connector})

    table = scenario.await_each_once()
    groups = [parquet(file).metadata.row_group(0) for file in live_files(table)]
    assert {group.column(0).compression for group in groups} == {codec}
    assert table.properties.get(CODEC) == in_table


def test_files_roll_over_near_the_target_size(scenario):
    target = 1 << 20
    noise = random.Random(0)
    scenario.create_topic()
    events = ({"id": n, "note": noise.randbytes(200).hex()} for n in scenario.expect(40_000))
    scenario.producer.send(scenario.topic, EVENT, events)
    sized = {"iceberg.tables.auto-create-props.write.target-file-size-bytes": str(target)}
    connector = scenario.start(NO_TIMED_COMMITS | sized)
    scenario.await_read()

    table = commit_everything(scenario, connector)

    # About eight targets' worth. A file closes between batches, so it may run over.
    sizes = sorted(file.file_size_in_bytes for file in live_files(table))
    assert sizes[-1] < 3 * target
    assert sizes[len(sizes) // 2] > target / 3
    scenario.await_each_once()


def test_tasks_that_start_together_use_the_field_ids_of_one_table(scenario):
    proxy = scenario.proxy_catalog()
    scenario.catalog.create_namespace(scenario.namespace)
    proxy.refuse(CREATE_NAMESPACE, 403)
    # The catalog numbers these fields anew, in an order of its own.
    line = record("Line", sku="string", sizes=map_of("int"))
    schema = record("Order", lines=array(line), box=record("Box", width="int"), id="long")
    orders = [
        {"lines": [{"sku": f"s{n}", "sizes": {"a": n}}], "box": {"width": -n}, "id": n}
        for n in range(80)
    ]
    scenario.create_topic(8)
    scenario.producer.send(scenario.topic, schema, orders, scenario.partitions)

    connector = scenario.start({"tasks.max": "8"})

    assert scenario.await_rows(80) == orders
    assert len(connector.await_state("RUNNING")["tasks"]) == 8
    table = scenario.table()
    assert len(table.schemas()) == 1
    for file in live_files(table):
        written = pyarrow_to_schema(parquet(file).schema_arrow)
        assert index_by_name(written) == index_by_name(table.schema())


MEASURE = record(
    "Measure",
    id="long",
    amount=decimal(20, 2),
    ratio="double",
    label="string",
    level=optional("int"),
    padding="bytes",
)


def measure(number, **fields):
    # PyArrow misses a NaN in a row group whose other values are all equal, whoever wrote it.
    ordinary = {
        "amount": Decimal(number % 7 - 3),
        "ratio": number / 2,
        "label": "é" * 200,
        "level": 1,
    }
    return {"id": number, **ordinary, "padding": random.Random(number).randbytes(100), **fields}


EXTREMES = [
    {"amount": Decimal("-999999999999999999.99"), "ratio": -1e300, "label": "à" * 200, "level": -9},
    {"amount": Decimal("999999999999999999.99"), "ratio": 1e300, "label": "🧊" * 200, "level": 9},
]


def test_bounds_and_counts_cover_every_row_group(scenario):
    scenario.create_topic()
    small_groups = {"iceberg.tables.write-props.write.parquet.row-group-size-bytes": "32768"}
    connector = scenario.start(NO_TIMED_COMMITS | small_groups)
    values = [measure(number) for number in range(5000)]
    values[0] = measure(0, ratio=math.nan, level=None)
    values[1500:1502] = [measure(1500, **EXTREMES[0]), measure(1501, **EXTREMES[1])]
    for first in range(0, 5000, 1000):
        scenario.send_until_seen(MEASURE, values[first : first + 1000], partition=0)

    table = commit_everything(scenario, connector)

    files = live_files(table)
    (with_extremes,) = [parquet(file) for file in files if 1501 in ids_in(file)]
    assert with_extremes.num_row_groups >= 3
    outer_groups = with_extremes.read_row_groups([0, with_extremes.num_row_groups - 1], ["id"])
    assert {1500, 1501}.isdisjoint(outer_groups["id"].to_pylist())
    for file in files:
        for name in ["id", "amount", "ratio", "label", "level"]:
            assert_metrics_hold(file, table.schema().find_field(name))
    for number, extremes in enumerate(EXTREMES, 1500):
        for name, value in extremes.items():
            assert ids_where(table, EqualTo(name, value)) == [number], name
    assert ids_where(table, IsNaN("ratio")) == ids_where(table, IsNull("level")) == [0]
    (with_nan,) = table.scan(row_filter=IsNaN("ratio")).plan_files()
    assert with_nan.file.nan_value_counts[table.schema().find_field("ratio").field_id] == 1


def assert_metrics_hold(file, field):
    values = parquet(file).read([field.name])[field.name].to_pylist()
    assert file.record_count == file.value_counts[field.field_id] == len(values)
    assert file.null_value_counts[field.field_id] == values.count(None)
    ordered = [value for value in values if value is not None and value == value]
    assert from_bytes(field.field_type, file.lower_bounds[field.field_id]) <= min(ordered)
    assert from_bytes(field.field_type, file.upper_bounds[field.field_id]) >= max(ordered)


def ids_where(table, condition):
    return [row["id"] for row in read_rows(table, row_filter=condition)]
