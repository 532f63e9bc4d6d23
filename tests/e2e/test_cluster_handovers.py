"""Tables stay right while three workers join, leave, are killed, frozen and restarted."""

import itertools
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

from cluster import Cluster, on_both_protocols, speaking
from offsets import await_floor_at_end
from upkeep import BY_ROUTE, QUIET, SCHEDULED, Tended, keeping, maintenance
from watermarks import LATE_RECORDS, NEVER_IDLE, SOON_IDLE, WATERMARK, Timed, iso, moment

from changes import TIMED_COMMITS, UPSERT, put, tombstone
from scenario import on_catalogs
from stack.tables import added_files, history, rows_in

pytestmark = on_catalogs("rest")


def upheavals(cluster, *, with_restarts=False):
    """Takes a cluster of one worker through every kind of handover, and yields after each."""
    (leaver,) = cluster.workers
    cluster.await_tasks(1)
    victim, sleeper = cluster.start("victim"), cluster.start()
    yield cluster.await_tasks(3)

    sleeper.suspend()
    yield cluster.await_tasks(2)
    sleeper.wake()
    yield cluster.await_tasks(3)

    victim.kill()
    yield cluster.await_tasks(2)
    if with_restarts:
        cluster.start("victim")
        yield cluster.await_tasks(3)

    assert leaver.terminate() == 0
    yield cluster.await_tasks(len(cluster.workers))
    if with_restarts:
        cluster.start()
        yield cluster.await_tasks(3)


@contextmanager
def repeating(send):
    done = threading.Event()

    def repeat():
        while not done.wait(0.05):
            send()

    with ThreadPoolExecutor(1) as background:
        sending = background.submit(repeat)
        try:
            yield
        finally:
            done.set()
        sending.result()


def await_progress(scenario):
    """Waits until all that the topic holds now is committed, on every partition."""
    ends = scenario.kafka.end_offsets(scenario.topic)

    def reached():
        floor = scenario.floor()
        return all(floor.get(partition, 0) >= end for partition, end in ends.items())

    scenario.wait_for(lambda: f"a floor of {ends}, not {scenario.floor()}", reached)


@on_both_protocols
def test_each_record_is_stored_once(scenario, protocol):
    scenario.create_topic(6)
    cluster = Cluster(scenario)
    cluster.start()
    cluster.create(speaking(scenario, protocol))

    with scenario.streaming():
        for _ in upheavals(cluster, with_restarts=True):
            await_progress(scenario)

    scenario.prove_recovery()
    assert scenario.kafka.group_protocol(scenario.group) == protocol


def test_a_keyed_table_under_upkeep_has_the_last_change_of_each_key(scenario):
    upkeep = QUIET | SCHEDULED | keeping(10) | maintenance(interval_ms=1000)
    feed = Tended(scenario, UPSERT | TIMED_COMMITS | upkeep, partitions=3)
    cluster = Cluster(scenario)
    cluster.start()
    cluster.create(feed.config)
    dice = random.Random(os.environ.get("FRAZIL_SEED", "1"))
    versions, rewrites = itertools.count(), set()

    def change_some():
        for partition in scenario.partitions:
            # Enough keys that a lost or stale change is seldom hidden by a later one.
            keys = dice.sample(range(partition, 3000, 3), 3)
            changes = [tombstone(keys[0]), *(put(key, next(versions)) for key in keys[1:])]
            feed.note(changes)
            feed.send(*changes, partition=partition)

    def rewritten():
        table = scenario.catalog.find(scenario.table_name)
        snapshots = table.snapshots() if table else []
        rewrites.update(s.snapshot_id for s in snapshots if s.summary["frazil.upkeep"])
        return len(rewrites)

    with repeating(change_some):
        for _ in upheavals(cluster):
            await_progress(scenario)
            rewritten()
        before = rewritten()
        scenario.wait_for("upkeep after the handovers", lambda: rewritten() > before)

    await_floor_at_end(scenario)
    (survivor,) = cluster.workers
    assert survivor.terminate() == 0
    feed.check()


def test_the_watermark_rises_and_never_passes_an_unread_row(scenario):
    feed = Timed(scenario, TIMED_COMMITS | SOON_IDLE | BY_ROUTE, partitions=3)
    cluster = Cluster(scenario)
    cluster.start()
    cluster.create(feed.config)
    ticks, times = itertools.count(), [moment("00:00")]

    def emit_the_next():
        """Times only rise. Partitions take turns, and each falls idle between its turns."""
        tick = next(ticks)
        times.append(times[0] + timedelta(seconds=20 * tick))
        feed.emit(times[-1], partition=tick // 10 % 3)

    def watermark():
        table = scenario.catalog.find(scenario.table_name)
        return table.properties.get(WATERMARK, "") if table else ""

    with repeating(emit_the_next):
        for _ in upheavals(cluster):
            now = iso(times[-1])
            scenario.wait_for(f"a watermark of {now}", lambda now=now: watermark() >= now)

    table = scenario.await_each_once()
    before = ""
    for snapshot in history(table):
        rows = [row for file in added_files(table, snapshot) for row in rows_in(file, "id", "at")]
        assert [row for row in rows if iso(row["at"]) < before] == []
        assert snapshot.summary[LATE_RECORDS] is None
        assert (snapshot.summary[WATERMARK] or "") >= before
        before = snapshot.summary[WATERMARK] or ""


def test_a_worker_that_has_no_rows_for_a_named_table_does_not_hold_its_watermark(scenario):
    feed = Timed(scenario, TIMED_COMMITS | NEVER_IDLE | scenario.by_kind(), partitions=2)
    cluster = Cluster(scenario)
    cluster.start_many(2)
    cluster.create(feed.config)
    cluster.await_tasks(2)

    def watermarks():
        tables = [scenario.catalog.find(f"{scenario.namespace}.{kind}") for kind in "ab"]
        return [table and table.properties.get(WATERMARK) for table in tables]

    def emit_on_both():
        for partition, kind in enumerate("ab"):
            feed.emit("10:00", partition=partition, kind=kind)

    with repeating(emit_on_both):
        scenario.wait_for("both watermarks", lambda: watermarks() == [iso("10:00")] * 2)
