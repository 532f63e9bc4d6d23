"""An operator reads, alters and resets a connector's offsets, and every table follows."""

import threading
from contextlib import suppress

import pytest
import requests
from offsets import (
    EXISTING_ROWS,
    ORDER_FAILPOINTS,
    alter,
    audited_ids,
    await_floor_at_end,
    changes,
    checkpoint,
    ingest,
    positions,
    read_on,
    replaced_ids,
    reset,
    stop,
    two_tables,
)
from watermarks import LATE_RECORDS, Timed, iso

from changes import UPSERT, Feed, put, tombstone, versioned
from scenario import on_both_catalogs, on_catalogs
from schemas import EVENT_COLUMNS
from stack.tables import history


def upto(count):
    return list(range(count))


def recreate_topic(scenario, partitions=1):
    scenario.kafka.delete_topic(scenario.topic)
    scenario.create_topic(partitions)
    scenario.producer = scenario.new_producer()


def test_the_offsets_are_the_tables_even_if_the_group_says_otherwise(scenario):
    connector = ingest(scenario, 20, partitions=2)
    assert positions(connector) == {0: 10, 1: 10}

    scenario.kafka.set_group_offsets(scenario.group, scenario.topic, {0: 3})

    assert positions(connector) == {0: 10, 1: 10}
    read_on(scenario, connector)
    assert positions(connector) == {0: 11, 1: 11}
    scenario.await_each_once()


def test_a_refused_request_changes_nothing(scenario):
    connector = ingest(scenario, 20, partitions=2)
    scenario.produce(10)
    scenario.kafka.delete_records(scenario.topic, 0, before=5)
    scenario.kafka.create_topic(f"{scenario.name}-unread")
    before = scenario.table().metadata_location

    for offsets in [{0: 16}, {0: 4}, {0: -1}, {2: 0}, {0: 12, 1: 16}, {}]:
        alter(scenario, connector, offsets, "keep", expect=400)
    alter(scenario, connector, {0: 0}, "keep", expect=400, topic=f"{scenario.name}-unread")
    alter(scenario, connector, {0: 9}, "drop", expect=400)
    for offsets in [{0: 9}, {0: 12, 1: 9}, {1: None}]:
        assert "existing_rows" in alter(scenario, connector, offsets, expect=400)
    assert "existing_rows" in reset(connector, expect=400)

    assert scenario.table().metadata_location == before
    assert positions(connector) == scenario.floor() == {0: 10, 1: 10}
    for start in (connector.resume, connector.pause):
        start()
        assert "STOPPED" in alter(scenario, connector, {0: 15}, expect=400)
        assert "STOPPED" in reset(connector, "keep", expect=400)
    read_on(scenario, connector)
    scenario.await_each_once()
    assert checkpoint(scenario)["epoch"] == 0


@on_both_catalogs
def test_a_skip_is_recorded_in_every_table_and_outlasts_a_restart_and_the_group(scenario):
    names, config = two_tables(scenario)
    connector = ingest(scenario, 20, config, partitions=2)
    scenario.produce(20)

    alter(scenario, connector, {0: 15})

    for name in names:
        assert checkpoint(scenario, name)["epoch"] == 1
        assert changes(scenario, name) == [(1, 0, 10, 15)]
    connector.worker.kill()
    scenario.kafka.set_group_offsets(scenario.group, scenario.topic, {0: 0, 1: 0})
    connector = scenario.restart()
    assert connector.await_state("STOPPED")["tasks"] == []
    assert positions(connector) == {0: 15, 1: 10}
    read_on(scenario, connector)
    for name in names:
        scenario.await_each_once(name, ids=scenario.expected_ids - {20, 22, 24, 26, 28})


def test_a_connector_that_is_created_stopped_starts_where_it_is_told(scenario):
    scenario.create_topic(2)
    scenario.produce(10)
    worker = scenario.start_worker()
    body = {"name": scenario.name, "config": scenario.config(), "initial_state": "STOPPED"}
    worker.call("POST", "/connectors", body, expect=201)
    connector = worker.connector(scenario.name)
    assert positions(connector) == {}

    alter(scenario, connector, {0: 3})

    assert positions(connector) == {0: 3}
    read_on(scenario, connector)
    scenario.await_each_once(ids=scenario.expected_ids - {0, 2, 4})


