"""A kill or a failing catalog in the middle of upkeep harms no snapshot and stops no ingestion."""

import pytest
from upkeep import (
    BY_DEPOT,
    COMMIT_EXPIRY,
    COMMIT_REWRITE,
    DELETE_ORPHANS,
    QUIET,
    SCHEDULED,
    SHORT_LOG,
    UPKEEP_FAILPOINTS,
    Tended,
    age,
    audit,
    keeping,
)

from changes import UPSERT, format_version, put, tombstone
from stack.catalogs import LOAD_TABLE

EVERY_TASK = UPSERT | QUIET | keeping(1) | DELETE_ORPHANS
on_both_steps = pytest.mark.parametrize(
    "step", [COMMIT_REWRITE, COMMIT_EXPIRY], ids=["rewrite", "expiry"]
)

KILLS = [
    *(("embedded", 2, name) for name in UPKEEP_FAILPOINTS),
    ("embedded", 3, "data-file.before-sync"),
    ("embedded", 3, "manifest.after-write"),
    ("embedded", 3, "metadata-file.after-write"),
    ("rest", 3, "rewrite.after-commit"),
    ("rest", 3, "expiry.after-commit"),
    ("rest", 3, "upkeep.mid-delete@4"),
]


def in_need_of_upkeep(scenario, config=None):
    feed = Tended(scenario, EVERY_TASK | (config or {}))
    feed.fill(5)
    feed.add(tombstone(0), put(1, -1), put(5, -1))
    return feed


def kill_during_a_run(feed, failpoint):
    feed.stop()
    feed.restart(stop_at=failpoint)
    feed.connector.await_healthy()
    feed.run_in_background(feed.connector)
    feed.connector.worker.await_suspended()
    feed.connector.worker.kill()
    audit(feed.scenario.table())
    feed.check()
    feed.restart()


def prove_recovery(feed):
    """Rows can still be changed, and the next run finishes the work and leaves no litter."""
    feed.add(put(1, -2), tombstone(2))
    age(feed.on_disk(), days=4)
    feed.run()
    feed.check()
    assert len(feed.snapshot_ids()) == 1
    assert feed.report("health")["delete_files"] == 0
    assert feed.strays() == set()


@pytest.mark.parametrize(("scenario", "version", "failpoint"), KILLS, indirect=["scenario"])
def test_a_kill_during_upkeep(scenario, version, failpoint):
    feed = in_need_of_upkeep(scenario, format_version(version))

    kill_during_a_run(feed, failpoint)

    prove_recovery(feed)


@pytest.mark.parametrize(
    "failpoint", ["manifest.after-write", "rewrite.before-commit", "rewrite.after-commit"]
)
def test_a_kill_while_manifests_are_merged(scenario, failpoint):
    feed = Tended(scenario, EVERY_TASK | BY_DEPOT)
    for depot in "abcdefghijk":
        feed.fill(1, depot=depot)

    kill_during_a_run(feed, failpoint)

    assert feed.rewrites() == (["manifests"] if failpoint == "rewrite.after-commit" else [])
    prove_recovery(feed)


@pytest.mark.parametrize("task", ["old-metadata", "orphans"])
def test_a_kill_between_two_deletions_of_litter(scenario, task):
    feed = Tended(scenario, UPSERT | DELETE_ORPHANS | (SHORT_LOG if task != "orphans" else {}))
    feed.fill(3)
    feed.set_properties({"write.metadata.delete-after-commit.enabled": "false"})
    feed.fill(1, 1, 1)
    change = scenario.table().transaction()
    change.remove_properties("write.metadata.delete-after-commit.enabled").commit_transaction()
    for path in feed.paths():
        path.with_name(f"lost-{path.name}").write_bytes(b"an orphan")
    before = feed.on_disk()
    age(before, days=4)

    kill_during_a_run(feed, "upkeep.mid-delete@2")

    (gone,) = before - feed.on_disk()
    assert gone.suffix == (".parquet" if task == "orphans" else ".json")
    feed.run()
    assert feed.strays() == set()
    table = scenario.table()
    assert len(feed.on_disk("*.metadata.json")) == len(table.metadata.metadata_log) + 1
    feed.add(put(1, -2), tombstone(2))
    feed.check()


# A gateway that retries a commit which has landed gets 409 for it.
@pytest.mark.parametrize("status", [503, 409, None], ids=lambda s: str(s or "dropped"))
@on_both_steps
def test_a_step_that_landed_but_was_reported_as_failed_is_found(scenario, step, status):
    unclear = scenario.proxy_catalog().apply_then_fail(step, status)
    feed = in_need_of_upkeep(scenario)

    run = feed.run()

    assert unclear.upstream_statuses == [200]
    assert (run["files_rewritten"], run["rewrites_abandoned"]) == (2, 0)
    assert feed.rewrites() == ["compaction"]
    assert feed.strays() == set()
    prove_recovery(feed)


@on_both_steps
def test_nothing_is_deleted_while_the_outcome_of_a_step_cannot_be_learned(scenario, step):
    proxy = scenario.proxy_catalog()
    feed = in_need_of_upkeep(scenario)
    before = feed.on_disk()
    unclear = proxy.apply_then_fail(step, 503)
    blindness = proxy.refuse(lambda request: unclear.hits > 0 and LOAD_TABLE(request), 503)

    assert feed.run(clean=False)["errors"]

    assert feed.on_disk() >= before
    audit(scenario.table())
    blindness.lift()
    prove_recovery(feed)


@on_both_steps
def test_a_step_that_the_catalog_keeps_refusing_is_reported_and_stops_no_ingestion(scenario, step):
    refusal = scenario.proxy_catalog().refuse(step, 403)
    feed = in_need_of_upkeep(scenario, SCHEDULED)

    scenario.wait_for("an error", lambda: (feed.report("last_upkeep") or {}).get("errors"))

    feed.add(put(3, -1))
    feed.connector.await_healthy()
    feed.stop()
    audit(scenario.table())
    refusal.lift()
    feed.restart()
    assert feed.await_runs(2)["errors"] == []
    feed.stop()
    assert (len(feed.snapshot_ids()), feed.rewrites()) == (1, ["compaction"])
    feed.check()


def test_a_dead_workers_rewrite_that_arrives_late_harms_nothing(scenario):
    late = scenario.proxy_catalog().hold(COMMIT_REWRITE)
    feed = in_need_of_upkeep(scenario)
    feed.run_in_background(feed.connector)
    late.await_hits()
    feed.connector.worker.kill()
    feed.restart()
    feed.commit()

    late.lift()

    assert late.await_upstream_status() == 200
    prove_recovery(feed)


def test_a_rewrite_whose_file_could_not_be_written_is_not_committed(scenario):
    feed = in_need_of_upkeep(scenario)
    feed.stop()
    feed.restart(env={"FAILPOINTS": "data-file.before-sync=1*return->off"})
    feed.connector.await_healthy()

    assert feed.run(clean=False)["errors"]

    feed.check()
    prove_recovery(feed)
