"""The watermark of a table that several workers or connectors feed."""

import pytest
from watermarks import NEVER_IDLE, SOON_IDLE, Timed, assert_sound, iso, options

from changes import TIMED_COMMITS
from scenario import on_catalogs, on_shared_catalogs
from stack.catalogs import COMMIT_SNAPSHOT

# The group does not give away the partition of a worker that has gone silent.
PATIENT = {"consumer.override.session.timeout.ms": "120000"}


def share(feed, overrides=None):
    """Starts a second worker, and commits 08:00 on both partitions.

    Returns that worker's connector, the first worker's partition and the second's.
    """
    scenario = feed.scenario
    feed.start()
    scenario.await_members(1)
    other = scenario.start(feed.config | (overrides or {}), data_dir="other")
    scenario.await_members(2)
    for partition in scenario.partitions:
        feed.emit("08:00", partition=partition)
    scenario.await_each_once()
    ((_, own),) = feed.connector.commit()
    feed.await_watermark("08:00")
    return other, own, 1 - own


def second_connector(feed, config=None):
    """Another topic and connector, for the same table and on the same worker."""
    sibling = feed.scenario.sibling()
    sibling.table_name = feed.scenario.table_name
    sibling.expect(1000)
    other = Timed(sibling, config)
    other.start_beside(feed)
    return other


@on_shared_catalogs
def test_each_worker_counts_the_others_frontier_and_inherits_it(scenario):
    feed = Timed(scenario, TIMED_COMMITS, partitions=2)
    other, own, theirs = share(feed)

    def commit(time, partition):
        feed.emit(time, partition=partition)
        scenario.await_each_once()
        return feed.watermark()

    assert commit("12:00", own) == iso("08:00")
    feed.await_holder(partition=theirs, frontier=iso("08:00"), reason="elsewhere")
    assert commit("10:00", theirs) == iso("10:00")

    assert other.worker.terminate() == 0
    scenario.await_members(1)

    assert commit("13:00", own) == iso("10:00")
    assert commit("14:00", theirs) == iso("13:00")
    assert_sound(feed.table())


@on_catalogs("rest")
@pytest.mark.parametrize("halt", ["paused", "frozen"])
def test_unread_records_of_a_halted_worker_hold_it_though_their_partition_was_idle(scenario, halt):
    proxy = scenario.proxy_catalog()
    feed = Timed(scenario, TIMED_COMMITS | SOON_IDLE | PATIENT, partitions=2)
    other, own, theirs = share(feed)
    feed.commit_until("all to be idle", lambda: feed.state()["held_by"] is None)
    other.pause() if halt == "paused" else other.worker.suspend()
    feed.emit("09:00", partition=theirs)

    # The worker cannot tell whether its report of 12:00 has arrived.
    unanswered = proxy.apply_then_fail(COMMIT_SNAPSHOT, 503)
    feed.emit("12:00", partition=own)
    scenario.await_each_once(ids=[0, 1, 3])
    feed.await_idleness()

    assert unanswered.upstream_statuses == [200]
    assert feed.watermark() == iso("08:00")
    feed.await_holder(partition=theirs, frontier=iso("08:00"), reason="elsewhere")

    other.resume() if halt == "paused" else other.worker.wake()

    feed.await_watermark("12:00")
    assert_sound(scenario.await_each_once())


@on_catalogs("sqlite")
def test_a_partition_that_nobody_reads_never_falls_idle(scenario):
    feed = Timed(scenario, TIMED_COMMITS | SOON_IDLE | PATIENT, partitions=2)
    other, own, theirs = share(feed, NEVER_IDLE)
    other.worker.kill()

    feed.emit("12:00", partition=own)
    scenario.await_each_once()
    feed.await_idleness()

    assert feed.watermark() == iso("08:00")
    feed.await_holder(partition=theirs, reason="elsewhere")


def test_a_new_partition_holds_it_before_the_group_has_assigned_it(scenario):
    feed = Timed(scenario, {"consumer.override.metadata.max.age.ms": "600000"})
    feed.add("08:00")
    scenario.kafka.grow_topic(scenario.topic, 2)
    feed.emit("09:00", partition=1)

    feed.add("12:00")

    assert feed.watermark() <= iso("09:00")
    feed.await_holder(partition=1)


def test_it_is_the_least_over_connectors_until_one_is_ignored(scenario):
    feed = Timed(scenario)
    feed.add("08:00")
    other = second_connector(feed)
    other.add("09:00")
    assert feed.watermark() == iso("08:00")

    feed.add("12:00")
    assert feed.watermark() == iso("09:00")
    held = {"connector": other.scenario.name, "topic": other.scenario.topic, "partition": 0}
    feed.await_holder(**held, frontier=iso("09:00"), reason="elsewhere")

    other.add("10:00")
    assert feed.watermark() == iso("10:00")

    other.connector.delete()
    feed.add("13:00")
    assert feed.watermark() == iso("10:00")

    feed.reconfigure(options(watermark_ignored_connectors=f"unknown,{other.scenario.name}"))
    feed.await_watermark("13:00")
    assert_sound(feed.table())


def test_an_idle_connector_holds_it_again_once_its_topic_has_unread_records(scenario):
    feed = Timed(scenario)
    feed.add("08:00")
    other = second_connector(feed, SOON_IDLE)
    other.add("08:00")
    other.await_idleness()

    # One commit learns of the other connector's topic, and the next asks the broker about it.
    feed.add("09:00")
    feed.connector.commit()
    assert feed.watermark() == iso("09:00")

    other.connector.pause()
    other.emit("10:00")
    feed.add("12:00")
    assert feed.watermark() == iso("09:00")

    other.connector.resume()
    other.await_watermark("12:00")
    assert_sound(feed.table())


def test_a_connector_that_keeps_no_frontiers_holds_it(scenario):
    feed = Timed(scenario)
    feed.add("08:00")
    other = second_connector(feed, options(watermark_policy="none"))
    other.add("11:00")

    feed.add("12:00")

    assert feed.watermark() == iso("08:00")
    feed.await_holder(connector=other.scenario.name, topic=None, partition=None, frontier=None)

    feed.reconfigure(options(watermark_ignored_connectors=other.scenario.name))
    feed.await_watermark("12:00")
