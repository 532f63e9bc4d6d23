"""The watermark claims no time whose rows are still in the repartition topic."""

import itertools
from datetime import timedelta

from cluster import Cluster
from repartition import Hop
from watermarks import (
    EVENT_TIME,
    FINALIZED,
    LATE_RECORDS,
    NEVER_IDLE,
    SOON_IDLE,
    WATERMARK,
    Timed,
    iso,
    moment,
    parsed,
)

from changes import PARTITION_BY, TIMED_COMMITS, tombstone
from scenario import on_catalogs
from stack.tables import added_files, history, rows_in

# With the buckets, the rows of each hour go to several partitions of the repartition topic.
SPREAD = {PARTITION_BY: "hour(at), bucket(id, 4)"}


def timed(scenario, config, partitions=1):
    hop = Hop(scenario)
    return Timed(scenario, hop.config(SPREAD | config), partitions), hop


def assert_no_snapshot_claims_too_much(table):
    """No snapshot has a watermark beyond a row that a later one adds, and it never falls."""
    before = ""
    for snapshot in history(table):
        times = [row["at"] for file in added_files(table, snapshot) for row in rows_in(file, "at")]
        assert [iso(time) for time in times if iso(time) < before] == [], before
        assert snapshot.summary[LATE_RECORDS] is None
        assert (snapshot.summary[WATERMARK] or "") >= before
        before = snapshot.summary[WATERMARK] or ""


def await_watermark(feed, time, *committers):
    def reached():
        for connector in committers:
            connector.commit()
        table = feed.scenario.catalog.find(feed.scenario.table_name)
        return table and table.current_snapshot() and feed.watermark() == iso(time)

    feed.scenario.wait_for(lambda: f"watermark {time}, not {feed.state()}", reached)


@on_catalogs("rest")
def test_it_waits_for_rows_that_another_worker_has_yet_to_commit(scenario):
    # The table's name salts the hashes. With so many buckets, each worker gets some of every hour.
    feed, hop = timed(scenario, NEVER_IDLE | {PARTITION_BY: "hour(at), bucket(id, 64)"})
    connectors = [feed.start(), scenario.start(feed.config, data_dir="second")]
    hop.await_members(2)
    feed.emit(*["08:00"] * 16)
    await_watermark(feed, "08:00", *connectors)
    hop.await_drained(*connectors)
    feed.send(tombstone(-1))

    def readers():
        return [
            c for c in connectors if c.status()["connector"].get("skipped", {}).get("tombstones")
        ]

    (reader,) = scenario.wait_for("the source to be read", readers)

    for hour in ("09:00", "10:00", "11:00"):
        before = len(scenario.ids())
        feed.emit(*[hour] * 48)

        def took_its_own_rows(before=before):
            reader.commit()
            return len(scenario.ids()) > before

        scenario.wait_for("the source's owner to commit rows", took_its_own_rows)

    assert len(scenario.ids()) < len(scenario.expected_ids)
    assert feed.watermark() == iso("08:00")
    feed.await_holder(reader, reason="repartitioning")

    await_watermark(feed, "11:00", *connectors)
    assert feed.head().summary[FINALIZED] == iso("11:00")
    assert len(scenario.ids()) == len(scenario.expected_ids)
    assert_no_snapshot_claims_too_much(feed.table())


def test_it_reaches_the_last_rows_of_a_stream_that_falls_quiet(scenario):
    feed, hop = timed(scenario, TIMED_COMMITS | SOON_IDLE, partitions=2)
    feed.start()

    for hour in ("09:30", "11:30"):
        feed.emit(*[hour] * 8)
        await_watermark(feed, hour)

    scenario.wait_for("nothing to hold it", lambda: feed.state()["held_by"] is None)
    assert feed.head().summary[FINALIZED] == iso("11:00")
    assert_no_snapshot_claims_too_much(hop.await_each_once())


def test_late_rows_and_event_times_are_counted_once_when_they_arrive(scenario):
    feed, hop = timed(scenario, NEVER_IDLE)
    feed.emit("10:30")
    await_watermark(feed, "10:30", feed.connector)

    # At either end, 11:00 could get a commit to itself, and raise the watermark.
    feed.emit("08:50", "11:00", "06:00", "08:10")
    hop.await_drained(feed.connector)

    snapshots = history(hop.await_each_once())
    late = [counts for snapshot in snapshots if (counts := parsed(snapshot, LATE_RECORDS))]
    assert sum(counts["count"] for counts in late) == feed.state()["late_records"] == 3
    assert {hour for counts in late for hour in counts["partitions"]} == {
        iso("06:00"),
        iso("08:00"),
    }
    for snapshot in snapshots:
        timed_rows = (parsed(snapshot, EVENT_TIME) or {"count": 0})["count"]
        assert timed_rows == int(snapshot.summary["added-records"] or 0)
    assert feed.watermark() == iso("10:30")


@on_catalogs("rest")
def test_it_stays_true_while_workers_join_die_and_leave(scenario):
    feed, hop = timed(scenario, TIMED_COMMITS | NEVER_IDLE, partitions=3)
    cluster = Cluster(scenario)
    first, second = cluster.start_many(2)
    cluster.create(feed.config)
    clock = (moment("00:00") + timedelta(minutes=5 * n) for n in itertools.count())

    def emit_until_it_has_caught_up():
        """Keeps rows under way until the watermark has passed the first of them."""
        goal = iso(next(clock))

        def passed():
            now = next(clock)
            for partition in scenario.partitions:
                feed.emit(now, now, partition=partition)
            table = scenario.catalog.find(scenario.table_name)
            head = table and table.current_snapshot()
            return head and (head.summary[WATERMARK] or "") > goal

        scenario.wait_for(f"a watermark after {goal}", passed)

    for upset in (cluster.start, first.kill, second.terminate):
        emit_until_it_has_caught_up()
        upset()
    emit_until_it_has_caught_up()

    assert_no_snapshot_claims_too_much(hop.await_each_once())
