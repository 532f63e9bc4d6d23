"""The last change of each key wins, and the rows that it replaces are deleted by position."""

import os
import random

import pyarrow as pa
import pytest
from pyiceberg.transforms import BucketTransform

from changes import (
    BY_ID,
    ITEM,
    PARTITION_BY,
    UPSERT,
    Feed,
    format_version,
    item,
    key,
    on_v2_and_v3,
    put,
    tombstone,
    versioned,
)
from scenario import on_both_catalogs
from schemas import optional, record
from stack.catalogs import COMMIT_SNAPSHOT
from stack.tables import data_and_deletes, history, lineage_in_java, read_rows, stored_offsets

TAGGED_ITEM = record(
    "Item", tag=optional("string"), id="long", qty=optional("long"), depot=optional("string")
)
TIGHT = ("--memory", "128MiB")

with_and_without_versions = pytest.mark.parametrize(
    "config", [UPSERT, versioned()], ids=["by-offset", "by-version"]
)


def put_tagged(number, qty, depot=None):
    return key(number), (TAGGED_ITEM, item(number, qty, depot) | {"tag": "new"})


def operations(table):
    return [snapshot.summary.operation.value for snapshot in history(table)]


@on_both_catalogs
@on_v2_and_v3
def test_each_data_file_has_one_delete_file_until_no_row_is_left(scenario, version):
    def deletes():
        return data_and_deletes(scenario.table())[1]

    feed = Feed(scenario, UPSERT | format_version(version))
    feed.apply_at_once(*(put(number, 0) for number in range(4)))
    feed.apply_at_once(*(put(number, 0) for number in range(4, 8)))
    assert set(operations(scenario.table())) == {"append"}
    assert deletes() == []

    feed.apply_at_once(put(0, 1), tombstone(4))
    first = deletes()
    assert [file["record_count"] for file in first] == [1, 1]
    assert len({file["file_path"] for file in first}) == {2: 2, 3: 1}[version]
    assert operations(scenario.table())[-1] == "overwrite"
    offsets = stored_offsets(scenario.table().current_snapshot(), scenario.name)
    assert offsets[scenario.topic, 0] == scenario.kafka.end_offsets(scenario.topic)[0]

    feed.apply(tombstone(1))
    assert sorted(file["record_count"] for file in deletes()) == [1, 2]
    assert len({file["file_path"] for file in first} & {f["file_path"] for f in deletes()}) == 1
    assert operations(scenario.table())[-1] == "delete"
    assert feed.rows(java=True) == [(0, 1), (2, 0), (3, 0), (5, 0), (6, 0), (7, 0)]

    feed.apply(tombstone(2), tombstone(3))
    assert [len(files) for files in data_and_deletes(scenario.table())] == [2, 1]
    assert feed.rows() == [(0, 1), (5, 0), (6, 0), (7, 0)]

    feed.apply(*map(tombstone, range(8)))
    assert data_and_deletes(scenario.table()) == ([], [])
    feed.apply(put(1, 2))
    assert feed.rows() == [(1, 2)]
    assert scenario.table().format_version == version


