"""Which files compaction merges, which it leaves, and what becomes of their deletes."""

import os
import random
import time
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.table.snapshots import Operation
from pyiceberg.transforms import IdentityTransform
from upkeep import (
    BY_DEPOT,
    QUIET,
    SCHEDULED,
    Tended,
    damaged,
    keeping,
    maintenance,
    missing,
    seconds_since_written,
)

from changes import UPSERT, format_version, on_v2_and_v3, put, tombstone
from scenario import on_catalogs
from stack.tables import (
    change_in_java,
    data_and_deletes,
    history,
    lineage_in_java,
    live_files,
    local_path,
    read_rows,
    rows_in,
    stored_offsets,
)


def delete_counts(scenario):
    return sorted(file["record_count"] for file in data_and_deletes(scenario.table())[1])


def test_small_files_are_merged_once_they_make_ten_times_the_largest(scenario):
    feed = Tended(scenario)
    feed.fill(50, *[2] * 9)
    assert feed.run()["files_rewritten"] == 0
    feed.fill(2)
    small = [file for file in feed.data_files() if file.record_count == 2]
    before = scenario.table().current_snapshot()

    run = feed.run()

    assert feed.sizes() == [20, 50]
    (merged,) = [file for file in feed.data_files() if file.record_count == 20]
    assert (run["files_rewritten"], run["files_written"], run["rows_written"]) == (10, 1, 20)
    assert run["bytes_rewritten"] == sum(file.file_size_in_bytes for file in small)
    assert run["bytes_written"] == merged.file_size_in_bytes
    rewrite = history(scenario.table())[-1]
    assert (rewrite.summary.operation, feed.rewrites()[-1]) == (Operation.REPLACE, "compaction")
    assert stored_offsets(rewrite, scenario.name) == stored_offsets(before, scenario.name)
    feed.fill(2)
    assert feed.run()["files_rewritten"] == 0
    feed.check()


def test_files_that_add_up_to_the_target_are_merged_and_a_large_one_is_left(scenario):
    feed, dice = Tended(scenario), random.Random(0)
    for ids in (range(300), *(range(start, start + 100) for start in range(300, 700, 100))):
        feed.add(*(put(number, 0, dice.randbytes(200).hex()) for number in ids))
    large = max(feed.data_files(), key=lambda file: file.record_count)
    feed.set_properties({"write.target-file-size-bytes": int(large.file_size_in_bytes * 1.25)})

    assert feed.run()["files_rewritten"] == 4

    assert local_path(large.file_path) in feed.paths()
    assert len(feed.paths()) <= 3
    assert feed.run()["files_rewritten"] == 0
    feed.check()


@pytest.mark.parametrize(
    ("scenario", "version"), [("embedded", 1), ("rest", 2)], indirect=["scenario"]
)
def test_the_last_pass_merges_all_but_files_that_dwarf_the_rest(scenario, version):
    feed = Tended(scenario, BY_DEPOT | QUIET | format_version(version))
    feed.fill_depots(even=3, skewed=50, steep=100, alone=1)
    feed.fill_depots(even=3, skewed=2, steep=10)
    feed.fill_depots(even=3, skewed=2, steep=1)

    assert feed.run()["files_rewritten"] == 5

    sizes = [feed.sizes(depot) for depot in ("even", "skewed", "steep", "alone")]
    assert sizes == [[9], [4, 50], [1, 10, 100], [1]]
    assert len(read_rows(scenario.table(), row_filter="depot = 'even'")) == 9
    assert feed.run()["files_rewritten"] == 0
    feed.check(java=True)


def test_only_a_partition_that_has_gone_quiet_gets_its_last_pass(scenario):
    feed = Tended(scenario, BY_DEPOT | maintenance(quiet_ms=4000))
    for _ in range(2):
        feed.fill_depots(closed=1, busy=1)
    written = feed.paths()
    scenario.wait_for("the files to age", lambda: seconds_since_written(written) > 4.5)
    feed.fill_depots(busy=1)

    feed.run()

    assert (feed.sizes("closed"), feed.sizes("busy")) == ([2], [1, 1, 1])


