"""Only old files of Frazil's that nothing refers to are orphans, and none is ever committed."""

import pytest
from upkeep import (
    DELETE_ORPHANS,
    QUIET,
    SCHEDULED,
    Tended,
    age,
    damaged,
    in_background,
    maintenance,
    seconds_since_written,
)

from changes import TIMED_COMMITS, format_version, on_v2_and_v3, put, tombstone, versioned
from scenario import on_both_catalogs, on_catalogs
from schemas import EVENT_COLUMNS
from stack.catalogs import COMMIT_SNAPSHOT
from stack.tables import local_path

MIN_AGE_SECONDS = 3
SHORT_LIVED = maintenance(orphan_min_age_ms=MIN_AGE_SECONDS * 1000)


def mark(table):
    return f"-frazil-{table.metadata.table_uuid.hex[-12:]}"


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"left behind")
    return path


def plant_orphan(feed, name="lost"):
    return plant(feed.folder / "data" / f"{name}{mark(feed.scenario.table())}.parquet")


@on_both_catalogs
def test_what_a_crash_leaves_is_reported_and_deleted_only_once_that_is_enabled(scenario):
    feed = Tended(scenario, versioned())
    feed.start(stop_at="snapshot.before-commit@2")
    feed.fill(3)
    feed.send(put(0, 200))
    feed.kill_at_failpoint()
    orphans = feed.strays()
    assert {path.suffix for path in orphans} == {".parquet", ".avro"}
    feed.restart()
    feed.add(put(0, 200))
    age(feed.on_disk(), days=2.9)
    assert feed.run()["orphans"] == {"files": 0, "bytes": 0, "deleted": 0, "paths": []}

    age(feed.on_disk(), days=3.1)
    found = feed.run()["orphans"]
    assert set(map(local_path, found["paths"])) == orphans
    assert (found["files"], found["deleted"]) == (len(orphans), 0)
    assert found["bytes"] == sum(path.stat().st_size for path in orphans)

    feed.reconfigure(DELETE_ORPHANS)
    before = feed.on_disk()
    assert feed.run()["orphans"]["deleted"] == len(orphans)
    assert before - feed.on_disk() == feed.logged_deletions() == orphans
    feed.check()


@on_v2_and_v3
def test_files_that_are_needed_young_or_not_ours_are_left(scenario, version):
    lasting = {"iceberg.tables.deleted-key-retention-ms": str(30 * 86_400_000)}
    feed = Tended(
        scenario, versioned() | format_version(version) | lasting | QUIET | DELETE_ORPHANS
    )
    feed.fill(3, 3)
    feed.add(tombstone(0))
    feed.run()
    own = mark(scenario.table())
    assert [p for p in feed.on_disk() if own not in p.name and p.suffix != ".json"] == []
    plant(feed.folder / "data/00000-0-spark.parquet")
    plant(feed.folder / "data/other-frazil-0123456789ab.parquet")
    plant(feed.folder / f"data/folder{own}/notes.txt")
    outside = [
        plant(feed.folder.with_name(f"{feed.folder.name}_backup") / f"copy{own}.parquet"),
        plant(scenario.folder / "elsewhere" / f"copy{own}.parquet"),
    ]
    (feed.folder / "data/link").symlink_to(outside[1].parent)
    orphan = plant_orphan(feed)
    age([*feed.on_disk(), *outside], days=4)
    plant_orphan(feed, "young")
    before = feed.on_disk()

    assert feed.run()["orphans"]["files"] == 1

    assert before - feed.on_disk() == {orphan}
    assert all(path.exists() for path in outside)


@pytest.mark.parametrize("below", ["", "/data/inner"], ids=["same-location", "nested"])
def test_another_table_in_the_folder_is_left(scenario, below):
    short_log = {"write.metadata.previous-versions-max": "1"}
    feed, neighbour = Tended(scenario, DELETE_ORPHANS), Tended(scenario.sibling())
    feed.fill(1)
    before, location = feed.on_disk(), scenario.table().location() + below
    scenario.catalog.create_table(neighbour.scenario.table_name, EVENT_COLUMNS, location=location)
    neighbour.start_beside(feed)
    neighbour.fill(1, 1)
    theirs = feed.on_disk() - before
    feed.set_properties(short_log)
    feed.fill(1, 1, 1, 1, 1, 1)
    orphan = plant_orphan(feed)
    age(feed.on_disk(), days=4)

    feed.run()

    assert not orphan.exists()
    assert theirs - feed.on_disk() == set()
    neighbour.check()


