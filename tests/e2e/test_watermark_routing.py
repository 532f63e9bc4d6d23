"""A routed table advances with its source, whether or not it gets rows."""

import pytest
from watermarks import EVENT_TIME, FINALIZED, Timed, assert_sound, iso, millis, parsed


def test_a_table_without_rows_follows_its_source_at_each_boundary(scenario):
    feed = Timed(scenario, scenario.by_kind())
    feed.add("08:10", kind="rare")
    first = feed.head("rare")

    for time in ["08:20", "08:59:59.999"]:
        feed.add(time, kind="common")
    assert feed.head("rare") == first

    feed.add("09:00", kind="common")
    assert feed.watermark("rare") == feed.head("rare").summary[FINALIZED] == iso("09:00")
    assert feed.head("rare").summary[EVENT_TIME] is None
    assert len(feed.table("rare").snapshots()) == 2

    feed.stop()
    feed.restart()
    feed.add("11:30", kind="common")
    assert feed.watermark("rare") == iso("11:30")


def test_rows_for_other_tables_count_in_the_frontier_but_not_in_the_statistics(scenario):
    feed = Timed(scenario, scenario.by_kind(), partitions=2)

    feed.feed(*feed.clicks("10:00", kind="b"), partition=1)
    feed.feed(*feed.clicks("09:00", kind="b"))
    feed.add("12:00", kind="a")

    assert feed.watermark("a") == feed.watermark("b") == iso("09:00")
    statistics = parsed(feed.head("a"), EVENT_TIME)
    assert (statistics["count"], statistics["min"]) == (1, iso("12:00"))

    feed.add("12:30", kind="a")
    assert feed.watermark("a") == feed.watermark("b") == iso("10:00")
    assert_sound(feed.table("b"))


@pytest.mark.parametrize(("idle_ms", "expected"), [(300_000, "07:00"), (0, "11:00")])
def test_times_from_another_field_count_only_once_its_own_are_quiet(scenario, idle_ms, expected):
    by_broker = {f"iceberg.table.{scenario.namespace}.sent.event-time-field": "kafka-timestamp"}
    by_broker["iceberg.tables.default-watermark-idle-ms"] = str(idle_ms)
    feed = Timed(scenario, {**scenario.by_kind(), **by_broker})

    feed.feed(*feed.clicks("10:00", kind="sent"), timestamp=millis("07:00"))
    feed.add("09:00", kind="at")
    assert (feed.watermark("sent"), feed.watermark("at")) == (iso("07:00"), iso("09:00"))

    feed.add("11:00", kind="at")
    assert feed.watermark("sent") == iso(expected)


def test_a_table_for_each_topic_goes_by_its_own_topic_alone(scenario):
    slow = Timed(scenario.sibling())
    config = {
        "topics": f"{scenario.topic},{slow.scenario.topic}",
        "iceberg.tables": None,
        "iceberg.tables.name-pattern": f"{scenario.namespace}.{{topic}}",
    }
    feed = Timed(scenario, config)
    slow.emit("07:00")
    feed.start()
    scenario.wait_for("a commit", lambda: feed.connector.commit().get((slow.scenario.topic, 0)))

    feed.add("12:00")
    feed.add("14:00")

    assert feed.watermark(scenario.topic) == iso("14:00")
    assert feed.watermark(slow.scenario.topic) == iso("07:00")


def test_a_table_for_several_topics_goes_by_all_of_them(scenario):
    slow = Timed(scenario.sibling())
    feed = Timed(scenario, {"topics": f"{scenario.topic},{slow.scenario.topic}"})

    feed.add("12:00")
    assert feed.watermark() is None
    feed.await_holder(topic=slow.scenario.topic, partition=0, frontier=None)

    slow.emit("07:00")
    feed.await_watermark("07:00")
