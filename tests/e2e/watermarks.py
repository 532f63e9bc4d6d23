"""A feed of events that have times, and what a table says of its watermark.

Tests write a time as "09:30", which is on 1 June 2020 in UTC, or in full as ISO-8601.
"""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot

from changes import PARTITION_BY, Change, Feed, debezium, item, key, tombstone
from scenario import Config, Scenario
from schemas import described, logical, optional, record
from stack.tables import history
from stack.worker import Connector, Worker

Time = str | datetime

WATERMARK = "frazil.watermark"
FINALIZED = "frazil.finalized-through"
VALID_THROUGH = "kafka.connect.valid-through-ts"
EVENT_TIME = "frazil.event-time"
LATE_RECORDS = "frazil.late-records"

TIMESTAMP = logical("long", "timestamp-millis")
CLICK = record("Click", id="long", at=optional(TIMESTAMP), kind=optional("string"))
_TIMED_SOURCE = record(
    "Source", db="string", table="string", ts_ms="long", snapshot=optional("string")
)


def options(**values: object) -> Config:
    """Per-table options for every table. None leaves one at its default."""
    return {
        f"iceberg.tables.default-{name.replace('_', '-')}": None if value is None else str(value)
        for name, value in values.items()
    }


# A partition's frontier is then the least time in its last commit.
LAST_COMMIT_ONLY = options(watermark_window_commits=1)
HOURLY = {PARTITION_BY: "hour(at)"}
SOON_IDLE = options(watermark_idle_ms=500)
NEVER_IDLE = options(watermark_idle_ms=3_600_000)


def moment(time: Time) -> datetime:
    if isinstance(time, datetime):
        return time
    return datetime.fromisoformat(time if "-" in time else f"2020-06-01T{time}").replace(tzinfo=UTC)


def millis(time: Time) -> int:
    return round(moment(time).timestamp() * 1000)


def iso(time: Time) -> str:
    return moment(time).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parsed(snapshot: Snapshot, name: str) -> dict[str, Any] | None:
    """A summary entry that holds JSON."""
    return json.loads(snapshot.summary[name] or "null")


def published(table: Table, branch: str = "main") -> str | None:
    """The watermark at the head of a branch. The table's properties must agree with its summary."""
    summary = history(table, branch)[-1].summary
    suffix = "" if branch == "main" else f"@{branch}"
    for name in (WATERMARK, FINALIZED, VALID_THROUGH):
        assert table.properties.get(name + suffix) == summary[name], name
    assert summary[VALID_THROUGH] == summary[WATERMARK]
    return summary[WATERMARK]


def assert_sound(table: Table) -> None:
    """The watermark never fell, and no row came behind it, going by the rows themselves."""
    before, seen = "", set()
    for snapshot in history(table):
        rows = table.scan(snapshot_id=snapshot.snapshot_id).to_arrow().to_pylist()
        assert [row for row in rows if row["id"] not in seen and iso(row["at"]) < before] == []
        assert snapshot.summary[LATE_RECORDS] is None
        after = snapshot.summary[WATERMARK] or ""
        assert after >= before
        before, seen = after, {row["id"] for row in rows}


def start_waiting(scenario: Scenario, url: str, *arguments: str) -> Worker:
    """Starts `frazil wait` for the scenario's connector and table."""
    return scenario.start_binary(
        "wait", scenario.name, scenario.table_name, "--url", url, *arguments
    )


class Timed(Feed):
    """By default it appends to a table of hourly partitions, with a window of one commit."""

    def __init__(self, scenario: Scenario, config: Config | None = None, partitions: int = 1):
        super().__init__(scenario, {**HOURLY, **LAST_COMMIT_ONLY, **(config or {})}, partitions)

    # The topic

    def clicks(self, *times: Time | None, kind: str | None = None) -> list[Change]:
        rows = [
            {"id": number, "at": time and millis(time), "kind": kind}
            for number, time in zip(self.scenario.expect(len(times)), times, strict=True)
        ]
        return [(key(row["id"]), (CLICK, row)) for row in rows]

    def emit(self, *times: Time | None, partition: int = 0, kind: str | None = None) -> None:
        self.send(*self.clicks(*times, kind=kind), partition=partition)

    def feed(self, *changes: Change, partition: int = 0, **fields: Any) -> None:
        """Sends changes, and waits until they have been read. It commits nothing."""
        before = self._tombstones()
        self.send(*changes, tombstone(-1), partition=partition, **fields)
        self.scenario.wait_for("the rows to be read", lambda: self._tombstones() > before)

    def _tombstones(self) -> int:
        return self.connector.status()["connector"].get("skipped", {}).get("tombstones", 0)

    def add(self, *times: Time | None, partition: int = 0, kind: str | None = None) -> None:
        """Makes one commit of rows with these times, and of whatever else has been read."""
        self.feed(*self.clicks(*times, kind=kind), partition=partition)
        self.connector.commit()

    def commit_until(self, what: str, reached: Callable[[], Any]) -> None:
        def probe() -> Any:
            self.connector.commit()
            return reached()

        self.scenario.wait_for(what, probe)

    # The table

    def table(self, name: str | None = None) -> Table:
        """The scenario's table, or the one with this name in its namespace."""
        full_name = f"{self.scenario.namespace}.{name}" if name else self.scenario.table_name
        return self.scenario.catalog.load(full_name)

    def head(self, name: str | None = None) -> Snapshot:
        return self.table(name).current_snapshot()

    def watermark(self, name: str | None = None) -> str | None:
        return published(self.table(name))

    def await_watermark(self, time: Time, name: str | None = None) -> None:
        def reached() -> bool:
            self.connector.commit()
            return self.watermark(name) == iso(time)

        self.scenario.wait_for(lambda: f"watermark {time}, not {self.watermark(name)}", reached)

    def await_idleness(self) -> None:
        """Waits until the newest snapshot has no rows, as that of a partition that falls idle."""

        def is_empty() -> bool:
            summary = self.head().summary
            return summary.operation != Operation.REPLACE and summary[EVENT_TIME] is None

        self.commit_until("a commit without data", is_empty)

    # The tables route

    def state(self, connector: Connector | None = None) -> dict[str, Any]:
        return (connector or self.connector).tables()[self.scenario.table_name]["watermark"]

    def await_holder(self, asked: Connector | None = None, /, **expected: Any) -> None:
        """Waits until `held_by` has these fields."""

        def matches() -> bool:
            return expected.items() <= (self.state(asked)["held_by"] or {}).items()

        self.scenario.wait_for(lambda: f"{expected} in {self.state(asked)}", matches, 20)


def change(op: str, number: int, time: Time, snapshot: str | None = None, qty: int = 0) -> Change:
    """A Debezium event for one item, made in the database at `time`."""
    image = item(number, qty)
    before, after = (image, None) if op == "d" else (None, image)
    own_key, (schema, value) = debezium(op, after, before=before)
    value["source"] |= {"ts_ms": millis(time), "snapshot": snapshot}
    return own_key, (described(schema, "source", type=_TIMED_SOURCE), value)
