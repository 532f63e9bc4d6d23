"""The key index is only a cache: whatever happens to it or to the table, the right rows go."""

import os
import time

import pyarrow as pa
import pytest

from changes import (
    BY_ID,
    TIMED_COMMITS,
    UPSERT,
    VERSION_COLUMN,
    Feed,
    format_version,
    on_v2_and_v3,
    put,
    tombstone,
    tuples,
    versioned,
)
from scenario import on_catalogs
from stack.tables import change_in_java, data_and_deletes, read_rows, read_rows_in_java

# A suspended worker keeps its partitions.
PATIENT_GROUP = {"consumer.override.session.timeout.ms": "60000"}
KEYS = 3000


def fill(feed):
    """Three commits of new keys and one that changes some. Returns the quantity of each key."""
    for third in range(3):
        feed.apply(*(put(number, 0) for number in range(third, KEYS, 3)))
    feed.apply(put(0, 1), tombstone(1))
    return {0: 1} | dict.fromkeys(range(2, KEYS), 0)


def prove_index(feed, model):
    """Changes keys all through the index, and returns its report."""
    changed = dict.fromkeys([0, 1, *range(2, KEYS, 7)], 2)
    feed.apply_at_once(*(put(number, qty) for number, qty in changed.items()))
    assert feed.rows() == sorted((model | changed).items())
    return feed.report("key_index")


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_the_index_survives_a_restart(scenario, end):
    feed = Feed(scenario)
    model = fill(feed)

    getattr(feed.connector.worker, end)()
    feed.restart()

    report = prove_index(feed, model)
    assert (report["keys"], report["rebuilds"]) == (KEYS, 0)
    assert report["files_read"] <= 1, "only the new file"