@pytest.mark.parametrize("by_config", [False, True], ids=["query", "config"])
def test_keep_writes_the_rows_again_beside_the_old_ones(scenario, by_config):
    config, query = ({EXISTING_ROWS: "keep"}, None) if by_config else ({}, "keep")
    connector = ingest(scenario, 10, config, partitions=2)

    alter(scenario, connector, {0: 3, 1: None}, query)

    assert positions(connector) == {0: 3}
    read_on(scenario, connector)
    assert audited_ids(scenario) == sorted([*upto(12), 6, 8, 1, 3, 5, 7, 9])
    assert positions(connector) == {0: 6, 1: 6}

    reset(stop(connector), query)

    assert positions(connector) == {}
    read_on(scenario, connector)
    assert audited_ids(scenario) == sorted([*upto(12), 6, 8, 1, 3, 5, 7, 9, *upto(14)])
    assert checkpoint(scenario)["epoch"] == 2
    assert replaced_ids(scenario.table()) == []


@on_both_catalogs
def test_replace_empties_each_table_in_the_snapshot_that_takes_the_offsets(scenario):
    names, config = two_tables(scenario)
    connector = ingest(scenario, 20, config, partitions=2)
    before = {name: len(history(scenario.catalog.load(name))) for name in names}

    alter(scenario, connector, {0: 0, 1: 0}, "replace")

    for name in names:
        assert len(history(scenario.catalog.load(name))) == before[name] + 1
        assert audited_ids(scenario, name) == []
        assert changes(scenario, name) == [(1, 0, 10, 0), (1, 1, 10, 0)]
    read_on(scenario, connector)
    connector.reconfigure(scenario.config({**config, EXISTING_ROWS: "replace"}))
    reset(stop(connector))
    read_on(scenario, connector)
    for name in names:
        assert audited_ids(scenario, name) == upto(24)
        assert replaced_ids(scenario.catalog.load(name)) == [upto(20), upto(22)]


def test_replace_is_refused_unless_all_that_kafka_has_is_read_again(scenario):
    connector = ingest(scenario, 20, partitions=2)
    scenario.kafka.delete_records(scenario.topic, 0, before=4)

    for offsets in [{0: 4}, {1: None}, {0: 5, 1: 0}]:
        assert "replace" in alter(scenario, connector, offsets, "replace", expect=400)
    assert scenario.ids() == upto(20)

    alter(scenario, connector, {0: 4, 1: None}, "replace")
    read_on(scenario, connector)
    assert audited_ids(scenario) == sorted(scenario.expected_ids - {0, 2, 4, 6})


def test_replace_may_go_back_to_where_the_table_began(scenario):
    scenario.create_topic()
    scenario.produce(20)
    scenario.kafka.set_group_offsets(scenario.group, scenario.topic, {0: 8})
    connector = scenario.start()
    await_floor_at_end(scenario)

    alter(scenario, stop(connector), {0: 9}, "replace", expect=400)
    alter(scenario, connector, {0: 8}, "replace")

    read_on(scenario, connector)
    assert audited_ids(scenario) == upto(21)[8:]


def test_replace_is_refused_for_all_tables_if_another_connector_feeds_one(scenario):
    names, config = two_tables(scenario)
    connector = ingest(scenario, 10, config)
    other = scenario.sibling()
    other.create_topic()
    other.expect(10)
    other.produce(5)
    connector.worker.create(other.name, other.config({"iceberg.tables": names[1]}))
    await_floor_at_end(other)

    assert other.name in reset(connector, "replace", expect=400)

    assert [scenario.ids(name) for name in names] == [upto(10), upto(15)]
    assert positions(connector) == {0: 10}


@pytest.mark.parametrize("existing_rows", ["keep", "replace"])
def test_routed_tables_follow_a_rewind_however_far_they_lag(scenario, existing_rows):
    quiet, busy, late = (f"{scenario.namespace}.{kind}" for kind in ("quiet", "busy", "late"))
    scenario.create_topic()
    connector = scenario.start(scenario.by_kind())
    for kinds in (["quiet"], ["busy"] * 5):
        scenario.produce_orders(*kinds)
        await_floor_at_end(scenario)
    assert positions(stop(connector)) == {0: 6}
    assert "existing_rows" in alter(scenario, connector, {0: 4}, expect=400)

    alter(scenario, connector, {0: 4 if existing_rows == "keep" else 0}, existing_rows)

    scenario.produce_orders("late", "quiet")
    connector.resume()
    await_floor_at_end(scenario)
    repeated = [4, 5] if existing_rows == "keep" else []
    assert audited_ids(scenario, busy) == sorted([1, 2, 3, 4, 5, *repeated])
    assert (audited_ids(scenario, quiet), audited_ids(scenario, late)) == ([0, 7], [6])
    assert [checkpoint(scenario, name)["epoch"] for name in (quiet, busy, late)] == [1, 1, 1]


