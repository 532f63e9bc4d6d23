"""Keyed records, and a feed that sends them to a connector and decides when it commits.

A change is a pair of a key and a value. Each is None, bytes, or a schema with a datum.
"""

import io
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import fastavro
import pytest

from scenario import NO_TIMED_COMMITS, Config, Scenario
from schemas import optional, record
from stack.producer import AvroSchema, framed
from stack.tables import (
    Row,
    delete_faults,
    file_faults,
    read_rows,
    read_rows_in_java,
    summary_faults,
)
from stack.worker import Connector

Part = tuple[AvroSchema, Any] | bytes | None
Change = tuple[Part, Part]

ID_COLUMNS = "iceberg.tables.default-id-columns"
UPSERT = {"iceberg.tables.upsert-mode-enabled": "true"}
BY_ID = UPSERT | {ID_COLUMNS: "id"}
DEBEZIUM = {"iceberg.tables.cdc-format": "debezium"}
TRANSFORM = {
    "transforms": "cdc",
    "transforms.cdc.type": "DebeziumTransform",
    "iceberg.tables.cdc-field": "_cdc.op",
}
PARTITION_BY = "iceberg.tables.default-partition-by"
VERSION_COLUMN = "iceberg.tables.default-version-column"
TIMED_COMMITS = {"iceberg.control.commit.interval-ms": "300"}

KEY = record("Key", id="long")
ITEM = record("Item", id="long", qty=optional("long"), depot=optional("string"))
SOURCE = record(
    "Source", db="string", schema=optional("string"), table="string", lsn=optional("long")
)
EVENT_TIME_MS = 1767225600123

on_v2_and_v3 = pytest.mark.parametrize("version", [2, 3], ids=["v2", "v3"])


def format_version(version: int) -> Config:
    return {"iceberg.tables.auto-create-props.format-version": str(version)}


def versioned(column: str = "qty") -> Config:
    return UPSERT | {VERSION_COLUMN: column}


def key(number: int) -> Part:
    return KEY, {"id": number}


def item(number: int, qty: int | None = None, depot: str | None = None) -> Row:
    return {"id": number, "qty": qty, "depot": depot}


def put(number: int, qty: int | None = None, depot: str | None = None) -> Change:
    return key(number), (ITEM, item(number, qty, depot))


def tombstone(number: int) -> Change:
    return key(number), None


def debezium(
    op: str,
    after: Row | None = None,
    *,
    before: Row | None = None,
    row: dict[str, Any] = ITEM,
    **source: Any,
) -> Change:
    """An envelope, under the key of its row if it has one."""
    schema = record(
        "Envelope",
        before=optional(row),
        after=optional(row["name"]),
        source=SOURCE,
        op="string",
        ts_ms=optional("long"),
    )
    source = {"db": "shop", "schema": "public", "table": "items", **source}
    value = {"before": before, "after": after, "source": source, "op": op, "ts_ms": EVENT_TIME_MS}
    image = after or before
    return key(image["id"]) if image else None, (schema, value)