def test_files_whose_snapshots_have_expired_count_as_quiet(scenario):
    feed = Tended(scenario, BY_DEPOT | keeping(1))
    feed.fill(1, 1, depot="closed")
    feed.fill(1, 1, depot="busy")
    assert feed.run()["files_rewritten"] == 0

    feed.run()

    assert (feed.sizes("closed"), feed.sizes("busy")) == ([2], [1, 1])


def test_the_schedule_merges_tiers_and_then_makes_the_last_pass(scenario):
    feed = Tended(scenario, SCHEDULED)
    feed.fill(*[1] * 10)
    scenario.wait_for("a merge", lambda: feed.sizes() == [10])
    feed.fill(5)
    feed.await_runs(2)
    assert feed.sizes() == [5, 10]

    # By default, five commit intervals without a file make a partition quiet.
    feed.reconfigure({"iceberg.control.commit.interval-ms": "100"})

    scenario.wait_for("the last pass", lambda: feed.sizes() == [15])
    feed.check()


def test_merged_files_are_in_the_current_sort_order(scenario):
    feed = Tended(scenario, QUIET | {"iceberg.tables.default-sort-by": "qty desc"})

    def merged(column):
        feed.run()
        (file,) = feed.data_files()
        assert file.sort_order_id == scenario.table().sort_order().order_id
        return [row[column] for row in rows_in(file)]

    feed.fill(20, 20, 20)
    assert merged("qty") == sorted(feed.expected.values(), reverse=True)
    feed.fill(20)
    scenario.table().update_sort_order().asc("id", IdentityTransform()).commit()
    assert merged("id") == list(range(80))


def test_a_branch_is_compacted_and_main_is_left(scenario):
    feed = Tended(scenario, QUIET)
    feed.fill(2, 2)
    main = scenario.table().current_snapshot().snapshot_id
    scenario.table().manage_snapshots().create_branch(main, "audit").commit()
    feed.reconfigure({f"iceberg.table.{scenario.table_name}.commit-branch": "audit"})
    feed.fill(2)

    assert feed.run()["branch"] == "audit"

    assert len(feed.data_files("audit")) == 1
    assert scenario.table().current_snapshot().snapshot_id == main
    feed.check(branch="audit")


@on_v2_and_v3
def test_deletes_are_applied_and_dropped_and_the_key_index_follows(scenario, version):
    feed = Tended(scenario, UPSERT | BY_DEPOT | format_version(version) | keeping(1))
    feed.fill_depots(much=20, some=20, little=40)
    # In v3 the three vectors share a file, which must outlive two of them.
    feed.add(*map(tombstone, [*range(7), 20, 21, 40]))

    assert feed.run()["delete_files_removed"] == 1
    assert (feed.sizes(), delete_counts(scenario)) == ([13, 20, 40], [1, 2])

    feed.reconfigure(QUIET)
    assert feed.run()["delete_files_removed"] == 1
    assert (feed.sizes(), delete_counts(scenario)) == ([13, 18, 40], [1])
    assert feed.strays() == set()

    feed.add(put(0, -1, "much"), put(10, -1, "much"), tombstone(30), put(41, -1, "some"))
    feed.check()
    assert feed.report("key_index")["rebuilds"] == 0


def test_rows_keep_their_lineage_through_two_rewrites(scenario):
    feed = Tended(
        scenario, UPSERT | QUIET | format_version(3) | {"iceberg.tables.default-sort-by": "qty"}
    )
    feed.fill(6, 6)
    feed.add(put(1, -1), tombstone(8))
    before = lineage_in_java(scenario.catalog, scenario.table_name)

    feed.run()
    feed.fill(6)
    added = scenario.table().current_snapshot()
    feed.run()

    assert feed.sizes() == [17]
    after = lineage_in_java(scenario.catalog, scenario.table_name)
    assert {number: after[number] for number in before} == before
    new = {(added.first_row_id + position, added.sequence_number) for position in range(6)}
    assert {after[number] for number in range(12, 18)} == new


@on_catalogs("rest")
@pytest.mark.parametrize("action", ["delete-by-equality", "delete-by-position"])
def test_another_engines_deletes_are_applied_and_dropped(scenario, action):
    feed = Tended(scenario, QUIET)
    feed.fill(50, 50)
    change_in_java(scenario.catalog, scenario.table_name, action, 1, 2, 51)
    feed.note(map(tombstone, [1, 2, 51]))
    # An equality delete does not reach a later row.
    feed.add(put(2, -1))

    assert feed.run()["delete_files_removed"] == 1

    assert delete_counts(scenario) == []
    feed.check()


