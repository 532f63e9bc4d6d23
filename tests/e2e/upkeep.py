"""A feed whose table gets upkeep, and the audit that ends each test that has one."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot

from changes import UPSERT, Change, Feed, put, tombstone
from scenario import Config, Scenario
from stack.proxy import matching
from stack.tables import Row, history, live_files, local_path
from stack.worker import Connector

Run = dict[str, Any]

DAY_SECONDS = 86400

UPKEEP_FAILPOINTS = [
    "compaction.before-write",
    "compaction.after-write",
    "rewrite.before-commit",
    "rewrite.after-commit",
    "expiry.before-commit",
    "expiry.after-commit",
    "upkeep.mid-delete",
]

COMMIT_REWRITE = matching("POST", r"/tables/[^/]+$", "frazil.upkeep")
COMMIT_EXPIRY = matching("POST", r"/tables/[^/]+$", "remove-snapshots")


def maintenance(**settings: object) -> Config:
    return {
        f"iceberg.maintenance.{name.replace('_', '-')}": None if value is None else str(value)
        for name, value in settings.items()
    }


def keeping(snapshots: int) -> Config:
    return maintenance(snapshot_max_age_ms=1, snapshot_min_keep=snapshots)


BY_ROUTE = maintenance(enabled="false", cpu_percent=100)
SCHEDULED = maintenance(enabled=None, interval_ms=200)
# Every partition is always due for its last pass.
QUIET = maintenance(quiet_ms=1)
DELETE_ORPHANS = maintenance(delete_orphans="true")
SHORT_LOG = {"iceberg.tables.auto-create-props.write.metadata.previous-versions-max": "2"}
BY_DEPOT = {"iceberg.tables.default-partition-by": "depot"}


class Tended(Feed):
    """By default it appends, and does upkeep only on request.

    When the test is over and its workers are dead, every table in its namespace is audited.
    """

    def __init__(self, scenario: Scenario, config: Config | None = None, partitions: int = 1):
        super().__init__(scenario, {**BY_ROUTE, **(config or {})}, partitions)
        self.expected: dict[int, int | None] = {}
        self._next_id = 0
        scenario.resources.callback(_audit_namespace, scenario)

    # Ingestion

    def add(self, *changes: Change) -> None:
        """Makes one commit of these changes, and remembers what the table must then hold."""
        self.note(changes)
        if UPSERT.items() <= self.config.items():
            self.apply_at_once(*changes)
            return
        before = self._tombstones()
        self.send(*changes, tombstone(-1))
        self.scenario.wait_for("the rows to be read", lambda: self._tombstones() > before)
        self.commit()

    def _tombstones(self) -> int:
        return self.connector.status()["connector"].get("skipped", {}).get("tombstones", 0)

    def note(self, changes: Iterable[Change]) -> None:
        for (_, key), value in changes:
            if value:
                self.expected[key["id"]] = value[1].get("qty")
            else:
                self.expected.pop(key["id"], None)

    def fresh(self, count: int, depot: str | None = None) -> list[Change]:
        """Rows with the next ids, from 0 on, whose quantities are in no order."""
        ids = range(self._next_id, self._next_id + count)
        self._next_id += count
        return [put(number, number * 37 % 101, depot) for number in ids]

    def fill(self, *counts: int, depot: str | None = None) -> None:
        """Commits a file with each number of new rows."""
        for count in counts:
            self.add(*self.fresh(count, depot))

    def fill_depots(self, **counts: int) -> None:
        """Makes one commit with this many new rows for each depot."""
        self.add(*(row for depot, count in counts.items() for row in self.fresh(count, depot)))

    # Upkeep

    def run(self, query: str = "", *, clean: bool = True) -> Run:
        return run_on(self.connector, self.scenario.table_name, query, clean=clean)

    def janitor(self, **options: Any) -> Connector:
        """The same config on another worker, for the same table and a topic that stays empty."""
        other = self.scenario.sibling()
        other.table_name = self.scenario.table_name
        other.create_topic()
        connector = other.start(self.config, data_dir=other.name, **options)
        other.await_members(1)
        connector.await_healthy()
        return connector

    def run_in_background(self, connector: Connector, *, clean: bool = True) -> Future[Run]:
        return in_background(run_on, connector, self.scenario.table_name, clean=clean)

    @contextmanager
    def halted_at(self, failpoint: str, *, clean: bool = True) -> Iterator[Run]:
        """Keeps a janitor's run at a failpoint. Its report is filled in after the block."""
        janitor, report = self.janitor(stop_at=failpoint), {}
        run = self.run_in_background(janitor, clean=clean)
        janitor.worker.await_suspended()
        yield report
        janitor.worker.wake()
        report.update(run.result())

    def await_runs(self, count: int, connector: Connector | None = None) -> Run:
        """Waits for this many more scheduled runs, and returns the last."""

        def last() -> Run | None:
            return last_run(connector or self.connector, self.scenario.table_name)

        run = last()
        for _ in range(count):
            run = self.scenario.wait_for("a run", lambda old=run: (new := last()) != old and new)
        return run

    # The table

    def check(self, **options: Any) -> None:
        rows, expected = self.rows(**options), sorted(self.expected.items())
        assert rows == expected, f"{len(rows)} rows differ in {set(rows) ^ set(expected)}"

    def data_files(self, branch: str = "main") -> list[DataFile]:
        files = live_files(self.scenario.table(), branch)
        return [file for file in files if file.content == DataFileContent.DATA]

    def paths(self) -> set[Path]:
        return {local_path(file.file_path) for file in self.data_files()}

    def sizes(self, depot: str | None = None) -> list[int]:
        """The number of rows in each data file, dead ones included."""
        files = [f for f in self.data_files() if depot is None or f.partition[0] == depot]
        return sorted(file.record_count for file in files)

    def snapshot_ids(self) -> list[int]:
        """All retained snapshots, oldest first."""
        snapshots = sorted(self.scenario.table().snapshots(), key=lambda s: s.timestamp_ms)
        return [snapshot.snapshot_id for snapshot in snapshots]

    def rewrites(self) -> list[str]:
        """The kind of each of Frazil's rewrites in the retained history."""
        kinds = [snapshot.summary["frazil.upkeep"] for snapshot in history(self.scenario.table())]
        return [kind for kind in kinds if kind]

    def set_properties(self, properties: dict[str, object]) -> None:
        texts = {key: str(value) for key, value in properties.items()}
        self.scenario.table().transaction().set_properties(texts).commit_transaction()

    # Its folder

    @property
    def folder(self) -> Path:
        return local_path(self.scenario.table().location())

    def on_disk(self, pattern: str = "*") -> set[Path]:
        return {path for path in self.folder.rglob(pattern) if path.is_file()}

    def strays(self) -> set[Path]:
        """The files that no snapshot reaches, other than metadata files and deleted keys."""
        table = self.scenario.table()
        reached = {local_path(file.statistics_path) for file in table.metadata.statistics}
        for snapshot in table.snapshots():
            locations = [snapshot.manifest_list]
            locations += [manifest.manifest_path for manifest in snapshot.manifests(table.io)]
            locations += [file.file_path for file in _files_of(table, snapshot)]
            reached.update(map(local_path, locations))
        return {p for p in self.on_disk() - reached if p.suffix not in (".json", ".deleted-keys")}

    def logged_deletions(self) -> set[Path]:
        found = re.findall(r'INFO.* deleted .*\bpath="?([^\s"]+)', self.connector.worker.log())
        return set(map(local_path, found))


