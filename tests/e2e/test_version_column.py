"""A version column orders a key's changes, whichever partition they arrive on and when."""

import itertools

import pytest
from offsets import alter, reset, stop

from changes import (
    DEBEZIUM,
    TRANSFORM,
    UPSERT,
    VERSION_COLUMN,
    Feed,
    debezium,
    format_version,
    item,
    key,
    on_v2_and_v3,
    put,
    tombstone,
    versioned,
)
from scenario import on_both_catalogs
from schemas import logical, record
from stack.tables import history

BY_LSN = DEBEZIUM | {VERSION_COLUMN: "source.lsn"}


@on_v2_and_v3
@pytest.mark.parametrize("commits", ["one-commit", "three-commits"])
def test_the_highest_version_wins_in_every_order_of_arrival(scenario, version, commits):
    orders = list(itertools.permutations([-5, 2, 30]))
    feed = Feed(scenario, versioned() | format_version(version) | {"tasks.max": "2"}, partitions=3)

    for partition in scenario.partitions:
        feed.send_all((put(n, order[partition]) for n, order in enumerate(orders)), partition)
        if commits == "three-commits":
            feed.commit()
    feed.apply_at_once()

    assert feed.rows(java=commits == "one-commit") == [(n, 30) for n in range(len(orders))]


def test_a_tie_goes_to_the_later_change_and_a_null_version_is_rejected(scenario):
    per_table = {f"iceberg.table.{scenario.table_name}.version-column": "qty"}
    feed = Feed(scenario, UPSERT | per_table | scenario.tolerant())
    feed.apply(put(1, 5, "first"), put(2, 5, "first"), put(2, 5, "second"), put(3, 5, "first"))

    feed.apply(put(1, 5, "second"), put(3, None, "second"), put(3, 4, "second"))

    assert feed.rows("id", "depot") == [(1, "second"), (2, "second"), (3, "first")]
    feed.assert_rejected({5: "version"})
    assert feed.report("changes")["stale"] == 1


def test_each_type_of_version_is_compared_and_others_are_refused(scenario):
    kinds = ["int", logical("int", "date"), logical("long", "time-micros")]
    kinds += [logical("long", f"{zone}timestamp-millis") for zone in ("", "local-")]
    host = Feed(scenario)

    def start(kind):
        feed = Feed(scenario.sibling(), versioned("at"))
        feed.start_beside(host)
        schema = record("Item", id="long", qty="long", at=kind)
        return feed, lambda n, qty, at: (key(n), (schema, {"id": n, "qty": qty, "at": at}))

    for kind in kinds:
        feed, change = start(kind)
        feed.apply(change(1, 0, 300), change(2, 0, 300))
        feed.apply(change(1, 1, 299), change(2, 1, 301))
        assert feed.rows() == [(1, 0), (2, 1)], kind

    feed, change = start("string")
    feed.send(change(1, 0, "300"))
    assert "version-column: at" in feed.connector.await_failure()
    assert scenario.catalog.find(feed.scenario.table_name) is None


@on_both_catalogs
def test_a_deleted_keys_version_outlives_the_index_and_the_snapshot(scenario):
    def write(number, lsn):
        return debezium("u", item(number, lsn), lsn=lsn)

    def delete(number, lsn):
        return debezium("d", before=item(number), lsn=lsn)

    feed = Feed(scenario, BY_LSN, partitions=2)
    feed.apply(*(write(number, 10) for number in range(1, 5)))
    # Key 3 is deleted by an older change, and key 5 before its row has arrived.
    feed.apply(delete(1, 20), tombstone(1), delete(3, 9), delete(5, 20))
    # Deletes have versions here, so a tombstone alone does nothing.
    feed.apply(delete(2, 10), tombstone(3), delete(4, 20))
    late = [write(1, 19), write(2, 9), write(5, 19)]
    feed.apply(*late, partition=1)
    assert feed.rows() == [(3, 10)]

    table = scenario.table()
    assert "frazil.deleted-keys" in table.properties
    older = [snapshot.snapshot_id for snapshot in history(table)[:-1]]
    table.maintenance.expire_snapshots().by_ids(older).commit()
    feed.lose_index()
    feed.apply(*late, write(4, 21), partition=1)

    assert feed.rows("id", "_version") == [(3, 10), (4, 21)]
    assert feed.report("changes")["stale"] == len(late)
    assert scenario.table().schema().column_names == ["id", "qty", "depot", "_version"]


