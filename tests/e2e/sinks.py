"""One adapter for each sink: how to configure it, and how to read it back without Frazil.

To put another sink through `test_conformance.py`, derive from `Sink` and add the class to `SINKS`.
"""

import io
import json
import shutil
import sqlite3
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import requests

from scenario import Config, Scenario
from schemas import EVENT, TAGGED_EVENT, encode, event, tagged_event
from stack.catalogs import Catalog
from stack.producer import framed
from stack.s3 import BUCKET, ROOT_KEYS, address_properties
from stack.tables import Row, read_rows
from stack.worker import Connector, Worker

ROUND_FAILPOINTS = ["round.before-commit", "floor.before-advance"]
FILE_FAILPOINTS = ["file.before-move", "file.after-move"]
EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
TEST_PLUGINS = Path(__file__).parent / "plugins"


class Sink(ABC):
    """A scenario's connector with one kind of sink. An adapter fills in what is above `config`."""

    connector_class: str
    # A key that makes the config invalid with this value, or with None, by its absence.
    wrong_setting: tuple[str, str | None]
    interval_key = "commit.interval.ms"
    # The executables that the worker needs in its plugin path.
    plugins: tuple[Path, ...] = ()

    def __init__(self, scenario: Scenario, request: pytest.FixtureRequest | None = None) -> None:
        self.scenario = scenario
        self.request = request

    @abstractmethod
    def settings(self) -> Config:
        """The sink's own keys. Every worker that is given them writes to the same place."""

    @abstractmethod
    def rows(self) -> list[Row]:
        """What a reader sees now of the scenario's topic. A null may be left out."""

    def config(self, overrides: Config | None = None) -> Config:
        """Overrides for the scenario's config that put this sink in the place of its own."""
        return {
            **{key: None for key in self.scenario.config() if key.startswith("iceberg.")},
            "connector.class": self.connector_class,
            self.interval_key: "300",
            **self.settings(),
            **(overrides or {}),
        }

    def full_config(self, overrides: Config | None = None) -> dict[str, str]:
        return self.scenario.config(self.config(overrides))

    def untimed(self) -> Config:
        """Overrides with which the test decides when a commit happens."""
        return {self.interval_key: "3600000"}

    def start_worker(self, *arguments: str | Path, **options) -> Worker:
        if self.plugins:
            arguments += ("--plugin-path", install(self.scenario, *self.plugins))
        return self.scenario.start_worker(*arguments, **options)

    def create(self, worker: Worker, overrides: Config | None = None) -> Connector:
        return worker.create(self.scenario.name, self.full_config(overrides))

    def start(self, overrides: Config | None = None, **options) -> Connector:
        return self.create(self.start_worker(**options), overrides)

    def restart(self, **options) -> Connector:
        return self.start_worker(**options).connector(self.scenario.name)

    def produce(self, count: int, *, tagged: bool = False) -> list[int]:
        """As `Scenario.produce`, with a few keys for each partition."""
        scenario = self.scenario
        schema, make = (TAGGED_EVENT, tagged_event) if tagged else (EVENT, event)
        (schema_id,) = scenario.register(schema)
        ids = scenario.expect(count)
        for partition in scenario.partitions:
            records = [
                (f"key {partition}-{n % 5}".encode(), framed(schema_id, encode(schema, make(n))))
                for n in ids[partition :: len(scenario.partitions)]
            ]
            scenario.producer.send_keyed(scenario.topic, records, partition)
        return ids

    def ids(self) -> list[int]:
        return sorted(row["id"] for row in self.rows())

    def await_rows(self, count: int) -> list[Row]:
        """Waits for this many rows, and returns them in the order of their `id`."""

        def filled() -> list[Row] | None:
            rows = self.rows()
            return rows if len(rows) >= count else None

        rows = self.scenario.wait_for(lambda: f"{count} rows; saw {len(self.rows())}", filled)
        return sorted(rows, key=lambda row: row["id"])

    def await_each_once(self, repeated: Iterable[int] = ()) -> None:
        """Waits until the sink holds every expected event, those in `repeated` twice, no more."""
        expected = Counter([*self.scenario.expected_ids, *repeated])
        found = Counter(row["id"] for row in self.await_rows(expected.total()))
        faults = {"lost": sorted(expected - found), "surplus": sorted(found - expected)}
        assert faults == {"lost": [], "surplus": []}

    def prove_recovery(self, repeated: Iterable[int] = ()) -> None:
        """As `Scenario.prove_recovery`."""
        self.produce(2 * len(self.scenario.partitions))
        self.await_each_once(repeated)

    def commit_everything(self, connector: Connector) -> None:
        """Asks for commits until one reaches the end of the topic, and checks each-once."""
        scenario = self.scenario
        ends = scenario.kafka.end_offsets(scenario.topic)
        goal = {(scenario.topic, partition): end for partition, end in ends.items()}
        scenario.wait_for(f"a commit of {goal}", lambda: connector.commit() == goal)
        self.await_each_once()


