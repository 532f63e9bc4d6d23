"""Runs the code blocks of docs/watermarks.md as they are written."""

import re
from pathlib import Path

from watermarks import WATERMARK, Timed, change, iso, moment

from changes import PARTITION_BY, TRANSFORM, tuples
from scenario import on_catalogs
from stack.spark import SparkServer
from stack.tables import read_rows

PAGE = Path(__file__).parents[2] / "docs/watermarks.md"


def block(language):
    (code,) = re.findall(rf"^```{language}\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)
    return code


def is_complete(table, through, *branch):
    names = {}
    exec(block("python"), names)
    return names["is_complete"](table, moment(through), *branch)


def test_the_sensor_goes_by_the_snapshots_of_the_branch(scenario):
    feed = Timed(scenario, partitions=2)
    feed.add("13:00", partition=1)
    table = feed.table()
    assert not is_complete(table, "00:00")

    feed.add("09:00")
    good = feed.head()
    feed.add("12:00")
    assert is_complete(table, "12:00")
    assert not is_complete(table, "12:00:00.001")
    assert not is_complete(table, "00:00", "missing")

    feed.stop()
    feed.table().manage_snapshots().create_branch(feed.head().snapshot_id, "before").commit()
    feed.table().manage_snapshots().rollback_to_snapshot(good.snapshot_id).commit()
    feed.table().overwrite(feed.table().scan().to_arrow())

    assert feed.table().properties[WATERMARK] == iso("12:00")
    assert is_complete(table, "09:00")
    assert not is_complete(table, "12:00")
    assert is_complete(table, "12:00", "before")


@on_catalogs("rest")
def test_the_spark_recipe_copies_the_watermark_of_the_snapshot_that_it_merged(
    scenario, rest_catalog_url
):
    server = SparkServer(scenario.folder / "spark", rest_catalog_url)
    scenario.resources.enter_context(server)
    scenario.table_name, base = f"{scenario.namespace}.items_log", f"{scenario.namespace}.items"
    log = TRANSFORM | {"iceberg.tables.cdc-field": None, PARTITION_BY: None}
    feed = Timed(scenario, log)
    feed.apply(change("r", 1, "08:00", "first"))
    spark = server.await_ready()
    spark.sql(f"CREATE TABLE {base} (id bigint, qty bigint) USING iceberg")
    statements = block("sql").replace("shop.", f"{scenario.namespace}.").split(";\n")[:-1]

    def merge(before_merge=lambda: None):
        for statement in statements:
            if "MERGE INTO" in statement:
                before_merge()
            spark.sql(statement)
        table = scenario.catalog.load(base)
        return tuples(read_rows(table), "id", "qty"), table.current_snapshot().summary[WATERMARK]

    assert merge() == ([(1, 0)], "0001-01-01T00:00:00.000Z")

    feed.apply(change("r", 2, "08:00", "last"), change("u", 1, "09:00", qty=5))
    feed.apply(change("c", 3, "10:00"), change("d", 2, "10:00"))
    good = feed.head()
    meanwhile = change("u", 3, "11:00", qty=7)
    assert merge(lambda: feed.apply(meanwhile)) == ([(1, 5), (3, 0)], iso("10:00"))

    # A snapshot that was rolled back is passed over, and so is one of another engine.
    feed.stop()
    feed.table().manage_snapshots().rollback_to_snapshot(good.snapshot_id).commit()
    feed.table().overwrite(feed.table().scan().to_arrow())
    assert merge() == ([(1, 5), (3, 0)], iso("10:00"))

    feed.restart()
    feed.commit()
    spark.sql(f"ALTER TABLE {base} SET TBLPROPERTIES ('write.merge.mode' = 'merge-on-read')")
    assert merge() == ([(1, 5), (3, 7)], iso("11:00"))
    assert is_complete(scenario.catalog.load(base), "11:00")

    spark.sql(f"INSERT INTO {base} VALUES (4, 0)")
    assert scenario.catalog.load(base).current_snapshot().summary[WATERMARK] is None
