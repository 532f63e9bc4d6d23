"""The workers of a cluster take turns at one table, and a conflict between them costs little."""

import itertools

from cluster import Cluster
from upkeep import in_background

from scenario import NO_TIMED_COMMITS, on_catalogs
from stack.catalogs import COMMIT_SNAPSHOT, Catalog
from stack.relay import Relay
from stack.tables import history, live_files, local_path, stored_offsets

pytestmark = on_catalogs("rest")


def start(scenario, workers, overrides):
    """Starts the connector on all the workers at the same moment, with a partition for each."""
    scenario.create_topic(workers)
    cluster = Cluster(scenario)
    cluster.start_many(workers)
    connector = cluster.create(overrides)
    cluster.await_tasks(workers)
    return connector


def test_workers_that_start_together_commit_in_slots_of_their_own(scenario):
    interval_ms = 2400
    start(scenario, 3, {"iceberg.control.commit.interval-ms": str(interval_ms)})

    def turns():
        """For each of the last commits, the partitions that it moved and the time since another."""
        table = scenario.catalog.find(scenario.table_name)
        found = []
        for old, new in itertools.pairwise(history(table)[-7:] if table else []):
            before, after = (stored_offsets(snapshot, scenario.name) for snapshot in (old, new))
            moved = sorted(partition for (_, partition), _ in after.items() - before.items())
            found.append((moved, new.timestamp_ms - old.timestamp_ms))
        return found

    def staggered():
        found = turns()
        order = [moved for moved, _ in found]
        in_turn = order[:3] == order[3:] and sorted(order[:3]) == [[0], [1], [2]]
        return in_turn and all(gap > interval_ms / 6 for _, gap in found)

    with scenario.streaming():
        scenario.wait_for(lambda: f"two rounds of spaced commits; saw {turns()}", staggered)

    scenario.await_each_once()


def test_an_interval_that_the_commits_do_not_fit_is_stretched_with_a_warning(
    scenario, rest_catalog_url
):
    slow = scenario.resources.enter_context(Relay(rest_catalog_url, delay_seconds=0.2))
    scenario.catalog = Catalog.rest(rest_catalog_url, slow.url)
    connector = start(scenario, 2, {"iceberg.control.commit.interval-ms": "200"})

    with scenario.streaming():
        scenario.wait_for("a warning", lambda: "do not fit" in " ".join(connector.warnings()))

    scenario.await_each_once()


def test_a_conflict_between_appends_rewrites_no_data_file_and_no_manifest(scenario):
    proxy = scenario.proxy_catalog()
    connector = start(scenario, 2, NO_TIMED_COMMITS)
    scenario.await_read()
    connector.commit()
    folder = local_path(scenario.table().location())

    def files():
        """All but manifest lists and table metadata, with the times of their last writes."""
        found = [*folder.rglob("*.parquet"), *folder.rglob("*.avro")]
        return {p: p.stat().st_mtime_ns for p in found if not p.name.startswith("snap-")}

    scenario.produce(100)
    read = scenario.await_read()
    snapshots = len(scenario.table().snapshots())
    loser = proxy.hold(COMMIT_SNAPSHOT)
    commit = in_background(connector.commit)
    loser.await_hits()
    scenario.wait_for("the winner", lambda: len(scenario.table().snapshots()) > snapshots)
    before = files()

    loser.lift()
    commit.result()

    assert loser.upstream_statuses == [409]
    assert read <= set(scenario.ids())
    assert files() == before
    table = scenario.table()
    used = [file.file_path for file in live_files(table)]
    used += [manifest.manifest_path for manifest in table.current_snapshot().manifests(table.io)]
    assert set(map(local_path, used)) == before.keys()