@on_catalogs("rest")
def test_a_routed_table_that_missed_a_change_is_reached_by_the_next(scenario):
    scenario.create_topic()
    connector = scenario.start(scenario.by_kind())
    for kind in ("quiet", "busy"):
        scenario.produce_orders(kind)
        await_floor_at_end(scenario)
    assert connector.worker.terminate() == 0
    newcomer = stop(scenario.start(scenario.by_kind(), data_dir="other"))
    scenario.produce_orders("busy", "quiet")
    alter(scenario, newcomer, {0: 3})
    newcomer.worker.call("PUT", f"{newcomer.path}/resume", expect=202)
    assert "alter the offsets again" in newcomer.await_failure()

    alter(scenario, stop(newcomer), {0: 3})

    newcomer.resume()
    await_floor_at_end(scenario)
    assert audited_ids(scenario, f"{scenario.namespace}.quiet") == [0, 3]
    assert audited_ids(scenario, f"{scenario.namespace}.busy") == [1]


@on_catalogs("rest")
def test_a_worker_that_missed_a_change_learns_of_it_from_a_routed_table(scenario):
    scenario.create_topic()
    scenario.produce_orders("a", "b")
    connector = scenario.start(scenario.by_kind())
    await_floor_at_end(scenario)
    stop(connector)
    scenario.produce_orders("a", "b")
    alter(scenario, connector, {0: 3})
    assert connector.worker.terminate() == 0
    scenario.produce_orders("a", "b")

    # It has neither the known tables nor a floor to tell it of the epoch.
    own_group = {"consumer.override.group.id": f"{scenario.group}-new"}
    newcomer = scenario.start(scenario.by_kind() | own_group, data_dir="other")

    for kind, ids in {"a": [0, 4], "b": [1, 3, 5]}.items():
        scenario.await_each_once(f"{scenario.namespace}.{kind}", ids=ids)
    newcomer.await_healthy()


@pytest.mark.parametrize("existing_rows", ["keep", "replace"])
def test_a_rewind_repeats_no_dead_letter(scenario, existing_rows):
    connector = ingest(scenario, 2, scenario.tolerant())
    scenario.producer.send_raw(scenario.topic, [b"first"])
    read_on(scenario, connector)

    reset(stop(connector), existing_rows)

    scenario.producer.send_raw(scenario.topic, [b"second"])
    read_on(scenario, connector)
    assert [letter["value"] for letter in scenario.await_letters(2)] == [b"first", b"second"]
    assert checkpoint(scenario, scenario.dead_letter_table)["epoch"] == 1


def test_a_recreated_topic_gets_its_own_dead_letters_at_the_same_offsets(scenario):
    connector = ingest(scenario, 2, scenario.tolerant())
    scenario.producer.send_raw(scenario.topic, [b"old"])
    read_on(scenario, connector)
    stop(connector)
    recreate_topic(scenario)
    scenario.produce(2)
    scenario.producer.send_raw(scenario.topic, [b"new"])

    reset(connector)

    read_on(scenario, connector)
    letters = scenario.await_letters(1)
    assert {(row["offset"], row["value"]) for row in letters} == {(2, b"old"), (2, b"new")}


@pytest.mark.parametrize("config", [UPSERT, versioned()], ids=["by-offset", "by-version"])
def test_a_keyed_table_is_rewound_without_being_asked_and_can_be_replaced(scenario, config):
    feed = Feed(scenario, config)
    feed.apply(put(1, 1), put(2, 1), put(3, 1), put(1, 2))

    reset(stop(feed.connector))
    feed.connector.resume()
    feed.apply(put(4, 1), tombstone(3))
    assert feed.rows() == [(1, 2), (2, 1), (4, 1)]

    scenario.kafka.delete_records(scenario.topic, 0, before=2)
    reset(stop(feed.connector), "replace")
    assert feed.rows() == []
    feed.connector.resume()
    feed.apply(put(4, 2))
    assert feed.rows() == [(1, 2), (4, 2)]


@pytest.mark.parametrize("refill", [3, 40], ids=["shorter", "longer"])
def test_a_reset_mends_a_recreated_topic_with_fewer_partitions(scenario, refill):
    connector = ingest(scenario, 20, partitions=2)
    recreate_topic(scenario)
    scenario.produce(refill)
    connector.worker.call("PUT", f"{connector.path}/resume", expect=202)
    assert "recreated" in connector.await_failure()

    reset(stop(connector))

    read_on(scenario, connector)
    assert audited_ids(scenario) == upto(20 + refill + 1)
    scenario.kafka.grow_topic(scenario.topic, 2)
    scenario.partitions = range(2)
    connector.restart()
    read_on(scenario)
    assert audited_ids(scenario) == upto(20 + refill + 3)


@on_both_catalogs
@pytest.mark.parametrize("recreated", [True, False], ids=["recreated", "dropped"])
def test_a_reset_fills_a_table_that_was_dropped(scenario, recreated):
    connector = ingest(scenario, 20, partitions=2)
    scenario.catalog.client.drop_table(scenario.table_name)
    if recreated:
        scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)
    connector.worker.call("PUT", f"{connector.path}/resume", expect=202)
    assert scenario.table_name in connector.await_failure()

    reset(stop(connector))

    read_on(scenario, connector)
    scenario.await_each_once()


