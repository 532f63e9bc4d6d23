"""Debezium's source time is the event time, and nothing is final during its initial snapshot."""

import pytest
from watermarks import EVENT_TIME, LATE_RECORDS, SOON_IDLE, Timed, change, iso, parsed

from changes import DEBEZIUM, ID_COLUMNS, PARTITION_BY, TRANSFORM

UNPARTITIONED = {PARTITION_BY: None}
MIRROR = UNPARTITIONED | DEBEZIUM | {ID_COLUMNS: "id"}
FORMS = {
    "mirror": MIRROR,
    "log": UNPARTITIONED,
    "transformed-mirror": UNPARTITIONED | TRANSFORM | {ID_COLUMNS: "id"},
    "transformed-log": UNPARTITIONED | TRANSFORM | {"iceberg.tables.cdc-field": None},
}


@pytest.mark.parametrize("form", FORMS)
def test_it_waits_for_the_snapshot_and_then_follows_the_changes(scenario, form):
    feed = Timed(scenario, FORMS[form])
    flags = ["first", "true", "last_in_data_collection", "first_in_data_collection", None]

    for number, flag in enumerate(flags):
        feed.apply(change("r", number, "08:00", flag))
        assert feed.watermark() is None, flag
    feed.await_holder(partition=0, reason="snapshot")
    assert feed.state()["event_time_field"] == "source.ts_ms"

    for event, watermark in [
        (change("r", 9, "08:00", "last"), "08:00"),
        (change("u", 1, "09:00", "false"), "09:00"),
        (change("d", 2, "10:00", "false"), "10:00"),
        (change("r", 3, "11:00", "incremental"), "11:00"),
        # A second initial snapshot holds it where it is.
        (change("r", 1, "12:00", "first"), "11:00"),
        (change("c", 7, "13:00", "false"), "13:00"),
    ]:
        feed.apply(event)
        assert feed.watermark() == iso(watermark)
        statistics = parsed(feed.head(), EVENT_TIME)
        assert (statistics["field"], statistics["count"]) == ("source.ts_ms", 1)

    feed.apply(change("u", 1, "12:30", "false"))
    assert parsed(feed.head(), LATE_RECORDS) == {
        "v": 1,
        "count": 1,
        "partitions": [],
        "dead-letters": 0,
    }


def test_a_pause_in_the_snapshot_is_not_idleness_until_its_end_has_been_seen(scenario):
    feed = Timed(scenario, MIRROR | SOON_IDLE, partitions=3)
    feed.send(change("r", 1, "08:00", "first"), partition=0)
    feed.apply(change("r", 2, "08:00", "true"), partition=1)
    feed.await_idleness()
    assert feed.watermark() is None

    feed.stop()
    feed.restart()
    # A change from before the snapshot does not show that it has ended.
    feed.apply(change("c", 3, "07:00", "false"), partition=2)
    feed.await_idleness()
    assert feed.watermark() is None
    feed.await_holder(reason="snapshot")

    feed.apply(change("r", 4, "08:00", "last"), partition=1)
    feed.await_watermark("08:00")

    feed.apply(change("u", 2, "10:00", "false"), partition=1)
    feed.await_watermark("10:00")


def test_a_partition_in_the_snapshot_holds_it_while_others_stream(scenario):
    feed = Timed(scenario, MIRROR, partitions=2)

    feed.send(change("r", 1, "08:00", "true"), partition=0)
    feed.apply(change("r", 2, "08:00", "last"), change("u", 2, "10:00", "false"), partition=1)

    assert feed.watermark() is None
    feed.await_holder(partition=0, reason="snapshot")