def test_the_transforms_delete_applies_whatever_version_its_row_has(scenario):
    feed = Feed(scenario, TRANSFORM | {VERSION_COLUMN: "qty"})
    feed.apply(debezium("c", item(1, 10)), debezium("c", item(2, 10)))

    # Debezium may put zeros into `before`, in the place of all values but the key.
    feed.apply(debezium("d", before=item(1, 0)), debezium("u", item(2, 9)))
    feed.apply(debezium("u", item(1, 9)))

    assert feed.rows() == [(2, 10)]


@pytest.mark.parametrize("index", ["kept", "lost"])
def test_a_deleted_keys_version_is_forgotten_after_the_retention(scenario, index):
    feed = Feed(scenario, versioned() | {"iceberg.tables.deleted-key-retention-ms": "1000"})
    feed.apply(put(1, 10), put(2, 10))
    feed.apply(tombstone(1))
    if index == "lost":
        feed.lose_index()

    def taken():
        feed.apply(put(1, 5), put(2, 5))
        return 1 in scenario.ids()

    scenario.wait_for("the older change to be taken", taken, timeout=20)
    assert feed.rows() == [(1, 5), (2, 10)]


def test_a_version_column_can_be_added_to_a_running_mirror(scenario):
    feed = Feed(scenario)
    feed.apply(put(1, 10), put(2, 10), put(3, None))

    feed.reconfigure(versioned())
    feed.apply(put(1, 9), put(2, 11), put(3, -1))

    assert feed.rows() == [(1, 10), (2, 11), (3, -1)]


def test_a_table_that_is_replaced_forgets_the_versions_of_its_deleted_keys(scenario):
    feed = Feed(scenario, versioned())
    feed.apply(put(1, 50), tombstone(1))
    stop(feed.connector)
    scenario.kafka.delete_records(scenario.topic, 0, 1)
    reset(feed.connector, "replace")
    feed.connector.resume()

    feed.apply(put(1, 10))

    assert feed.rows() == [(1, 10)]


def test_a_rollback_forgets_the_versions_of_later_deletes_when_older_snapshots_are_gone(scenario):
    feed = Feed(scenario, BY_LSN)
    feed.apply(debezium("c", item(9, 9), lsn=1))
    feed.apply(debezium("c", item(8, 8), lsn=2))
    first, second = history(scenario.table())
    scenario.table().maintenance.expire_snapshots().by_id(first.snapshot_id).commit()
    feed.apply(debezium("c", item(1, 1), lsn=3), debezium("d", before=item(1, 1), lsn=4))
    stop(feed.connector)
    scenario.table().manage_snapshots().rollback_to_snapshot(second.snapshot_id).commit()

    feed.connector.resume()
    feed.commit()

    assert feed.rows() == [(8, 8), (9, 9)]
    assert feed.report("changes")["stale"] == 0


@pytest.mark.parametrize("how", ["rollback", "delete"])
def test_a_deleted_keys_version_counts_again_once_its_new_row_is_taken_away(scenario, how):
    feed = Feed(scenario, BY_LSN)
    feed.apply(debezium("c", item(9, 9), lsn=1), debezium("d", before=item(1, 1), lsn=5))
    deleted = scenario.table().current_snapshot()
    feed.apply(debezium("c", item(1, 7), lsn=7))
    stop(feed.connector)
    if how == "rollback":
        scenario.table().manage_snapshots().rollback_to_snapshot(deleted.snapshot_id).commit()
        alter(scenario, feed.connector, scenario.kafka.end_offsets(scenario.topic), "keep")
    else:
        scenario.table().delete("id = 1")
    feed.connector.resume()

    feed.apply(debezium("c", item(1, 3), lsn=3))

    assert feed.rows() == [(9, 9)]