class Feed:
    """A scenario's topic and connector. The connector starts when it is first needed."""

    def __init__(self, scenario: Scenario, config: Config = UPSERT, partitions: int = 1) -> None:
        self.scenario = scenario
        self.config = {**NO_TIMED_COMMITS, **config}
        self._connector: Connector | None = None
        self._schemas: dict[str, tuple[int, Any]] = {}
        scenario.create_topic(partitions)

    # The connector

    @property
    def connector(self) -> Connector:
        return self._connector or self.start()

    def start(self, *arguments: str | Path, **options: Any) -> Connector:
        self._connector = self.scenario.start(self.config, *arguments, **options)
        return self._connector

    def start_beside(self, other: "Feed") -> None:
        """Creates the connector on another feed's worker."""
        config = self.scenario.config(self.config)
        self._connector = other.connector.worker.create(self.scenario.name, config)

    def stop(self) -> None:
        # A worker that has only just started would die of the signal.
        self.connector.worker.request("GET", "/health")
        assert self.connector.worker.terminate() == 0

    def restart(self, **options: Any) -> None:
        self._connector = self.scenario.restart(**options)

    def reconfigure(self, overrides: Config) -> None:
        self.config |= overrides
        self.connector.reconfigure(self.scenario.config(self.config))
        self.connector.await_state("RUNNING")

    def index_files(self) -> list[Path]:
        return sorted((self.scenario.data_dir / "spill/cache").glob("*.index"))

    def lose_index(self) -> None:
        """Restarts the worker without its key index."""
        self.stop()
        (index,) = self.index_files()
        for file in index.parent.glob(f"{index.name}*"):
            file.unlink()
        self.restart()

    def report(self, section: str) -> dict[str, Any]:
        return self.connector.tables()[self.scenario.table_name][section]

    # The topic

    def send(self, *changes: Change, partition: int = 0, **fields: Any) -> None:
        self.send_all(changes, partition, **fields)

    def send_all(self, changes: Iterable[Change], partition: int = 0, **fields: Any) -> None:
        records = ((self._bytes(key), self._bytes(value)) for key, value in changes)
        self.scenario.producer.send_keyed(self.scenario.topic, records, partition, **fields)

    def _bytes(self, part: Part) -> bytes | None:
        if not isinstance(part, tuple):
            return part
        schema_id, parsed = self._register(part[0])
        datum = io.BytesIO()
        fastavro.schemaless_writer(datum, parsed, part[1])
        return framed(schema_id, datum.getvalue())

    def _register(self, schema: AvroSchema) -> tuple[int, Any]:
        text = repr(schema)
        if text not in self._schemas:
            (schema_id,) = self.scenario.register(schema)
            self._schemas[text] = schema_id, fastavro.parse_schema(schema)
        return self._schemas[text]

    def await_read(self, *partitions: int) -> None:
        """Waits until all changes so far have been read, and commits nothing.

        It sends tombstones for an `id` that no row has, under key schemas of their own. A task
        that looks up the second is done with the batch of the first.
        """
        self.connector.worker.await_url()
        fetched = self.scenario.registry
        for partition in 2 * list(partitions or self.scenario.partitions):
            marker = KEY | {"doc": str(uuid.uuid4())}
            self.send(((marker, {"id": -1}), None), partition=partition)
            wanted, _ = self._register(marker)
            self.scenario.wait_for("a key's schema", lambda n=wanted: n in fetched.fetched_ids)

    # Commits

    def commit(self) -> None:
        """Commits until the whole topic is in the table."""
        topic, connector = self.scenario.topic, self.connector
        ends = {(topic, p): end for p, end in self.scenario.kafka.end_offsets(topic).items() if end}

        def caught_up() -> bool:
            status = connector.status()["connector"]
            assert status["state"] != "FAILED", status["trace"]
            return connector.commit().items() >= ends.items()

        self.scenario.wait_for(f"a commit of {ends}", caught_up)

    def apply(self, *changes: Change, **options: Any) -> None:
        self.send(*changes, **options)
        self.commit()

    def apply_at_once(self, *changes: Change) -> None:
        """As `apply`, in a single commit. See `await_read` for what that adds to the topic."""
        self.send(*changes)
        self.await_read()
        self.commit()

    def kill_at_failpoint(self) -> None:
        """Commits all that was sent on a worker with `stop_at`, and kills it there."""
        self.await_read()
        self.connector.commit_until_suspended()
        self.connector.worker.kill()

    # The table

    def rows(
        self, *columns: str, name: str | None = None, branch: str = "main", java: bool = False
    ) -> list[tuple[Any, ...]]:
        """Audits the table's files, and returns its sorted rows, by default as (id, qty)."""
        name, columns = name or self.scenario.table_name, columns or ("id", "qty")
        table = self.scenario.catalog.load(name)
        for faults in (file_faults, delete_faults, summary_faults):
            assert faults(table, branch) == []
        rows = tuples(read_rows(table, branch, selected_fields=columns), *columns)
        if java:
            assert tuples(read_rows_in_java(self.scenario.catalog, name), *columns) == rows
        return rows

    def reasons(self) -> dict[int, str]:
        """Why each record in the dead-letter table was rejected, by its offset."""
        letters = read_rows(self.scenario.catalog.load(self.scenario.dead_letter_table))
        reasons = {letter["offset"]: letter["reason"] for letter in letters}
        assert len(reasons) == len(letters)
        return reasons

    def assert_rejected(self, words: dict[int, str]) -> None:
        """Just these offsets were rejected, each for a reason that holds its word."""
        reasons = self.reasons()
        assert reasons.keys() == words.keys()
        assert {at: reason for at, reason in reasons.items() if words[at] not in reason} == {}


def tuples(rows: Iterable[Row], *columns: str) -> list[tuple[Any, ...]]:
    return sorted(tuple(row[column] for column in columns) for row in rows)