def test_a_skip_mends_a_gap_that_retention_has_made(scenario):
    connector = ingest(scenario, 10)
    scenario.produce(10)
    scenario.kafka.delete_records(scenario.topic, 0, before=15)
    connector.worker.call("PUT", f"{connector.path}/resume", expect=202)
    assert "retention" in connector.await_failure()

    alter(scenario, stop(connector), {0: 15})

    read_on(scenario, connector)
    assert audited_ids(scenario) == [*upto(10), *range(15, 21)]
    assert changes(scenario) == [(1, 0, 10, 15)]


def test_a_rollback_to_before_a_change_stops_the_connector_until_the_next_one(scenario):
    connector = ingest(scenario, 10)
    tagged = scenario.table().current_snapshot()
    reset(connector, "replace")
    scenario.table().manage_snapshots().rollback_to_snapshot(tagged.snapshot_id).commit()
    connector.worker.call("PUT", f"{connector.path}/resume", expect=202)
    assert "alter the offsets" in connector.await_failure()

    alter(scenario, stop(connector), {0: 10})

    read_on(scenario, connector)
    assert audited_ids(scenario) == upto(11)


@pytest.mark.parametrize("replace", [False, True], ids=["skip", "replace"])
@pytest.mark.parametrize("failpoint", ORDER_FAILPOINTS)
def test_a_change_that_a_kill_interrupts_happens_wholly_or_not_at_all(scenario, failpoint, replace):
    names, config = two_tables(scenario)
    assert ingest(scenario, 10, config).worker.terminate() == 0
    scenario.produce(10)
    target, existing_rows = (0, "replace") if replace else (15, None)
    doomed = scenario.restart(stop_at=failpoint)
    doomed.await_state("STOPPED")

    def order():
        with suppress(requests.RequestException):
            alter(scenario, doomed, {0: target}, existing_rows)

    threading.Thread(target=order, daemon=True).start()
    doomed.worker.await_suspended()
    doomed.worker.kill()

    connector, happened = scenario.restart(), failpoint != "known-tables.before-save"
    assert positions(connector) == {0: target if happened else 10}
    read_on(scenario, connector)
    skipped = range(10, target) if happened else []
    for name in names:
        assert audited_ids(scenario, name) == [n for n in upto(21) if n not in skipped]
        assert changes(scenario, name) == [(1, 0, 10, target)] * happened
        assert replaced_ids(scenario.catalog.load(name)) == [upto(10)] * (happened and replace)


@on_catalogs("rest")
def test_a_change_waits_for_every_worker_to_stop_and_then_holds_for_all(scenario):
    connector = ingest(scenario, 10)
    other = scenario.start(data_dir="other")
    scenario.await_members(1)

    assert scenario.group in reset(connector, "replace", expect=409)
    assert scenario.ids() == upto(10)

    stop(other)
    reset(connector, "replace")
    read_on(scenario, other)
    assert audited_ids(scenario) == upto(11)
    assert replaced_ids(scenario.table()) == [upto(10)]


@on_catalogs("rest")
@pytest.mark.parametrize(
    ("failpoint", "target", "existing_rows", "skipped"),
    [
        ("snapshot.before-commit", 15, None, range(10, 15)),
        ("manifest.before-write", 0, "replace", []),
        ("floor.before-advance", 0, "replace", []),
    ],
)
def test_a_frozen_worker_commits_nothing_of_the_old_epoch(
    scenario, failpoint, target, existing_rows, skipped
):
    connector = ingest(scenario, 10)
    scenario.produce(10)
    frozen = scenario.start_until(failpoint, data_dir="frozen")
    alter(scenario, connector, {0: target}, existing_rows)

    frozen.wake()

    read_on(scenario)
    assert audited_ids(scenario) == [n for n in upto(21) if n not in skipped]
    assert checkpoint(scenario)["epoch"] == 1


def test_the_watermark_starts_again_so_that_replayed_rows_are_not_late(scenario):
    feed = Timed(scenario)
    feed.add("09:00")
    feed.add("12:00")
    assert feed.watermark() == iso("12:00")

    reset(stop(feed.connector), "replace")

    assert feed.watermark() == "0001-01-01T00:00:00.000Z"
    feed.connector.resume()
    feed.commit()
    feed.add("13:00")
    assert feed.watermark() == iso("13:00")
    assert audited_ids(scenario) == upto(3)
    assert {snapshot.summary[LATE_RECORDS] for snapshot in history(feed.table())} == {None}