def test_untouched_rows_keep_their_row_ids_and_no_id_is_used_twice(scenario):
    feed = Feed(scenario, UPSERT | format_version(3) | {PARTITION_BY: "depot"})
    feed.apply_at_once(*(put(number, 0, "abc"[number // 3]) for number in range(9)))
    before = lineage_in_java(scenario.catalog, scenario.table_name)

    # The second of these removes a file from the manifest that the others are listed in.
    feed.apply(put(3, 1, "b"), put(9, 1, "c"))
    feed.apply(*map(tombstone, (0, 1, 2, 6)))
    feed.apply(put(10, 1, "a"))

    after = lineage_in_java(scenario.catalog, scenario.table_name)
    assert {number: after.pop(number) for number in (4, 5, 7, 8)}.items() <= before.items()
    assert after.keys() == {3, 9, 10}
    row_ids = [row_id for row_id, _ in [*before.values(), *after.values()]]
    assert len(set(row_ids)) == len(row_ids)
    assert max(row_ids) < scenario.table().metadata.next_row_id


@with_and_without_versions
@pytest.mark.parametrize("tasks", ["1", "3"])
def test_the_last_change_in_a_commit_wins_across_schema_versions(scenario, config, tasks):
    feed = Feed(scenario, config | {"tasks.max": tasks})
    feed.apply(put(0, 0))
    snapshots = len(scenario.table().snapshots())

    feed.apply_at_once(
        *(put(1, 1), put_tagged(1, 2)),
        *(put_tagged(2, 1), put(2, 2)),
        *(put(3, 1), put_tagged(3, 2), tombstone(3)),
        *(put_tagged(4, 1), tombstone(4), put(4, 2)),
        *(tombstone(0), put_tagged(0, 1), put(0, 2), put_tagged(0, 3)),
    )

    expected = [(0, 3, "new"), (1, 2, "new"), (2, 2, None), (4, 2, None)]
    assert feed.rows("id", "qty", "tag") == expected
    assert len(scenario.table().snapshots()) == snapshots + 1


def test_a_key_column_that_is_widened_still_finds_its_rows(scenario):
    narrow = record("Item", id="int", qty="long")
    feed = Feed(scenario, BY_ID)
    feed.apply(*((None, (narrow, {"id": number, "qty": 0})) for number in (-1, 2, 3)))

    feed.apply(put(-1, 1), put(5_000_000_000, 1))
    feed.lose_index()
    feed.apply(put(2, 2), ((record("Key", id="int"), {"id": 3}), None))

    assert feed.rows() == [(-1, 1), (2, 2), (5_000_000_000, 1)]


@pytest.mark.parametrize("lands", [False, True], ids=["refused", "answer-lost"])
def test_the_last_change_wins_across_a_commit_that_fails(scenario, lands):
    proxy = scenario.proxy_catalog()
    feed = Feed(scenario, UPSERT | {"iceberg.control.commit.interval-ms": "300"})
    feed.apply(put(6, 0), put(7, 0), put(8, 0), put(9, 0))
    fault = (proxy.apply_then_fail if lands else proxy.refuse)(COMMIT_SNAPSHOT, 503, times=3)

    feed.send(put(7, 1), put(8, 1), tombstone(9))
    fault.await_hits()
    feed.apply(put(7, 2), tombstone(8), put(9, 2))

    assert feed.rows() == [(6, 0), (7, 2), (9, 2)]


@with_and_without_versions
def test_the_last_change_wins_across_spills_of_a_sorted_table(scenario, config):
    # The sort order puts each row before the one that it replaces.
    feed = Feed(scenario, config | {"iceberg.tables.default-sort-by": "qty desc"})
    scenario.resources.callback(scenario.kafka.delete_topic, scenario.topic)
    padding = "0123456789abcdef" * 2048
    steps = [(step * 379 % 2000, None if step % 11 == 0 else step) for step in range(4000)]
    feed.send_all(tombstone(n) if qty is None else put(n, qty, padding) for n, qty in steps)
    feed.start(*TIGHT)

    feed.apply_at_once()
    assert feed.report("buffering")["spills"] > 0
    feed.apply(*(put(number, 5000) for number in range(0, 2000, 7)))

    last = dict(steps) | dict.fromkeys(range(0, 2000, 7), 5000)
    assert feed.rows() == sorted(row for row in last.items() if row[1] is not None)


def test_a_worker_commits_early_when_its_pending_keys_fill_their_memory(scenario):
    count, keys = 300_000, 1000
    feed = Feed(scenario, BY_ID)
    feed.send_all((None, (ITEM, item(step % keys, step))) for step in range(count))

    feed.start(*TIGHT)

    scenario.wait_for("a commit that nobody asked for", scenario.ids)
    feed.commit()
    assert feed.rows() == [(step % keys, step) for step in range(count - keys, count)]
    assert feed.connector.worker.peak_bytes() < 128 << 20


@pytest.mark.parametrize(
    ("scenario", "version"), [("embedded", 2), ("rest", 3)], indirect=["scenario"]
)
def test_a_row_moves_to_its_new_partition_and_spec(scenario, version):
    feed = Feed(scenario, BY_ID | format_version(version) | {PARTITION_BY: "depot"})
    feed.apply_at_once(*(put(n, 0, "east") for n in range(1, 6)), put(6, 0), put(7, 0))

    feed.apply_at_once(put(1, 1, "north"), put(1, 1, "west"), tombstone(2), put(6, 1, "west"))
    assert [row["id"] for row in read_rows(scenario.table(), row_filter="depot = 'north'")] == []

    scenario.table().update_spec().remove_field("depot").add_field(
        "id", BucketTransform(2)
    ).commit()
    feed.apply(put(8, 2, "east"))
    feed.apply(put(3, 2, "east"), put(1, 2, "south"), tombstone(4))

    assert feed.rows("id", "qty", "depot", java=True) == [
        (1, 2, "south"),
        (3, 2, "east"),
        (5, 0, "east"),
        (6, 1, "west"),
        (7, 0, None),
        (8, 2, "east"),
    ]
    assert len({file["spec_id"] for file in data_and_deletes(scenario.table())[0]}) == 2


def test_a_key_on_several_kafka_partitions_has_one_row(scenario):
    feed = Feed(scenario, BY_ID | {"tasks.max": "3", PARTITION_BY: "depot"}, partitions=3)
    for partition in scenario.partitions:
        feed.send(*(put(n, 0, str(partition)) for n in range(50)), partition=partition)
    feed.apply_at_once()
    assert feed.rows() == [(number, 0) for number in range(50)]

    for qty, partition in enumerate((2, 0, 1), 1):
        feed.send(*(put(n, qty, str(partition)) for n in range(50)), partition=partition)
        feed.await_read(partition)
    feed.commit()

    assert feed.rows() == [(number, 3) for number in range(50)]


def test_rows_that_a_table_has_twice_all_go_when_their_key_changes(scenario):
    columns = pa.schema({"id": pa.int64(), "qty": pa.int64()})
    table = scenario.catalog.create_table(scenario.table_name, columns)
    for _ in range(2):
        table.append(pa.table({"id": [1, 1, 2, 3], "qty": [0] * 4}, columns))
    feed = Feed(scenario, BY_ID)

    feed.apply(put(1, 1), tombstone(2))

    assert feed.rows() == [(1, 1), (3, 0), (3, 0)]


def test_each_branch_has_its_own_rows_replaced(scenario):
    feed = Feed(scenario)
    feed.apply(put(1, 0), put(2, 0), put(3, 0))

    feed.reconfigure({"iceberg.tables.default-commit-branch": "audit"})
    feed.apply(put(1, 1), tombstone(2))

    assert feed.rows(branch="audit") == [(1, 1), (3, 0)]
    assert feed.rows() == [(1, 0), (2, 0), (3, 0)]


def test_the_report_counts_changes_and_describes_the_index(scenario):
    feed = Feed(scenario)
    scenario.wait_for("the table to be listed", feed.connector.tables)
    assert feed.report("key_index") is None

    feed.apply(put(1, 0), put(2, 0), put(3, 0))
    feed.apply(put(1, 1), tombstone(2))

    counts = {"upserts": 4, "deletes": 1, "stale": 0, "truncates": 0, "skipped_truncates": 0}
    assert feed.report("changes") == counts
    index = feed.report("key_index")
    assert index.keys() == {"keys", "bytes", "rebuilds", "last_rebuild_ms", "files_read"}
    assert (index["keys"], index["rebuilds"], index["last_rebuild_ms"]) == (2, 0, None)
    assert index["bytes"] > 0
    assert feed.report("last_commit")["duration_ms"] >= 0
    assert "skipped" not in feed.connector.status()["connector"]


@with_and_without_versions
@on_v2_and_v3
def test_random_changes_commits_and_restarts_leave_what_a_map_would(scenario, config, version):
    seed = int(os.environ.get("FRAZIL_SEED", "1"))
    print(f"FRAZIL_SEED={seed} repeats these changes")
    dice = random.Random(seed)
    layout = {"tasks.max": "2", PARTITION_BY: "depot", "iceberg.tables.default-sort-by": "qty"}
    feed = Feed(scenario, config | format_version(version) | layout, partitions=2)
    feed.apply(put(0, 0, "a"))
    model, versions = {0: (0, 0, "a")}, {0: 0}

    def kill():
        feed.connector.worker.kill()
        feed.restart()

    for turn in range(12):
        changes = ([], [])
        for _ in range(dice.randrange(1, 40)):
            number, qty, depot = dice.randrange(30), turn + dice.randrange(4), dice.choice("abc")
            if dice.random() < 0.3:
                changes[number % 2].append(tombstone(number))
                model.pop(number, None)
                continue
            changes[number % 2].append(dice.choice([put, put_tagged])(number, qty, depot))
            if config is UPSERT or qty >= versions.get(number, qty):
                model[number], versions[number] = (number, qty, depot), qty
        for partition in scenario.partitions:
            feed.send_all(changes[partition], partition)
        if mishap := dice.choice([kill, feed.lose_index, *[None] * 6]):
            mishap()
        if turn == 11 or dice.random() < 0.7:
            feed.commit()
            assert feed.rows("id", "qty", "depot") == sorted(model.values())
