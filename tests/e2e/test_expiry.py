"""Old snapshots go, with the files that only they reach. What anything still needs stays."""

import pytest
from pyiceberg.table.statistics import StatisticsFile
from upkeep import (
    DELETE_ORPHANS,
    QUIET,
    SCHEDULED,
    SHORT_LOG,
    Tended,
    age,
    damaged,
    keeping,
    maintenance,
    seconds_since_written,
)

from changes import UPSERT, format_version, put, tombstone, versioned
from scenario import on_both_catalogs
from stack.tables import local_path, read_rows

MAX_AGE = "history.expire.max-snapshot-age-ms"
MIN_KEEP = "history.expire.min-snapshots-to-keep"
HOUR_MS = 3_600_000


@pytest.mark.parametrize(
    ("scenario", "version"), [("embedded", 2), ("rest", 3)], indirect=["scenario"]
)
def test_files_that_only_expired_snapshots_reach_are_deleted_and_logged(scenario, version):
    feed = Tended(scenario, UPSERT | format_version(version) | keeping(2))
    feed.fill(1, 20)
    feed.add(tombstone(0), tombstone(1))
    feed.add(tombstone(2))
    feed.fill(1)
    snapshots, before = feed.snapshot_ids(), feed.on_disk()

    run = feed.run()

    assert feed.snapshot_ids() == snapshots[-2:]
    assert [entry.snapshot_id for entry in scenario.table().history()] == snapshots[-2:]
    gone = before - feed.on_disk()
    assert (run["snapshots_expired"], run["files_deleted"]) == (len(snapshots) - 2, len(gone))
    # The data file that died whole, and the deletes that later ones replaced.
    assert len([path for path in gone if path.suffix != ".avro"]) == 2
    assert feed.logged_deletions() == gone
    assert feed.strays() == set()
    feed.check()


def test_a_statistics_file_goes_with_its_snapshot(scenario):
    feed = Tended(scenario, keeping(1))
    feed.fill(1, 1)
    old, new = paths = [feed.folder / f"metadata/{name}.stats" for name in ("old", "new")]
    for snapshot, path in zip(feed.snapshot_ids()[-2:], paths, strict=True):
        path.write_bytes(b"PFA1")
        entry = StatisticsFile(
            snapshot_id=snapshot,
            statistics_path=str(path),
            file_size_in_bytes=4,
            file_footer_size_in_bytes=4,
            blob_metadata=[],
        )
        scenario.table().update_statistics().set_statistics(entry).commit()

    feed.run()

    assert (old.exists(), new.exists()) == (False, True)
    assert [file.statistics_path for file in scenario.table().metadata.statistics] == [str(new)]


def test_of_the_config_and_the_table_the_one_that_keeps_more_wins(scenario):
    feed = Tended(scenario)
    feed.fill(*[1] * 7)

    def kept(config, properties):
        feed.reconfigure(config)
        feed.set_properties({"comment": "altered"} | properties)
        feed.run()
        return len(feed.snapshot_ids())

    # Each default is enough alone: a hundred snapshots, and five days.
    assert kept(maintenance(snapshot_max_age_ms=1), {}) == 7
    assert kept(maintenance(snapshot_max_age_ms=None, snapshot_min_keep=1), {}) == 7
    assert kept(maintenance(snapshot_min_keep=None), {MAX_AGE: 1, MIN_KEEP: 6}) == 6
    assert kept(keeping(1), {MAX_AGE: HOUR_MS, MIN_KEEP: 1}) == 6
    assert kept(maintenance(snapshot_max_age_ms=HOUR_MS), {MAX_AGE: 1}) == 6
    assert kept(keeping(1), {MIN_KEEP: 5}) == 5
    assert kept(keeping(4), {MIN_KEEP: 1}) == 4


