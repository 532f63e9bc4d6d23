"""Compaction reads files of earlier schemas, earlier specs and other writers as a query does."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import StringType
from upkeep import QUIET, Tended

from changes import PARTITION_BY, UPSERT, key, put, tombstone
from schemas import array, decimal, described, fixed, logical, map_of, optional, record
from stack.tables import ids_in, read_rows, read_rows_in_java, rows_in


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def parcel(number, price, **added):
    """A record with `number` as its numeric type, and with fields added at every depth."""
    return record(
        "Parcel",
        id="long",
        count=number,
        price=price,
        box=optional(record("Box", **added, width=number)),
        parts=array(record("Part", **added, width=number)),
        marks=map_of(record("Mark", **added, width=number)),
        **added,
    )


def test_files_are_read_through_promotions_and_nested_additions(scenario):
    old, new = parcel("int", decimal(5, 2)), parcel("long", decimal(20, 2), hue=optional("string"))
    scenario.register(old, new)
    feed = Tended(scenario, QUIET)

    def value(number, inner, **more):
        nested = {"box": inner, "parts": [inner, inner], "marks": {"m": inner}}
        return {"id": number, "count": inner["width"], "price": Decimal("-1.25"), **nested, **more}

    hollow = {"box": None, "parts": [], "marks": {}}
    feed.add(
        (key(0), (old, value(0, {"width": -7}))), (key(1), (old, value(1, {"width": 1}) | hollow))
    )
    feed.add((key(2), (new, value(2, {"width": 1 << 40, "hue": "red"}, hue="blue"))))

    assert feed.run()["files_rewritten"] == 2

    expected = [
        value(0, {"width": -7, "hue": None}, hue=None),
        value(1, {"width": 1}, hue=None) | hollow,
        value(2, {"width": 1 << 40, "hue": "red"}, hue="blue"),
    ]
    assert by_id(read_rows(scenario.table())) == expected
    assert by_id(read_rows_in_java(scenario.catalog, scenario.table_name)) == expected


def test_columns_are_matched_by_id_through_renames_and_drops(scenario):
    old = record("R", id="long", a="string", left="string", right="string", secret="string")
    new = described(record("R", id="long", b="string"), "b", aliases=["a"])
    scenario.register(old, new)
    feed = Tended(scenario, QUIET)
    feed.add((key(0), (old, {"id": 0, "a": "a", "left": "l", "right": "r", "secret": "s"})))
    feed.add((key(1), (new, {"id": 1, "b": "b"})))
    for before, after in [("left", "spare"), ("right", "left"), ("spare", "right")]:
        scenario.table().update_schema().rename_column(before, after).commit()
    scenario.table().update_schema().delete_column("secret").commit()
    scenario.table().update_schema().add_column("secret", StringType()).commit()

    feed.run()

    (file,) = feed.data_files()
    expected = [
        {"id": 0, "b": "a", "right": "l", "left": "r", "secret": None},
        {"id": 1, "b": "b", "right": None, "left": None, "secret": None},
    ]
    assert by_id(rows_in(file)) == by_id(read_rows(scenario.table())) == expected


def test_values_of_each_kind_and_their_partition_come_through(scenario):
    columns = {
        "at": (logical("long", "timestamp-micros"), datetime(1969, 7, 20, 20, 17, tzinfo=UTC)),
        "local": (logical("long", "local-timestamp-micros"), 1),
        "day": (logical("int", "date"), date(2026, 1, 1)),
        "time": (logical("long", "time-micros"), 1),
        "uuid": (logical("string", "uuid"), "0f71c9ca-092c-4074-ade7-adad23c78169"),
        "digest": (fixed("Digest", 2), b"\x00\xff"),
        "blob": ("bytes", b"\xff"),
        "flag": ("boolean", True),
        "ratio": ("float", 0.5),
        "price": (decimal(38, 9), Decimal("-1.000000001")),
    }
    schema = record("R", id="long", **{name: kind for name, (kind, _) in columns.items()})
    values = {name: value for name, (_, value) in columns.items()}
    feed = Tended(scenario, QUIET | {PARTITION_BY: "hour(at), day, price, flag"})
    for number in range(2):
        feed.add((key(number), (schema, {"id": number, **values})))
    rows, partition = by_id(read_rows(scenario.table())), feed.data_files()[0].partition

    feed.run()

    assert [file.partition for file in feed.data_files()] == [partition]
    assert by_id(read_rows(scenario.table())) == rows


def test_each_partition_is_compacted_in_its_own_spec(scenario):
    feed = Tended(scenario, UPSERT | QUIET)
    feed.fill(2, 2, depot="a")
    feed.reconfigure({PARTITION_BY: "depot"})
    feed.fill(2, 2, depot="a")
    feed.reconfigure({PARTITION_BY: "truncate(id, 10)"})
    feed.fill(1, 3, 2, depot="a")
    feed.add(tombstone(0), tombstone(4))

    feed.run()

    files = sorted((f.spec_id, [*f.partition], sorted(ids_in(f))) for f in feed.data_files())
    assert files == [
        (0, [], [1, 2, 3]),
        (1, ["a"], [5, 6, 7]),
        (2, [0], [8, 9]),
        (2, [10], [10, 11, 12, 13]),
    ]
    feed.add(put(1, -1, "b"), put(5, -1, "b"), put(10, -1, "b"))
    feed.check()


def test_an_imported_parquet_file_is_read_by_name_and_an_orc_file_is_left(scenario):
    feed = Tended(scenario, QUIET)
    feed.fill(1, 1)
    parquet, orc = feed.folder / "imported.parquet", feed.folder / "imported.orc"
    columns = pa.schema([("qty", pa.int64()), pa.field("id", pa.int64(), nullable=False)])
    pq.write_table(pa.table([[5], [100]], schema=columns), parquet)
    pyarrow.orc.write_table(pa.table([[6], [101]], schema=columns), orc)
    feed.expected |= {100: 5, 101: 6}
    scenario.table().add_files([str(parquet)])
    entry = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=str(orc),
        file_format=FileFormat.ORC,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=orc.stat().st_size,
    )
    with scenario.table().transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(entry)

    feed.run()

    assert orc in feed.paths()
    assert feed.sizes() == [1, 3]
    feed.check()