def test_a_delete_file_whose_data_file_is_gone_is_dropped(scenario):
    feed = Tended(scenario, UPSERT | BY_DEPOT | QUIET)
    feed.fill_depots(kept=3, dropped=3)
    feed.add(tombstone(3))
    scenario.table().delete("depot = 'dropped'")
    feed.note(map(tombstone, [4, 5]))
    assert delete_counts(scenario) == [1]

    assert feed.run()["delete_files_removed"] == 1

    assert delete_counts(scenario) == []


@pytest.mark.parametrize("harm", [damaged, missing])
def test_a_file_that_cannot_be_read_is_reported_and_the_others_are_compacted(scenario, harm):
    feed = Tended(scenario, BY_DEPOT | QUIET)
    for _ in range(3):
        feed.fill_depots(a=1, broken=1, z=1)
    victim = next(local_path(f.file_path) for f in feed.data_files() if f.partition[0] == "broken")

    with harm(victim):
        (error,) = feed.run(clean=False)["errors"]

    assert victim.name in error
    assert [feed.sizes(depot) for depot in ("a", "broken", "z")] == [[3], [1, 2], [3]]
    feed.connector.await_healthy()
    feed.run()
    assert feed.sizes() == [3, 3, 3]


@pytest.mark.parametrize("version", [1, 3], ids=["v1", "v3"])
def test_ten_small_manifests_are_merged_and_their_entries_keep_their_history(scenario, version):
    def entries():
        table = scenario.table()
        manifests = table.current_snapshot().manifests(table.io)
        found = [entry for m in manifests for entry in m.fetch_manifest_entry(table.io)]
        return sorted((e.data_file.file_path, e.snapshot_id, e.sequence_number) for e in found)

    def lineage():
        return lineage_in_java(scenario.catalog, scenario.table_name) if version == 3 else None

    feed = Tended(scenario, BY_DEPOT | format_version(version))
    for depot in "abcdefghi":
        feed.fill(1, depot=depot)
    assert feed.run()["manifests_merged"] == 0
    for depot in "jk":
        feed.fill(1, depot=depot)
    before = entries(), lineage()

    assert feed.run()["manifests_merged"] == 11

    assert (entries(), lineage()) == before
    assert feed.rewrites() == ["manifests"]
    assert feed.report("health")["manifests"] == 1
    assert [row["id"] for row in read_rows(scenario.table(), row_filter="depot = 'k'")] == [10]
    feed.check()


def create_two_wide_files_to_sort(scenario, count):
    """Each row has 32 KiB."""
    rows = pa.table({"id": range(count), "padding": pa.repeat("0123456789abcdef" * 2048, count)})
    table = scenario.catalog.create_table(scenario.table_name, rows.schema)
    table.append(rows.slice(0, count // 2))
    table.append(rows.slice(count // 2))
    table.update_sort_order().desc("id", IdentityTransform()).commit()


def test_a_sorted_rewrite_stays_within_its_memory(scenario):
    feed = Tended(scenario, QUIET)
    # These are 156 MiB, so more than the whole process may take.
    create_two_wide_files_to_sort(scenario, 5000)
    worker = feed.start("--memory", "128MiB").worker
    scenario.await_members(1)

    feed.run()

    assert worker.peak_bytes() < 128 << 20
    (file,) = live_files(scenario.table())
    assert [row["id"] for row in rows_in(file, "id")] == list(range(5000))[::-1]


def test_a_scheduled_rewrite_stays_within_its_share_of_a_core(scenario):
    feed = Tended(scenario, QUIET | SCHEDULED | maintenance(enabled="true", cpu_percent=25))
    create_two_wide_files_to_sort(scenario, 1500)
    worker = feed.start().worker

    def cpu_seconds():
        fields = Path(f"/proc/{worker.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    used, started = cpu_seconds(), time.monotonic()
    scenario.wait_for("the rewrite", lambda: len(feed.data_files()) == 1)

    used, elapsed = cpu_seconds() - used, time.monotonic() - started
    assert used < 0.3 * elapsed + 0.15