@pytest.mark.parametrize(("asked", "kept"), [(keeping(3), 3), ({}, 5)], ids=["three", "default"])
def test_a_second_connector_expires_nothing_that_the_first_keeps(scenario, asked, kept):
    other = scenario.sibling()
    other.namespace, other.table_name = scenario.namespace, scenario.table_name
    first, second = Tended(scenario, asked), Tended(other, keeping(1))
    first.fill(1, 1, 1, 1)
    second.start_beside(first)
    second.add(put(100, 0))
    snapshots = first.snapshot_ids()

    for feed in (second, first):
        feed.run()
        assert first.snapshot_ids() == snapshots[-kept:]

    assert scenario.ids() == [0, 1, 2, 3, 100]


def test_a_v1_table_is_not_expired_and_the_run_says_so(scenario):
    feed = Tended(scenario, format_version(1) | QUIET | keeping(1))
    feed.fill(1, 1)
    snapshots, files = feed.snapshot_ids(), feed.on_disk()

    run = feed.run()

    assert run["skipped"].startswith("snapshot expiry, ")
    assert (run["files_rewritten"], run["snapshots_expired"]) == (2, 0)
    assert feed.snapshot_ids()[:-1] == snapshots
    assert feed.on_disk() >= files


@on_both_catalogs
def test_tags_and_branches_keep_their_snapshots_until_they_are_too_old(scenario):
    feed = Tended(scenario, QUIET | keeping(1))
    feed.fill(*[1] * 7)
    ids = feed.snapshot_ids()
    refs = scenario.table().manage_snapshots
    refs().create_tag(ids[0], "lasting", max_ref_age_ms=HOUR_MS).commit()
    refs().create_tag(ids[1], "fleeting", max_ref_age_ms=1).commit()
    refs().create_branch(ids[3], "deep", HOUR_MS, min_snapshots_to_keep=2).commit()
    refs().create_branch(ids[4], "abandoned", max_ref_age_ms=1).commit()
    refs().create_branch(ids[5], "plain").commit()
    refs().create_tag(ids[6], "release").commit()

    feed.run()

    table = scenario.table()
    assert table.refs().keys() == {"main", "lasting", "deep", "plain", "release"}
    assert feed.snapshot_ids()[:-1] == [ids[0], ids[2], ids[3], ids[5], ids[6]]
    assert [len(read_rows(table, ref)) for ref in ("lasting", "deep", "plain")] == [1, 4, 6]

    feed.set_properties({"history.expire.max-ref-age-ms": 1})
    feed.run()

    assert scenario.table().refs().keys() == {"main", "lasting", "deep"}
    assert feed.snapshot_ids()[:-1] == [ids[0], ids[2], ids[3]]
    assert feed.strays() == set()


def test_the_files_of_a_snapshot_that_was_rolled_back_go_and_those_it_replaced_stay(scenario):
    feed = Tended(scenario, QUIET)
    feed.fill(1, 1)
    good, inputs = feed.snapshot_ids()[-1], feed.paths()
    feed.run()
    scenario.table().manage_snapshots().rollback_to_snapshot(good).commit()
    feed.reconfigure(keeping(1) | maintenance(quiet_ms=None))

    feed.run()

    assert feed.snapshot_ids() == [good]
    assert feed.on_disk("*.parquet") == inputs
    assert feed.strays() == set()


def test_with_gc_disabled_nothing_is_expired_or_deleted(scenario):
    feed = Tended(scenario, QUIET | keeping(1) | DELETE_ORPHANS | SHORT_LOG)
    feed.fill(1, 1, 1)
    feed.set_properties({"gc.enabled": "false"})
    some = min(feed.paths())
    some.with_name(f"lost-{some.name}").write_bytes(b"an orphan")
    snapshots, files = feed.snapshot_ids(), feed.on_disk()
    age(files, days=4)

    run = feed.run()

    assert (run["files_rewritten"], run["snapshots_expired"], run["files_deleted"]) == (3, 0, 0)
    assert feed.snapshot_ids()[:-1] == snapshots
    assert feed.on_disk() >= files


