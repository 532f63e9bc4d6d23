"""Commits keep to their interval, but come early after much reading and late under contention."""

import itertools
import time

from upkeep import Tended

from changes import put
from schemas import encode, record
from stack.catalogs import COMMIT_SNAPSHOT
from stack.producer import framed
from stack.tables import history

INTERVAL_MS = 200
TIMED = {"iceberg.control.commit.interval-ms": str(INTERVAL_MS)}


def test_enough_bytes_bring_a_commit_before_its_time(scenario):
    feed = Tended(scenario, {"iceberg.control.commit.max-bytes": "10000"})
    feed.start()

    for turn in range(2):
        feed.send(put(2 * turn, 0, "x" * 6000))
        scenario.await_end(feed.connector)
        assert len(scenario.ids()) == 2 * turn
        feed.send(put(2 * turn + 1, 0, "x" * 6000))
        scenario.await_table(2 * turn + 2)

    assert len(feed.snapshot_ids()) == 2


def test_conflicts_are_counted_and_retried_after_growing_pauses(scenario):
    proxy, attempts = scenario.proxy_catalog(), []
    feed = Tended(scenario)
    feed.fill(1)

    def timed(request):
        attempts.extend([time.monotonic()] * COMMIT_SNAPSHOT(request))
        return COMMIT_SNAPSHOT(request)

    paused = 0
    for _ in range(2):
        proxy.refuse(timed, 409, times=9)
        feed.fill(1)
        paused += attempts[-1] - attempts[-4]

    assert feed.report("conflicts") == 18
    # Each of a commit's last three is drawn from up to 320 or 640 ms. Three alone can all be short.
    assert paused > 0.2
    feed.check()


def test_the_interval_stretches_under_contention_and_recovers(scenario):
    proxy, turns = scenario.proxy_catalog(), itertools.count(1)
    feed = Tended(scenario, TIMED)
    feed.fill(1)
    intervals = []

    def interval():
        feed.note(changes := feed.fresh(1))
        feed.send(*changes)
        intervals.append(feed.report("commit_interval_ms") / INTERVAL_MS)
        return intervals[-1]

    def commits():
        return [snapshot.timestamp_ms for snapshot in history(scenario.table())]

    assert interval() <= 1.1
    # Each commit loses twice before it lands.
    contention = proxy.refuse(lambda request: COMMIT_SNAPSHOT(request) and next(turns) % 3 > 0, 409)
    scenario.wait_for(lambda: f"the longest interval in {intervals}", lambda: interval() > 7)
    seen = len(commits())
    scenario.wait_for("four more commits", lambda: interval() and len(commits()) >= seen + 4)
    # One slow commit shortens the gap after it, so three gaps are taken together.
    first, *_, last = commits()[-4:]
    assert last - first > 3 * 5 * INTERVAL_MS

    contention.lift()

    scenario.wait_for(lambda: f"the usual interval in {intervals}", lambda: interval() <= 1.1)
    assert max(intervals) <= 8.8
    feed.commit()
    feed.check()


def test_a_backlog_is_committed_while_it_is_read(scenario):
    scenario.create_topic()
    (schema_id,) = scenario.register(record("Event", id="long"))
    # A fetch takes 4,096 records at most, and each is made to outlast the interval.
    payloads = (framed(schema_id, encode("long", n)) for n in scenario.expect(8 * 4096))
    scenario.producer.send_raw(scenario.topic, payloads)

    scenario.start(TIMED, env={"FAILPOINTS": "writer.write=8*sleep(500)->off"})

    added = [int(s.summary["added-records"] or 0) for s in history(scenario.await_each_once())]
    assert sum(count > 0 for count in added) >= 3, added


def test_a_lone_record_is_committed_within_two_intervals_while_other_partitions_are_quiet(scenario):
    interval_ms = 4000
    scenario.create_topic(6)
    config = {"iceberg.control.commit.interval-ms": str(interval_ms), "tasks.max": "3"}
    connector = scenario.start(config)
    scenario.await_end(connector)

    scenario.produce(1)
    sent_ms = time.time() * 1000

    snapshots = history(scenario.await_each_once())
    (with_row,) = [s for s in snapshots if int(s.summary["added-records"] or 0)]
    assert with_row.timestamp_ms - sent_ms < 2 * interval_ms