DAMAGE = {
    "lost": lambda _: None,
    "empty": lambda _: b"",
    "not-a-database": lambda data: b"\xa5" * len(data),
    "cut-short": lambda data: data[: len(data) // 2],
    "second-half-zeroed": lambda data: data[: len(data) // 2].ljust(len(data), b"\x00"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_lost_or_damaged_index_is_rebuilt(scenario, damage):
    feed = Feed(scenario, UPSERT | format_version(3 if damage == "lost" else 2))
    model = fill(feed)
    feed.stop()
    (index,) = feed.index_files()
    remains = DAMAGE[damage](index.read_bytes())
    index.unlink()
    if remains is not None:
        index.write_bytes(remains)

    feed.restart()

    report = prove_index(feed, model)
    assert (report["keys"], report["rebuilds"]) == (KEYS, 1)
    assert report["last_rebuild_ms"] is not None
    assert report["files_read"] >= 4


@pytest.mark.parametrize("other", ["format", "release", "boot"])
def test_an_index_with_another_seal_is_rebuilt(scenario, other):
    feed = Feed(scenario)
    model = fill(feed)
    feed.stop()
    (index,) = feed.index_files()
    seal = index.with_suffix(".seal")
    parts = dict(zip(["format", "release", "boot"], seal.read_text().split(" "), strict=True))
    seal.write_text(" ".join((parts | {other: "0"}).values()))

    feed.restart()

    report = prove_index(feed, model)
    assert (report["keys"], report["rebuilds"]) == (KEYS, 1)


def test_an_index_from_an_old_backup_catches_up(scenario):
    feed = Feed(scenario)
    feed.apply(put(0, 9), put(1, 9), put(2, 9))
    feed.stop()
    (index,) = feed.index_files()
    backup = index.read_bytes()
    feed.restart()
    model = fill(feed)
    feed.stop()

    index.write_bytes(backup)
    feed.restart()

    assert prove_index(feed, model)["keys"] == KEYS


def test_a_large_table_is_indexed_in_little_memory_and_shows_its_progress(scenario):
    count, scratch = 1_000_000, scenario.folder / "scratch"
    rows = pa.table({"id": pa.array(range(count)), "qty": pa.repeat(0, count)})
    scenario.catalog.create_table(scenario.table_name, rows.schema).append(rows)
    changed = range(0, count, 9973)
    feed = Feed(scenario, BY_ID | TIMED_COMMITS)
    feed.send_all(put(number, 1) for number in changed)

    connector = feed.start("--memory", "128MiB", "--spill-dir", scratch)

    status = connector.await_waiting_for(f"table {scenario.table_name}: building the key index")
    assert f"of {count} rows" in str(status["connector"]["waiting_for"])
    feed.commit()
    connector.await_healthy()
    assert connector.worker.peak_bytes() < 128 << 20
    assert list(scratch.glob("cache/*.index"))
    stored = scenario.table().scan().to_arrow().sort_by("id")
    assert stored["id"].equals(rows["id"])
    assert stored.filter(stored["qty"].cast(pa.bool_()))["id"].to_pylist() == list(changed)


def test_an_index_beyond_the_disk_limit_holds_the_connector(scenario):
    feed = Feed(scenario, UPSERT | TIMED_COMMITS)
    feed.send_all(put(number, 0) for number in range(KEYS))
    feed.start("--disk", "16KiB")
    scenario.wait_for("the table", lambda: scenario.catalog.find(scenario.table_name))

    def held():
        feed.send(put(0, 1))
        return "--disk" in str(feed.connector.status()["connector"].get("waiting_for"))

    scenario.wait_for("the status to name --disk", held)
    feed.connector.worker.kill()
    feed.restart()

    prove_index(feed, dict.fromkeys(range(KEYS), 0))


def test_an_index_that_is_not_used_for_a_week_is_removed(scenario):
    retired = Feed(scenario.sibling())
    retired.apply(put(1, 0))
    retired.connector.delete()
    retired.stop()
    (index,) = retired.index_files()
    long_ago = time.time() - 8 * 86400
    os.utime(index, (long_ago, long_ago))

    Feed(scenario).apply(put(1, 0))

    scenario.wait_for("the old index to be removed", lambda: not index.exists())


@pytest.mark.parametrize(
    ("scenario", "config"),
    [("sqlite", UPSERT), ("rest", UPSERT | format_version(3)), ("rest", versioned())],
    indirect=["scenario"],
    ids=["v2", "v3", "versioned"],
)
def test_the_loser_of_a_conflict_resolves_its_keys_again(scenario, config):
    feed = Feed(scenario, config | PATIENT_GROUP, partitions=2)
    quick = feed.start(data_dir="quick")
    feed.send(put(0, 0), partition=1)
    feed.apply_at_once(*(put(number, 0) for number in range(1, 7)))
    slow = scenario.start(feed.config, data_dir="slow", stop_at="snapshot.before-commit")
    scenario.await_members(2)
    ((_, quicks),) = scenario.wait_for("a share", lambda: len(own := quick.commit()) == 1 and own)

    # Both change keys 1, 4 and 9, and each another row of the same file.
    feed.send(put(1, 1), put(2, 1), tombstone(4), put(9, 3), partition=1 - quicks)
    feed.await_read(1 - quicks)
    slow.commit_until_suspended()
    feed.send(put(1, 2), put(3, 2), put(4, 2), put(9, 2), partition=quicks)
    feed.await_read(quicks)
    quick.commit()
    slow.worker.wake()
    slow.commit()

    first = 2 if VERSION_COLUMN in config else 1
    assert feed.rows() == [(0, 0), (1, first), (2, 1), (3, 2), (5, 0), (6, 0), (9, 3)]

    feed.send(put(2, 4), put(4, 4), put(9, 4), partition=quicks)
    feed.await_read(quicks)
    quick.commit()
    expected = [(0, 0), (1, first), (2, 4), (3, 2), (4, 4), (5, 0), (6, 0), (9, 4)]
    assert feed.rows(java=True) == expected
    assert feed.report("key_index")["rebuilds"] == 0


@on_catalogs("sqlite")
def test_a_former_owner_that_wakes_up_brings_no_old_row_back(scenario):
    feed = Feed(scenario)
    former = feed.start(data_dir="former", stop_at="snapshot.before-commit@2")
    feed.apply_at_once(put(1, 0), put(2, 0), put(3, 0))
    feed.send(put(1, 1), put(2, 1))
    feed.await_read()
    former.commit_until_suspended()
    feed.start(data_dir="successor")
    feed.apply(put(1, 2), tombstone(2))
    feed.stop()

    former.worker.wake()

    feed.send(put(3, 3))
    (end,) = scenario.kafka.end_offsets(scenario.topic).values()
    scenario.wait_for("a commit", lambda: former.commit() == {(scenario.topic, 0): end})
    assert feed.rows() == [(1, 2), (3, 3)]


@on_catalogs("rest")
@on_v2_and_v3
def test_files_that_are_compacted_under_a_commit_get_none_of_its_deletes(scenario, version):
    feed = Feed(scenario, UPSERT | format_version(version) | PATIENT_GROUP)
    feed.start(stop_at="snapshot.before-commit@3")
    feed.apply_at_once(*(put(number, 0) for number in range(5)))
    feed.apply_at_once(put(0, 1), put(5, 1))
    feed.send(put(1, 2), tombstone(2), put(5, 2))
    feed.await_read()
    feed.connector.commit_until_suspended()

    change_in_java(scenario.catalog, scenario.table_name, "compact")
    feed.connector.worker.wake()

    feed.commit()
    assert feed.rows() == [(0, 1), (1, 2), (3, 0), (4, 0), (5, 2)]
    feed.apply(put(3, 3))
    assert feed.rows() == [(0, 1), (1, 2), (3, 3), (4, 0), (5, 2)]
    assert feed.report("key_index")["keys"] == 5


@pytest.mark.parametrize("config", [UPSERT, versioned()], ids=["by-offset", "by-version"])
@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_a_mirror_that_was_rolled_back_is_changed_again(scenario, config, running):
    feed = Feed(scenario, config)
    feed.apply(*(put(number, 0) for number in range(5)))
    good = scenario.table().current_snapshot()
    feed.apply(put(0, 1), put(1, 1), put(5, 1))
    feed.apply(put(1, 2), put(2, 2), tombstone(2))
    if not running:
        feed.stop()

    scenario.table().manage_snapshots().rollback_to_snapshot(good.snapshot_id).commit()
    if not running:
        feed.restart()

    feed.apply(put(3, 3))
    assert feed.rows() == [(0, 1), (1, 2), (3, 3), (4, 0), (5, 1)]


@on_catalogs("rest")
@pytest.mark.parametrize(
    ("action", "version", "indexed"),
    [
        ("delete-by-equality", 2, False),
        ("delete-by-equality", 3, True),
        ("delete-by-position", 2, True),
        ("delete-by-position", 3, False),
    ],
    ids=["equality", "equality-later", "partition-scoped-later", "vectors"],
)
def test_rows_that_another_engine_deleted_stay_deleted(scenario, action, version, indexed):
    feed = Feed(scenario, BY_ID | versioned())
    appender = Feed(scenario.sibling(), format_version(version))
    appender.scenario.table_name = scenario.table_name
    appender.start_beside(feed)
    appender.apply(*(put(number, 10) for number in (0, 1, 2, 3)))
    appender.apply(*(put(number, 10) for number in (4, 5, 6, 7)))
    if indexed:
        feed.apply(put(9, 5))
    change_in_java(scenario.catalog, scenario.table_name, action, 1, 2, 4)
    appender.apply(put(2, 3))

    # Were the deleted rows of keys 1 and 2 taken for live, these changes would be stale.
    feed.apply(tombstone(0), put(1, 5), put(2, 5), put(3, 5), put(5, 11), put(9, 5))

    expected = [(1, 5), (2, 5), (3, 10), (5, 11), (6, 10), (7, 10), (9, 5)]
    assert tuples(read_rows_in_java(scenario.catalog, scenario.table_name), "id", "qty") == expected
    deletes = data_and_deletes(scenario.table())[1]
    targets = [file["referenced_data_file"] for file in deletes if file["referenced_data_file"]]
    assert len(set(targets)) == len(targets) >= 2
    # PyIceberg refuses equality deletes.
    if action == "delete-by-position":
        assert tuples(read_rows(scenario.table()), "id", "qty") == expected