def test_no_file_of_a_snapshot_that_cannot_be_read_is_taken_for_unused(scenario):
    feed = Tended(scenario, QUIET | keeping(1))
    feed.fill(1, 1)
    tagged, inputs = scenario.table().current_snapshot(), feed.paths()
    scenario.table().manage_snapshots().create_tag(tagged.snapshot_id, "kept").commit()
    feed.fill(1)

    with damaged(local_path(tagged.manifest_list)):
        assert feed.run(clean=False)["errors"]

    assert feed.on_disk() >= inputs


@on_both_catalogs
def test_metadata_files_that_have_left_the_log_are_deleted_unless_the_table_forbids_it(scenario):
    feed = Tended(scenario, SHORT_LOG)
    feed.fill(1)
    feed.set_properties({"write.metadata.delete-after-commit.enabled": "false"})
    feed.fill(1, 1, 1)
    before = feed.on_disk("*.metadata.json")
    feed.run()
    assert feed.on_disk("*.metadata.json") == before
    assert len(before) > 3

    change = scenario.table().transaction()
    change.remove_properties("write.metadata.delete-after-commit.enabled").commit_transaction()
    before = feed.on_disk("*.metadata.json")
    feed.run()

    table = scenario.table()
    log = [table.metadata_location, *(entry.metadata_file for entry in table.metadata.metadata_log)]
    # The REST catalog leaves a file with another UUID when it finds that the namespace is missing.
    left = feed.on_disk("*.metadata.json")
    own = {path for path in left if str(table.metadata.table_uuid) in path.read_text()}
    assert own == set(map(local_path, log))
    assert feed.logged_deletions() == before - left


def test_deleted_keys_outlive_their_snapshots_but_not_their_retention(scenario):
    feed = Tended(scenario, versioned() | QUIET | keeping(1))
    feed.add(put(1, 10), put(2, 10), put(3, 10))
    feed.add(tombstone(1))
    feed.run()
    feed.lose_index()
    feed.apply(put(1, 9))
    feed.check()
    files = feed.on_disk("*.deleted-keys")

    feed.reconfigure({"iceberg.tables.deleted-key-retention-ms": "1000"})
    scenario.wait_for("the files to age", lambda: seconds_since_written(files) > 1.1)
    feed.run()

    assert feed.on_disk("*.deleted-keys") == set()
    assert feed.logged_deletions() >= files
    feed.add(put(2, 11))
    feed.check()


def test_the_schedule_expires_snapshots(scenario):
    feed = Tended(scenario, SCHEDULED | keeping(2))

    feed.fill(1, 1, 1, 1)

    feed.await_runs(2)
    assert len(feed.snapshot_ids()) == 2
    assert feed.strays() == set()


@pytest.mark.parametrize(
    ("scenario", "rewriter", "expirer"),
    [("embedded", "frazil", "frazil"), ("rest", "frazil", "other"), ("rest", "other", "frazil")],
    indirect=["scenario"],
)
def test_offsets_survive_when_only_a_rewrite_is_left(scenario, rewriter, expirer):
    feed = Tended(scenario, QUIET | (keeping(1) if expirer == "frazil" else {}))
    feed.fill(250, 250)
    if rewriter == "other":
        table = scenario.table()
        table.overwrite(table.scan().to_arrow())
    feed.run()
    if expirer == "other":
        scenario.table().maintenance.expire_snapshots().by_ids(feed.snapshot_ids()[:-1]).commit()
    assert len(feed.snapshot_ids()) == 1

    # In a group without offsets, only the table knows how far it has come.
    feed.reconfigure({"consumer.override.group.id": f"{scenario.group}-new"})
    feed.stop()
    feed.restart()
    feed.fill(10)

    assert len(feed.expected) == 510
    feed.check()


def test_expiry_does_not_hide_a_rollback_that_is_not_yet_on_record(scenario):
    feed = Tended(scenario, keeping(1))
    feed.fill(1, 2)
    table = scenario.table()
    table.manage_snapshots().rollback_to_snapshot(feed.snapshot_ids()[0]).commit()
    table.overwrite(table.scan().to_arrow())

    assert feed.run()["snapshots_expired"] == 0

    feed.commit()
    scenario.await_table(3)
    feed.check()
    assert feed.run()["snapshots_expired"] > 0