class Iceberg(Sink):
    connector_class = "iceberg"
    wrong_setting = ("iceberg.tables.auto-create-enabled", "perhaps")
    interval_key = "iceberg.control.commit.interval-ms"

    def __init__(self, scenario, request=None):
        super().__init__(scenario, request)
        scenario.catalog = Catalog.sqlite(scenario.folder / "shared")

    def settings(self):
        catalog = self.scenario.catalog
        return {"iceberg.tables": self.scenario.table_name, **catalog.connector_config}

    def rows(self):
        table = self.scenario.catalog.find(self.scenario.table_name)
        return read_rows(table) if table and table.current_snapshot() else []


class ParquetFiles(Sink):
    connector_class = "file"
    wrong_setting = ("file.path", None)

    @property
    def root(self) -> Path:
        return self.scenario.folder / "files" / self.scenario.name

    def settings(self):
        return {"file.path": str(self.root)}

    def files(self) -> dict[str, bytes]:
        """The committed files of all topics, in the order of their paths below the root."""
        paths = [
            path
            for folder in self.root.glob("*")
            if folder.name != "_frazil"
            for path in folder.rglob("*")
            if path.is_file()
        ]
        return {str(path.relative_to(self.root)): path.read_bytes() for path in sorted(paths)}

    def rows_in(self, content: bytes) -> list[Row]:
        return pq.ParquetFile(io.BytesIO(content)).read().to_pylist()

    def rows(self):
        return [row for content in self.files().values() for row in self.rows_in(content)]


class JsonLines(ParquetFiles):
    def settings(self):
        return super().settings() | {"file.format": "jsonl"}

    def rows_in(self, content):
        def refuse(word):
            raise ValueError(f"{word} is not JSON")

        *lines, rest = content.decode().split("\n")
        assert rest == ""
        return [json.loads(line, parse_float=Decimal, parse_constant=refuse) for line in lines]


class JsonLinesByKey(JsonLines):
    def settings(self):
        return super().settings() | {"file.distribution-mode": "key", "key.converter": "string"}


class FilesOnS3(ParquetFiles):
    def __init__(self, scenario, request):
        super().__init__(scenario, request)
        self.store = request.getfixturevalue("store")
        self.location = f"s3://{BUCKET}/files/{scenario.name}"

    def settings(self):
        properties = address_properties(self.store.url) | ROOT_KEYS.properties()
        return {"file.path": self.location, **{f"file.{k}": v for k, v in properties.items()}}

    def files(self):
        names = [found[len(self.location) + 1 :] for found in self.store.locations(self.location)]
        return {
            name: self.store.get(f"{self.location}/{name}")
            for name in sorted(names)
            if not name.startswith("_frazil/")
        }


class Sqlite(Sink):
    connector_class = "sqlite"
    wrong_setting = ("sqlite.path", None)
    plugins = (EXAMPLES / "sqlite_sink.py",)

    @property
    def path(self) -> Path:
        return self.scenario.folder / "events.db"

    def settings(self):
        return {"sqlite.path": str(self.path)}

    def rows(self, table: str | None = None):
        table = table or self.scenario.topic
        with closing(sqlite3.connect(self.path, timeout=30)) as db:
            db.row_factory = sqlite3.Row
            if not db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchall():
                return []
            name = table.replace('"', '""')
            return [dict(row) for row in db.execute(f'SELECT * FROM "{name}"')]


SINKS = {
    "iceberg": Iceberg,
    "parquet": ParquetFiles,
    "jsonl-by-key": JsonLinesByKey,
    "s3": FilesOnS3,
    "sqlite": Sqlite,
}


def install(scenario: Scenario, *plugins: Path) -> Path:
    """Copies executables to the scenario's plugin folder, and returns that."""
    folder = scenario.folder / "plugins"
    folder.mkdir(exist_ok=True)
    for plugin in plugins:
        if not (folder / plugin.name).exists():
            shutil.copy(plugin, folder)
    return folder


def stop(connector: Connector) -> None:
    connector.worker.call("PUT", f"{connector.path}/stop", expect=204)
    connector.await_state("STOPPED")


def offsets_of(connector: Connector) -> dict[int, int]:
    """Where a connector with one topic would resume, by partition."""
    entries = connector.worker.call("GET", f"{connector.path}/offsets")["offsets"]
    return {e["partition"]["kafka_partition"]: e["offset"]["kafka_offset"] for e in entries}


def alter_offsets(
    connector: Connector, topic: str, offsets: dict[int, int], **query: str
) -> requests.Response:
    entries = [
        {"partition": {"kafka_topic": topic, "kafka_partition": p}, "offset": {"kafka_offset": at}}
        for p, at in offsets.items()
    ]
    path = f"{connector.path}/offsets"
    return connector.worker.request("PATCH", path, {"offsets": entries}, params=query)


def config_errors(worker: Worker, config: dict[str, str]) -> dict[str, list[str]]:
    """What the validation route has against a config, by key."""
    path = f"/connector-plugins/{config['connector.class']}/config/validate"
    report = worker.call("PUT", path, config)
    values = [entry["value"] for entry in report["configs"]]
    errors = {value["name"]: value["errors"] for value in values if value["errors"]}
    assert bool(report["error_count"]) == bool(errors)
    return errors
