"""Commits come early when much has been read, and late while the catalog is contended."""

import itertools
import time

from upkeep import Tended

from changes import put
from stack.catalogs import COMMIT_SNAPSHOT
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

    proxy.refuse(timed, 409, times=9)
    feed.fill(1)

    assert feed.report("conflicts") == 9
    # Each of the last three is drawn from up to 640 ms.
    assert attempts[-1] - attempts[-4] > 0.1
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
    scenario.wait_for("two more commits", lambda: interval() and len(commits()) >= seen + 2)
    assert commits()[-1] - commits()[-2] > 5 * INTERVAL_MS

    contention.lift()

    scenario.wait_for(lambda: f"the usual interval in {intervals}", lambda: interval() <= 1.1)
    assert max(intervals) <= 8.8
    feed.commit()
    feed.check()
