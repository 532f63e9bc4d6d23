"""A partition lets go of the watermark only while the broker confirms that it is read out."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
import requests
from watermarks import (
    NEVER_IDLE,
    SOON_IDLE,
    WATERMARK,
    Timed,
    assert_sound,
    iso,
    moment,
    options,
)

from changes import TIMED_COMMITS
from stack.kafka import Broker
from stack.tables import history


def assert_no_more_snapshots(feed):
    """Nothing marks a commit that is not made, so this watches several intervals go by."""
    before = feed.head()
    time.sleep(2)
    feed.connector.commit()
    assert feed.head() == before


def test_quiet_partitions_delay_neither_the_row_nor_the_watermark_and_add_no_snapshots(scenario):
    feed = Timed(scenario, TIMED_COMMITS | SOON_IDLE | {"tasks.max": "3"}, partitions=6)
    feed.start()

    feed.emit("09:30")

    scenario.await_each_once()
    scenario.wait_for("a watermark", feed.watermark)
    feed.await_idleness()
    scenario.wait_for("nothing to hold it", lambda: feed.state()["held_by"] is None)
    assert_no_more_snapshots(feed)
    assert feed.watermark() == iso("09:30")
    assert len(feed.table().snapshots()) <= 1 + len(scenario.partitions)

    before = feed.head()
    feed.stop()
    feed.restart()
    feed.connector.await_healthy()
    assert_no_more_snapshots(feed)
    assert feed.head() == before


def test_a_partition_that_is_read_out_holds_it_until_it_has_been_quiet_for_long_enough(scenario):
    feed = Timed(scenario, TIMED_COMMITS, partitions=2)
    feed.add("09:00", partition=1)
    feed.add("12:00")

    assert_no_more_snapshots(feed)
    assert feed.watermark() == iso("09:00")

    feed.reconfigure(SOON_IDLE)

    # With all of them idle, it is the greatest frontier.
    feed.await_watermark("12:00")


def test_a_partition_that_wakes_starts_a_new_window_and_holds_it_again(scenario):
    feed = Timed(scenario, SOON_IDLE | options(watermark_window_commits=3), partitions=2)
    feed.add("08:00", partition=1)
    feed.add("08:30")
    feed.commit_until("all to be idle", lambda: feed.state()["held_by"] is None)
    feed.await_watermark("08:30")
    feed.reconfigure(NEVER_IDLE)

    feed.feed(*feed.clicks("10:00"), partition=1)
    feed.add("12:00")
    assert feed.watermark() == iso("10:00")

    feed.add("13:00")
    assert feed.watermark() == iso("10:00")
    assert_sound(feed.table())


@pytest.mark.parametrize("outcome", ["commit", "abort"])
def test_an_open_transaction_holds_it_on_a_partition_that_was_idle(scenario, outcome):
    feed = Timed(scenario, SOON_IDLE, partitions=2)
    feed.add("08:00")
    feed.await_watermark("08:00")
    feed.add("08:00", partition=1)
    feed.await_idleness()
    plain = scenario.producer
    pending = scenario.producer = scenario.new_producer({"transactional.id": scenario.name})
    pending.begin_transaction()
    feed.emit("09:00", partition=1)
    scenario.producer = plain

    feed.add("12:00")
    feed.await_idleness()

    assert feed.watermark() == iso("08:00")
    feed.await_holder(partition=1, reason="lagging")

    pending.commit_transaction() if outcome == "commit" else pending.abort_transaction()

    feed.await_watermark("12:00")
    assert scenario.ids() == ([0, 1, 2, 3] if outcome == "commit" else [0, 1, 3])
    assert_sound(feed.table())


def test_an_idle_mark_does_not_count_while_the_broker_cannot_confirm_it(scenario):
    broker = scenario.resources.enter_context(Broker(scenario.folder / "kafka"))
    scenario.kafka = broker.await_ready()
    scenario.producer = scenario.new_producer()
    patient = {"consumer.override.session.timeout.ms": "120000"}
    feed = Timed(scenario, SOON_IDLE | patient, partitions=2)
    feed.add("08:00", partition=1)
    feed.add("08:00")
    feed.commit_until("all to be idle", lambda: feed.state()["held_by"] is None)
    feed.feed(*feed.clicks("12:00"))

    broker.suspend()
    with suppress(requests.Timeout):
        feed.connector.worker.request("POST", f"{feed.connector.path}/commit", timeout=1)

    feed.connector.await_waiting_for("Kafka")
    feed.await_holder(reason="unreachable")
    assert feed.watermark() == iso("08:00")

    broker.wake()
    feed.await_watermark("12:00")


def test_the_route_names_a_partition_that_was_idle_and_has_had_records_during_a_pause(scenario):
    feed = Timed(scenario, TIMED_COMMITS | SOON_IDLE, partitions=2)
    feed.add("08:00")
    feed.await_watermark("08:00")
    feed.commit_until("all to be idle", lambda: feed.state()["held_by"] is None)
    feed.connector.pause()

    feed.emit("09:00")

    feed.await_holder(partition=0, frontier=iso("08:00"))
    assert feed.watermark() == iso("08:00")


def test_the_wall_clock_moves_it_when_all_are_idle_if_that_is_asked_for(scenario):
    clock = options(watermark_wall_clock="true", watermark_lateness_ms=600_000)
    feed = Timed(scenario, TIMED_COMMITS | SOON_IDLE | clock)
    behind = timedelta(milliseconds=600_500)
    start = datetime.now(UTC)

    feed.emit("09:00")
    feed.start()

    scenario.await_each_once()
    scenario.wait_for("the clock to count", lambda: feed.watermark() >= iso(start - behind))
    assert feed.watermark() <= iso(datetime.now(UTC) - behind)

    # From here on it is written once an hour, and the test may meet the turn of one.
    count = len(history(feed.table()))
    time.sleep(2)
    hours = [moment(s.summary[WATERMARK]).hour for s in history(feed.table())[count - 1 :]]
    assert len(hours) == len(set(hours))
