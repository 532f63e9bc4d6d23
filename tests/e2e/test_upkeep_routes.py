"""What an operator sees of a table's health, and which tables get upkeep when."""

import statistics

import pyarrow as pa
from upkeep import (
    BY_DEPOT,
    DELETE_ORPHANS,
    QUIET,
    SCHEDULED,
    Tended,
    age,
    keeping,
    last_run,
    maintenance,
)

from changes import UPSERT, tombstone
from stack.tables import live_files

COUNTS = {
    "files_rewritten",
    "bytes_rewritten",
    "files_written",
    "bytes_written",
    "rows_written",
    "delete_files_removed",
    "rewrites_abandoned",
    "manifests_merged",
    "snapshots_expired",
    "files_deleted",
}
OTHER_FIELDS = {"name", "branch", "time", "duration_ms", "dry_run", "orphans", "skipped", "errors"}


def run_all(feed):
    answer = feed.connector.worker.call("POST", f"{feed.connector.path}/upkeep")
    assert answer["name"] == feed.scenario.name
    return {run["name"]: run for run in answer["tables"]}


def with_a_foreign_table(scenario, config):
    """A feed that has put two files into a table of its own, and two into one that it found."""
    foreign = f"{scenario.namespace}.foreign"
    scenario.catalog.create_table(foreign, pa.schema([("id", pa.int64())]))
    feed = Tended(scenario, QUIET | config | {"iceberg.tables": f"{scenario.table_name},{foreign}"})
    feed.fill(1, 1)
    return feed, foreign


def file_count(scenario, name):
    return len(live_files(scenario.catalog.load(name)))


def test_health_describes_the_table_before_and_after_a_run(scenario):
    def health(delete_files, deleted_rows):
        table, sizes = scenario.table(), [file.file_size_in_bytes for file in feed.data_files()]
        manifests = table.current_snapshot().manifests(table.io)
        return {
            "data_files": len(sizes),
            "data_bytes": sum(sizes),
            "median_file_bytes": statistics.median(sizes),
            "delete_files": delete_files,
            "deleted_rows": deleted_rows,
            "manifests": sum(m.has_added_files() or m.has_existing_files() for m in manifests),
            "snapshots": len(table.snapshots()),
        }

    feed = Tended(scenario, UPSERT | QUIET | keeping(2))
    feed.fill(10, 20, 30)
    feed.add(tombstone(0), tombstone(1), tombstone(10))
    assert feed.report("health") == health(delete_files=2, deleted_rows=3)
    assert feed.report("last_upkeep") is None

    run = feed.run()

    assert run.keys() == COUNTS | OTHER_FIELDS
    assert (run["name"], run["branch"]) == (scenario.table_name, "main")
    assert (run["dry_run"], run["skipped"]) == (False, None)
    assert feed.report("last_upkeep") == run
    assert feed.report("health") == health(delete_files=0, deleted_rows=0)


def test_a_dry_run_tells_what_would_be_done_and_does_none_of_it(scenario):
    feed = Tended(scenario, BY_DEPOT | QUIET | keeping(1) | DELETE_ORPHANS)
    for depot in "aabcdefghij":
        feed.fill(1, depot=depot)
    some = min(feed.paths())
    some.with_name(f"lost-{some.name}").write_bytes(b"an orphan")
    files, metadata = feed.on_disk(), scenario.table().metadata_location
    age(files, days=4)

    run = feed.run("&dry_run=true")

    assert run["dry_run"] is True
    assert (run["files_rewritten"], run["manifests_merged"], run["snapshots_expired"]) == (
        2,
        11,
        10,
    )
    assert (run["orphans"]["files"], run["orphans"]["deleted"]) == (1, 0)
    assert (feed.on_disk(), scenario.table().metadata_location) == (files, metadata)
    assert feed.report("last_upkeep") is None
    real = feed.run("&dry_run=false")
    assert (real["bytes_rewritten"], real["orphans"]["deleted"]) == (run["bytes_rewritten"], 1)


def test_a_foreign_table_gets_upkeep_only_when_it_is_named(scenario):
    feed, foreign = with_a_foreign_table(scenario, SCHEDULED)
    untouched = scenario.catalog.load(foreign).metadata_location
    feed.await_runs(3)

    runs = run_all(feed)

    assert feed.sizes() == [2]
    assert runs[scenario.table_name]["skipped"] is None
    assert runs[foreign]["skipped"]
    assert scenario.catalog.load(foreign).metadata_location == untouched
    feed.connector.worker.call("POST", f"{feed.connector.path}/upkeep?table={foreign}")
    assert file_count(scenario, foreign) == 1


def test_a_foreign_table_is_on_the_schedule_when_upkeep_is_enabled(scenario):
    feed, foreign = with_a_foreign_table(scenario, SCHEDULED | maintenance(enabled="true"))

    scenario.wait_for("a merge", lambda: file_count(scenario, foreign) == 1)

    assert run_all(feed)[foreign]["skipped"] is None


def test_with_upkeep_disabled_only_the_route_works_and_it_does_while_paused(scenario):
    feed, foreign = with_a_foreign_table(scenario, SCHEDULED | maintenance(enabled="false"))
    clock = Tended(scenario.sibling(), SCHEDULED)
    clock.start_beside(feed)
    clock.fill(1)
    clock.await_runs(3)
    assert last_run(feed.connector, scenario.table_name) is None
    feed.connector.pause()

    assert run_all(feed)[scenario.table_name]["files_rewritten"] == 2

    assert file_count(scenario, foreign) == 2
    feed.connector.resume()
    feed.fill(1)
    feed.check()


def test_wrong_requests_and_settings_are_refused(scenario):
    feed = Tended(scenario, QUIET)
    feed.fill(1, 1)
    worker, route = feed.connector.worker, f"{feed.connector.path}/upkeep"
    unrelated = f"{scenario.namespace}.unrelated"
    scenario.catalog.create_table(unrelated, pa.schema([("id", pa.int64())]))

    for path, status, word in [
        ("/connectors/nobody/upkeep", 404, "nobody"),
        (f"{route}?table={unrelated}", 404, unrelated),
        (f"{route}?dry_run=perhaps", 400, "dry_run"),
        (f"{route}?dryrun=true", 400, "dry_run"),
    ]:
        assert word in worker.call("POST", path, expect=status)["message"]
    assert feed.sizes() == [1, 1]

    for wrong in [
        maintenance(enabled="sometimes"),
        maintenance(interval_ms=99),
        maintenance(quiet_ms="soon"),
        maintenance(cpu_percent=0),
        maintenance(cpu_percent=101),
        maintenance(snapshot_max_age_ms=-1),
        maintenance(snapshot_min_keep=-1),
        maintenance(orphan_min_age_ms=999),
        maintenance(delete_orphans="please"),
        {"iceberg.control.commit.max-bytes": "plenty"},
    ]:
        body = {"name": "wrong", "config": scenario.config(wrong)}
        assert next(iter(wrong)) in worker.call("POST", "/connectors", body, expect=400)["message"]
