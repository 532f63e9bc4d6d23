"""Other projects' readers get the same values from every kind of page that Frazil writes."""

import random

import pyarrow.parquet as pq
import pytest

from scenario import NO_TIMED_COMMITS, on_catalogs
from schemas import array, map_of, optional, record
from sinks import config_errors
from stack.tables import live_files, local_path, read_rows, read_rows_in_java

ROWS = 6000
PROPERTY = "iceberg.tables.write-props.write.parquet."

MIXTURE = record(
    "Mixture",
    id="long",
    unique="string",
    few=optional("string"),
    ever_more="string",
    same="int",
    never=optional("long"),
    late=optional("int"),
    noise=optional("long"),
    ratio=optional("double"),
    flag=optional("boolean"),
    lines=optional(array(record("Line", sku="string", sizes=array(optional("int"))))),
    tags=map_of("long"),
)
FLAT = [field["name"] for field in MIXTURE["fields"][:-2]]


def mixture(number):
    dice = random.Random(number)

    def maybe(value):
        return dice.choice([value, None])

    def line():
        sizes = [maybe(dice.randrange(-(2**31), 2**31)) for _ in range(dice.randrange(3))]
        return {"sku": f"s{dice.randrange(40)}", "sizes": sizes}

    return {
        "id": number,
        "unique": dice.randbytes(dice.randrange(20)).hex(),
        "few": maybe("é" * dice.randrange(5)),
        # Its dictionary starts well, and overflows halfway.
        "ever_more": f"{number // 10:030}",
        "same": 7,
        "never": None,
        "late": number if number > ROWS / 2 else None,
        "noise": maybe(dice.randrange(-(2**63), 2**63)),
        "ratio": maybe(dice.randrange(1000) / 8),
        "flag": maybe(dice.random() < 0.5),
        "lines": maybe([line() for _ in range(dice.randrange(4))]),
        "tags": {f"t{index}": number for index in range(dice.randrange(3))},
    }


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


@on_catalogs("rest")
@pytest.mark.parametrize(
    ("version", "codec", "encodings"),
    [
        ("v1", "zstd", set()),
        ("v1", "lz4", set()),
        ("v2", "zstd", {"DELTA_BINARY_PACKED", "DELTA_LENGTH_BYTE_ARRAY"}),
    ],
)
def test_pyiceberg_java_and_spark_read_every_kind_of_page(
    scenario, spark, version, codec, encodings
):
    rows = [mixture(number) for number in range(ROWS)]
    scenario.create_topic()
    scenario.producer.send(scenario.topic, MIXTURE, rows)
    properties = {
        "page-version": version,
        "compression-codec": codec,
        "page-row-limit": "1500",
        "dict-size-bytes": "10000",
        "bloom-filter-enabled.column.unique": "true",
    }
    connector = scenario.start(
        NO_TIMED_COMMITS | {PROPERTY + name: value for name, value in properties.items()}
    )

    table = scenario.commit_to_the_end(connector)

    used = set()
    for file in live_files(table):
        group = pq.read_metadata(local_path(file.file_path)).row_group(0)
        used.update(*(group.column(index).encodings for index in range(group.num_columns)))
    assert used == {"PLAIN", "RLE", "RLE_DICTIONARY", *encodings}
    # PyIceberg turns a null list of structs into an empty one, whoever wrote it.
    assert by_id(read_rows(table)) == [row | {"lines": row["lines"] or []} for row in rows]
    assert by_id(read_rows_in_java(scenario.catalog, scenario.table_name)) == rows
    # Without nested columns, Spark takes its vectorised reader.
    select = f"SELECT {', '.join(f'`{name}`' for name in FLAT)} FROM {scenario.table_name}"
    flat = [{name: row[name] for name in FLAT} for row in rows]
    assert by_id(spark.sql(select)) == flat
    wanted = rows[4321]["unique"]
    found = spark.sql(f"{select} WHERE `unique` = '{wanted}'")
    assert by_id(found) == [row for row in flat if row["unique"] == wanted]


def test_a_dictionary_may_by_default_be_as_large_as_icebergs(scenario):
    # 12,000 titles make a dictionary of 1.4 MiB. Without it, the column would take 5.7 MiB.
    dice = random.Random(0)
    rows = [
        {"id": number, "titles": [f"{dice.randrange(12_000):0120}" for _ in range(100)]}
        for number in range(480)
    ]
    scenario.create_topic()
    scenario.producer.send(scenario.topic, record("Shelf", id="long", titles=array("string")), rows)

    table = scenario.commit_to_the_end(scenario.start(NO_TIMED_COMMITS))

    (file,) = live_files(table)
    titles = pq.read_metadata(local_path(file.file_path)).row_group(0).column(1)
    assert titles.total_uncompressed_size < 2 << 20
    assert by_id(read_rows(table)) == rows


def test_a_write_property_that_cannot_be_used_is_refused_by_name(scenario):
    wrong = {
        "page-version": ("v3", "use v1 or v2"),
        "compression-codec": ("lzo", "use zstd, gzip"),
        "compression-level": ("99", "cannot be `99`"),
        "page-row-limit": ("0", "cannot be `0`"),
    }
    config = {PROPERTY + name: value for name, (value, _) in wrong.items()}

    errors = config_errors(scenario.start_worker(), scenario.config(config | {"name": "any"}))

    assert errors.keys() == {PROPERTY + name for name in wrong}
    for name, (_, why) in wrong.items():
        assert why in errors[PROPERTY + name][0]
