"""Spark compacts and expires a table while Frazil writes to it and does its own upkeep."""

import itertools
import threading

from upkeep import BY_DEPOT, SCHEDULED, Tended, in_background, maintenance

from changes import UPSERT, format_version, put, tombstone, tuples
from scenario import on_catalogs
from stack.spark import SparkError
from stack.tables import read_rows

CONFIG = {
    **BY_DEPOT,
    **SCHEDULED,
    **maintenance(interval_ms=1000, quiet_ms=3_600_000),
    "iceberg.control.commit.interval-ms": "1000",
    "iceberg.tables.auto-create-props.commit.retry.num-retries": "20",
}


@on_catalogs("rest")
def test_spark_compacts_and_expires_during_ingestion(scenario, spark):
    # One test, so that Spark starts once however the tests are spread.
    for config in ({}, UPSERT, UPSERT | format_version(3)):
        ingest_beside_spark(Tended(scenario.sibling(), CONFIG | config), spark, bool(config))


def ingest_beside_spark(feed, spark, is_keyed):
    scenario, name, done = feed.scenario, feed.scenario.table_name, threading.Event()

    def send(*changes):
        feed.note(changes)
        feed.send(*changes)

    def trickle():
        for turn in itertools.takewhile(lambda _: not done.wait(0.2), itertools.count()):
            send(put(1000 + (turn % 7 if is_keyed else turn), turn, "hot"))

    def compact(where):
        everything = "options => map('rewrite-all', 'true')"
        return spark.sql(
            f'CALL system.rewrite_data_files("{name}", {everything}, where => "{where}")'
        )

    feed.fill(20, depot="cold")
    stream = in_background(trickle)
    try:
        for turn in range(2):
            changes = [put(turn, -1, "cold"), tombstone(10 + turn)]
            send(*(changes if is_keyed else feed.fresh(2, "cold")))
            (end,) = scenario.kafka.end_offsets(scenario.topic).values()
            scenario.wait_for("a commit", lambda end=end: scenario.floor()[0] >= end)
            assert compact("depot = 'cold'")[0]["rewritten_data_files_count"] > 0
            if turn == 0:
                try:
                    compact("depot = 'hot'")
                except SparkError as error:
                    # Spark yields when its inputs were changed or compacted meanwhile.
                    if "ValidationException" not in str(error):
                        raise
            future = "older_than => TIMESTAMP '2200-01-01'"
            (expiry,) = spark.sql(f"CALL system.expire_snapshots('{name}', {future})")
            assert expiry["deleted_manifest_lists_count"] > 0
    finally:
        done.set()
    stream.result()

    feed.stop()
    feed.restart()
    feed.add(put(5, -2, "cold") if is_keyed else put(999, -2, "cold"))
    feed.stop()
    expected = sorted(feed.expected.items())
    assert tuples(read_rows(scenario.table()), "id", "qty") == expected
    assert tuples(spark.sql(f"SELECT id, qty FROM {name}"), "id", "qty") == expected