def run_on(connector: Connector, table: str, query: str = "", *, clean: bool = True) -> Run:
    """Runs upkeep of one table by the route. A `clean` run must report no error."""
    answer = connector.worker.call("POST", f"{connector.path}/upkeep?table={table}{query}")
    (run,) = answer["tables"]
    assert not (clean and run["errors"]), run
    return run


def in_background(work: Callable[..., Any], *arguments: Any, **options: Any) -> Future[Any]:
    background = ThreadPoolExecutor(1)
    outcome = background.submit(work, *arguments, **options)
    background.shutdown(wait=False)
    return outcome


def last_run(connector: Connector, table: str) -> Run | None:
    return connector.tables().get(table, {}).get("last_upkeep")


def age(paths: Iterable[Path], days: float) -> None:
    then = time.time() - days * DAY_SECONDS
    for path in paths:
        os.utime(path, (then, then))


def seconds_since_written(paths: Iterable[Path]) -> float:
    """The age of the youngest."""
    return time.time() - max(path.stat().st_mtime for path in paths)


@contextmanager
def damaged(path: Path) -> Iterator[None]:
    content = path.read_bytes()
    path.write_bytes(b"\xa5" * len(content))
    try:
        yield
    finally:
        path.write_bytes(content)


@contextmanager
def missing(path: Path) -> Iterator[None]:
    aside = path.rename(path.with_name("aside"))
    try:
        yield
    finally:
        aside.rename(path)


def audit(table: Table) -> None:
    """Each retained snapshot reads in full, and each rewrite has the rows of its parent."""
    rows = {s.snapshot_id: _read_in_full(table, s) for s in table.snapshots()}
    for snapshot in table.snapshots():
        own, parents = rows[snapshot.snapshot_id], rows.get(snapshot.parent_snapshot_id)
        if snapshot.summary.operation == Operation.REPLACE and None not in (own, parents):
            if table.snapshot_by_id(snapshot.parent_snapshot_id).schema_id != snapshot.schema_id:
                own, parents = ([row["id"] for row in side] for side in (own, parents))
            assert own == parents, f"rewrite {snapshot.snapshot_id} changed the rows"


def _audit_namespace(scenario: Scenario) -> None:
    if scenario.catalog.find(scenario.table_name):
        for name in scenario.catalog.client.list_tables(scenario.namespace):
            audit(scenario.catalog.client.load_table(name))


def _files_of(table: Table, snapshot: Snapshot) -> list[DataFile]:
    manifests = snapshot.manifests(table.io)
    return [entry.data_file for m in manifests for entry in m.fetch_manifest_entry(table.io)]


def _read_in_full(table: Table, snapshot: Snapshot) -> list[Row] | None:
    """The rows by `id`. PyIceberg refuses equality deletes, so with those it only checks sizes."""
    files = _files_of(table, snapshot)
    for file in files:
        size = local_path(file.file_path).stat().st_size
        assert size == file.file_size_in_bytes, f"{file.file_path} has {size} bytes"
    if any(file.content == DataFileContent.EQUALITY_DELETES for file in files):
        return None
    rows = table.scan(snapshot_id=snapshot.snapshot_id).to_arrow().to_pylist()
    if all(file.content == DataFileContent.DATA for file in files):
        stated = sum(file.record_count for file in files)
        assert len(rows) == stated, f"{snapshot.snapshot_id} has {len(rows)} of {stated} rows"
    return sorted(rows, key=lambda row: row["id"])