@pytest.mark.parametrize("part", ["manifest-list", "manifest"])
def test_nothing_is_deleted_while_an_old_snapshot_cannot_be_read(scenario, part):
    feed = Tended(scenario, QUIET | DELETE_ORPHANS)
    feed.fill(1, 1)
    table = scenario.table()
    old = table.current_snapshot()
    victim = old.manifests(table.io)[0].manifest_path if part == "manifest" else old.manifest_list
    feed.run()
    feed.stop()
    orphan = plant_orphan(feed)
    before = feed.on_disk()
    age(before, days=4)

    with damaged(local_path(victim)):
        feed.restart()
        feed.connector.await_healthy()
        assert feed.run(clean=False)["errors"]

    assert feed.on_disk() == before
    feed.run()
    assert before - feed.on_disk() == {orphan}


def test_the_schedule_finds_orphans_and_lists_the_first_hundred(scenario):
    feed = Tended(scenario, SCHEDULED | SHORT_LIVED)
    feed.fill(1)
    template = plant_orphan(feed)
    orphans = [template, *(plant(template.with_name(f"{n}{template.name}")) for n in range(100))]
    age(orphans, days=1)

    def report():
        found = (feed.report("last_upkeep") or {}).get("orphans")
        return found and found["files"] == 101 and found

    assert len(scenario.wait_for("a report of all orphans", report)["paths"]) == 100
    assert feed.await_runs(2)["orphans"]["files"] == 101
    feed.reconfigure(DELETE_ORPHANS)
    scenario.wait_for("their deletion", lambda: not any(path.exists() for path in orphans))


def test_files_that_grow_old_during_an_outage_are_written_again(scenario):
    outage = scenario.proxy_catalog().refuse(COMMIT_SNAPSHOT, 503)
    feed = Tended(scenario, SHORT_LIVED | TIMED_COMMITS)
    feed.note(changes := feed.fresh(5))
    feed.send(*changes)
    feed.start()
    outage.await_hits()
    first = feed.on_disk("*.parquet")
    scenario.wait_for("the files to be written again", lambda: feed.on_disk("*.parquet") - first)

    outage.lift()

    feed.commit()
    assert not feed.paths() & first
    feed.check()


@on_catalogs("sqlite")
def test_a_writer_that_slept_while_its_files_were_deleted_reads_again(scenario):
    patient = {"consumer.override.session.timeout.ms": "60000"}
    feed = Tended(scenario, SHORT_LIVED | DELETE_ORPHANS | patient)
    feed.fill(1)
    feed.stop()
    janitor = feed.janitor()
    feed.restart(stop_at="manifest.before-write")
    adding = in_background(feed.fill, 5)
    feed.connector.worker.await_suspended()
    files = feed.strays()
    scenario.wait_for("the files to age", lambda: seconds_since_written(files) > MIN_AGE_SECONDS)
    assert feed.run_in_background(janitor).result()["orphans"]["deleted"] == len(files)

    feed.connector.worker.wake()

    # The request that was under way may be told that its round was discarded.
    adding.exception()
    feed.commit()
    feed.check()


@on_catalogs("sqlite")
def test_a_rewrite_that_slept_while_its_files_were_deleted_is_not_committed(scenario):
    feed = Tended(scenario, SHORT_LIVED | QUIET)
    feed.fill(1, 1)

    with feed.halted_at("compaction.after-write", clean=False):
        (output,) = feed.strays()
        feed.reconfigure(DELETE_ORPHANS | maintenance(quiet_ms=None))
        scenario.wait_for(
            "the file to age", lambda: seconds_since_written([output]) > MIN_AGE_SECONDS
        )
        assert feed.run()["orphans"]["deleted"] == 1

    assert output not in feed.paths()
    feed.check()
