"""The watermark outlasts restarts, compaction and expiry. Only a rollback lowers it."""

import pytest
from upkeep import BY_ROUTE, QUIET, keeping, run_on
from watermarks import (
    EVENT_TIME,
    FINALIZED,
    LATE_RECORDS,
    Timed,
    assert_sound,
    iso,
    options,
    parsed,
)

from scenario import on_both_catalogs
from stack.tables import history


def roll_back(feed, snapshot):
    feed.table().manage_snapshots().rollback_to_snapshot(snapshot.snapshot_id).commit()


@on_both_catalogs
def test_the_window_goes_on_after_a_kill_and_counts_committed_rows_only(scenario):
    feed = Timed(scenario, options(watermark_window_commits=3))
    for time in ["09:00", "10:00", "11:00"]:
        feed.add(time)
    feed.feed(*feed.clicks("12:00"))

    feed.connector.worker.kill()
    feed.restart()
    feed.commit()

    table = scenario.await_each_once()
    assert feed.watermark() == iso("10:00")
    counts = [parsed(s, EVENT_TIME)["count"] for s in history(table) if s.summary[EVENT_TIME]]
    assert counts == [1, 1, 1, 1]
    assert_sound(table)


def test_a_more_careful_config_does_not_take_it_back(scenario):
    feed = Timed(scenario)
    feed.add("12:00")

    feed.reconfigure(options(watermark_lateness_ms=7_200_000))

    feed.add("13:00")
    assert feed.watermark() == iso("12:00")
    feed.add("15:00")
    assert feed.watermark() == iso("13:00")


def test_upkeep_repeats_it_in_its_own_snapshots(scenario):
    feed = Timed(scenario, {**BY_ROUTE, **QUIET, **keeping(1)}, partitions=2)
    feed.add("11:00", partition=1)
    for time in ["09:10", "09:20", "09:30", "09:05"]:
        feed.add(time)

    run_on(feed.connector, scenario.table_name)

    (rewrite,) = feed.table().snapshots()
    assert rewrite.summary["frazil.upkeep"]
    assert feed.watermark() == iso("09:30")
    assert rewrite.summary[FINALIZED] == iso("09:00")
    assert (rewrite.summary[EVENT_TIME], rewrite.summary[LATE_RECORDS]) == (None, None)

    feed.stop()
    feed.restart()
    feed.add("12:00")
    assert feed.watermark() == iso("11:00")


@on_both_catalogs
def test_it_survives_another_engines_compaction_and_expiry(scenario):
    feed = Timed(scenario, partitions=2)
    feed.add(*250 * ["11:00"], partition=1)
    feed.add(*250 * ["10:00"])
    feed.stop()
    table = feed.table()
    table.overwrite(table.scan().to_arrow())
    older = [snapshot.snapshot_id for snapshot in history(table)[:-1]]
    table.maintenance.expire_snapshots().by_ids(older).commit()
    assert len(feed.table().snapshots()) == 1

    feed.restart()
    feed.add(*10 * ["08:00"])

    assert feed.watermark() == iso("10:00")
    assert parsed(feed.head(), LATE_RECORDS)["count"] == 10
    assert len(scenario.ids()) == 510

    # The other partition's frontier has survived too.
    feed.add("12:00")
    assert feed.watermark() == iso("11:00")


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_a_rollback_lowers_it_so_that_the_replayed_rows_are_not_late(scenario, running):
    feed = Timed(scenario)
    feed.add("08:00")
    good = feed.head()
    feed.add("09:00")
    feed.add("12:00")
    if not running:
        feed.stop()

    roll_back(feed, good)
    if not running:
        feed.restart()
    feed.emit("13:00")

    feed.commit_until("the replay", lambda: scenario.ids() == [0, 1, 2, 3])
    assert_sound(feed.table())
    assert feed.watermark() >= iso("09:00")


def test_a_rollback_to_before_the_first_watermark_leaves_the_least_time(scenario):
    feed = Timed(scenario, partitions=2)
    feed.add("08:00")
    good = feed.head()
    feed.add("09:00", partition=1)
    assert feed.watermark() == iso("08:00")
    feed.stop()
    roll_back(feed, good)
    # An empty partition keeps the replay from bringing a watermark back.
    scenario.kafka.grow_topic(scenario.topic, 3)

    feed.restart()

    feed.commit_until("the replay", lambda: scenario.ids() == [0, 1])
    assert feed.watermark() == feed.head().summary[FINALIZED] == "0001-01-01T00:00:00.000Z"
