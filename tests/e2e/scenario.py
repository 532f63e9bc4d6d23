"""One test's world: a topic, a connector and a table under names of their own, and its workers.

The scenario remembers the id of every event that it produces, and `await_each_once` holds the table
to that.
"""

import copy
import itertools
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest
import requests
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot

from schemas import EVENT, ORDER, TAGGED_EVENT, encode, event, tagged_event
from stack.catalogs import Catalog
from stack.kafka import Kafka
from stack.producer import AvroProducer, AvroSchema, framed
from stack.proxy import Proxy
from stack.registry import Registry
from stack.tables import Row, file_faults, history, live_files, read_rows, stored_offsets
from stack.waiting import PATIENCE_SECONDS, wait_for
from stack.worker import Connector, Worker

# An interval that no test outlasts, so that the test decides when a commit happens.
NO_TIMED_COMMITS = {"iceberg.control.commit.interval-ms": "3600000"}

Config = Mapping[str, str | None]


def on_catalogs(*kinds: str) -> pytest.MarkDecorator:
    """Runs a test on each of "embedded", "sqlite" (shared by workers) and "rest" that is named."""
    return pytest.mark.parametrize("scenario", kinds, indirect=True)


on_both_catalogs = on_catalogs("embedded", "rest")
on_shared_catalogs = on_catalogs("sqlite", "rest")


class Scenario:
    def __init__(
        self, kafka: Kafka, rest_url: str, catalog_kind: str, folder: Path, resources: ExitStack
    ) -> None:
        self.kafka = kafka
        self.folder = folder
        self.data_dir = folder / "data"
        self.resources = resources
        self.registry = resources.enter_context(Registry())
        self.producer = self.new_producer()
        self.workers: list[Worker] = []
        self._rest_url = rest_url
        self.catalog = {
            "embedded": lambda: Catalog.embedded(self.data_dir),
            "sqlite": lambda: Catalog.sqlite(folder / "shared"),
            "rest": lambda: Catalog.rest(rest_url),
        }[catalog_kind]()
        self._take_new_names()

    def sibling(self) -> "Scenario":
        """Another topic, connector and table on the same services and workers."""
        sibling = copy.copy(self)
        sibling._take_new_names()
        return sibling

    def _take_new_names(self) -> None:
        self.name = self.namespace = f"n{uuid.uuid4().hex[:10]}"
        self.group = f"connect-{self.name}"
        self.topic = f"{self.name}-events"
        self.table_name = f"{self.namespace}.events"
        self.dead_letter_topic = f"{self.name}-dead-letters"
        self.dead_letter_table = f"{self.namespace}.dead_letters"
        self.partitions = range(0)
        self.expected_ids: set[int] = set()
        self.ids_by_kind: dict[str | None, list[int]] = {}
        self._ids = itertools.count()
        self._end_markers = 0

    # Services and workers

    def proxy(self, url: str) -> Proxy:
        return self.resources.enter_context(Proxy(url))

    def proxy_catalog(self) -> Proxy:
        """Moves the scenario to the REST catalog, with a proxy in front of it for connectors."""
        proxy = self.proxy(self._rest_url)
        self.catalog = Catalog.rest(self._rest_url, proxy.url)
        return proxy

    def start_worker(
        self,
        *arguments: str | Path,
        data_dir: str = "data",
        stop_at: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Worker:
        """Starts `frazil run`. A worker on a data dir that was used before is a restart."""
        env = {**(env or {}), **({"FRAZIL_STOP_AT": stop_at} if stop_at else {})}
        servers = self.kafka.bootstrap_servers
        return self._own(Worker.run(servers, self.folder / data_dir, self._log(), arguments, env))

    def start_binary(self, *arguments: str | Path, env: Mapping[str, str] | None = None) -> Worker:
        """Starts `frazil` with these arguments and no others."""
        return self._own(Worker(arguments, self._log(), env))

    def _log(self) -> Path:
        return self.folder / f"worker-{len(self.workers) + 1}.log"

    def _own(self, worker: Worker) -> Worker:
        self.workers.append(worker)
        return self.resources.enter_context(worker)

    def config(self, overrides: Config | None = None) -> dict[str, str]:
        """The connector's config. An override of None removes the key."""
        config = {
            "connector.class": "iceberg",
            "topics": self.topic,
            "iceberg.tables": self.table_name,
            "value.converter.schema.registry.url": self.registry.url,
            "iceberg.control.commit.interval-ms": "300",
            # The group forgets a killed worker after two seconds.
            "consumer.override.session.timeout.ms": "2000",
            "consumer.override.heartbeat.interval.ms": "300",
            **self.catalog.connector_config,
            **(overrides or {}),
        }
        return {key: value for key, value in config.items() if value is not None}

    def by_kind(self) -> Config:
        """Overrides that send each order to the table that is named for its kind."""
        pattern = f"{self.namespace}.{{field:kind}}"
        return {"iceberg.tables": None, "iceberg.tables.name-pattern": pattern}

    def tolerant(self, *, table: bool = True, topic: bool = False) -> Config:
        """Overrides that send rejected records to the dead-letter table, the topic, or both."""
        return {
            "errors.tolerance": "all",
            "errors.deadletterqueue.table.name": self.dead_letter_table if table else None,
            "errors.deadletterqueue.topic.name": self.dead_letter_topic if topic else None,
        }

    def start(self, overrides: Config | None = None, *arguments: str, **options: Any) -> Connector:
        """Starts a worker, as `start_worker` does, and creates the connector on it."""
        return self.start_worker(*arguments, **options).create(self.name, self.config(overrides))

    def restart(self, **options: Any) -> Connector:
        """Starts a worker on a data dir that already holds the connector."""
        return self.start_worker(**options).connector(self.name)

    def start_until(
        self, failpoint: str, overrides: Config | None = None, **options: Any
    ) -> Worker:
        """As `start`, but returns once the worker has suspended itself at the failpoint."""
        worker = self.start_worker(stop_at=failpoint, **options)
        worker.await_url()

        def create() -> None:
            # The worker may be suspended, and later killed, before it has answered.
            with suppress(requests.RequestException):
                body = {"name": self.name, "config": self.config(overrides)}
                worker.request("POST", "/connectors", body)

        threading.Thread(target=create, daemon=True).start()
        worker.await_suspended()
        return worker

    # The topic

    def create_topic(self, partitions: int = 1, config: Mapping[str, str] | None = None) -> None:
        self.kafka.create_topic(self.topic, partitions, config)
        self.partitions = range(partitions)

    def new_producer(self, settings: Mapping[str, Any] | None = None) -> AvroProducer:
        return AvroProducer(self.kafka.bootstrap_servers, self.registry.url, settings)

    def expect(self, count: int) -> list[int]:
        """New ids, which the table is from now on expected to hold."""
        ids = list(itertools.islice(self._ids, count))
        self.expected_ids.update(ids)
        return ids

    def produce(self, count: int, *, tagged: bool = False, topic: str | None = None) -> list[int]:
        """Deals numbered events to all partitions. Tagged events have one more optional field."""
        schema, make = (TAGGED_EVENT, tagged_event) if tagged else (EVENT, event)
        ids = self.expect(count)
        self.producer.send(topic or self.topic, schema, map(make, ids), self.partitions)
        return ids

    def produce_orders(self, *kinds: str | None) -> list[int]:
        """Sends an order of each kind in turn, once for every partition."""
        orders = []
        for kind in kinds:
            ids = self.expect(len(self.partitions))
            self.ids_by_kind.setdefault(kind, []).extend(ids)
            orders += [{"id": number, "kind": kind} for number in ids]
        self.producer.send(self.topic, ORDER, orders, self.partitions)
        return [order["id"] for order in orders]

    def register(self, *schemas: AvroSchema) -> list[int]:
        """Gives the schemas their ids, so that each is newer than the one before."""
        return [self.producer.register(f"{self.topic}-value", s).schema_id for s in schemas]

    def payload(self, schema: AvroSchema, value: object) -> bytes:
        """The bytes that a producer would send."""
        (schema_id,) = self.register(schema)
        return framed(schema_id, encode(schema, value))

    def send_in_turn(self, *steps: tuple[AvroSchema, Row]) -> list[Row]:
        """Sends each value once the one before is committed, and returns all rows by `id`."""
        for count, (schema, value) in enumerate(steps, len(self.ids()) + 1):
            self.producer.send(self.topic, schema, [value])
            rows = self.await_rows(count)
        return rows

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Keeps a trickle of events flowing to every partition."""
        done = threading.Event()

        def trickle() -> None:
            while not done.wait(0.05):
                self.produce(2 * len(self.partitions))

        with ThreadPoolExecutor(1) as background:
            stream = background.submit(trickle)
            try:
                yield
            finally:
                done.set()
            stream.result()

    def send_until_seen(self, schema: dict[str, Any], values: list[Any], partition: int) -> None:
        """Sends values under a schema id of their own, and waits until a worker looks it up."""
        unique = {**schema, "doc": str(uuid.uuid4())}
        schema_id = self.producer.register(f"{self.topic}-value", unique).schema_id
        self.producer.send(self.topic, unique, values, [partition])
        self.wait_for("a schema look-up", lambda: schema_id in self.registry.fetched_ids)

    def await_read(self) -> set[int]:
        """Waits until all events so far have been read, committed or not, and returns their ids.

        A task that looks up the schema of a second marker is done with the batch of the first.
        """
        read = set(self.expected_ids)
        for partition in [*self.partitions, *self.partitions]:
            self.send_until_seen(EVENT, [event(*self.expect(1))], partition)
        return read

    def await_end(self, connector: Connector) -> None:
        """Waits until the connector has read the whole topic, and adds no row to find that out.

        It goes by the count of skipped tombstones, so the connector must have read the topic from
        the start since it last started.
        """
        for partition in self.partitions:
            self.producer.send_raw(self.topic, [None], partition, key=b"end")
        self._end_markers += len(self.partitions)

        def tombstones() -> int:
            return connector.status()["connector"].get("skipped", {}).get("tombstones", 0)

        self.wait_for("the topic to be read", lambda: tombstones() >= self._end_markers)

    def commit_to_the_end(self, connector: Connector) -> Table:
        """As `await_end`, and then makes one commit of everything."""
        self.await_end(connector)
        connector.commit()
        return self.table()

    def floor(self) -> dict[int, int]:
        commits = self.kafka.group_offsets(self.group, self.topic)
        return {partition: commit.offset for partition, commit in commits.items()}

    def await_members(self, count: int) -> None:
        """Waits until this many members of the connector's group share all the partitions."""

        def settled() -> bool:
            owned = self.kafka.group_members(self.group)
            return len(owned) == count and all(owned) and sum(owned) == len(self.partitions)

        self.wait_for(f"{count} members in {self.group}", settled)

    # The table

    def table(self) -> Table:
        return self.catalog.load(self.table_name)

    def ids(self, name: str | None = None) -> list[int]:
        """The sorted ids that the table holds now."""
        table = self.catalog.find(name or self.table_name)
        rows = read_rows(table, selected_fields=("id",)) if table else []
        return sorted(row["id"] for row in rows)

    def await_commit(self) -> None:
        """Waits for one more snapshot than the table has now."""

        def snapshots() -> int:
            table = self.catalog.find(self.table_name)
            return len(table.snapshots()) if table else 0

        before = snapshots()
        self.wait_for("another snapshot", lambda: snapshots() > before)

    def await_table(self, rows: int, name: str | None = None, branch: str = "main") -> Table:
        """Waits until the table has at least this many rows, and checks its files."""
        name = name or self.table_name
        counts = {None: 0}

        def filled() -> Table | None:
            table = self.catalog.find(name)
            head = table.snapshot_by_name(branch) if table else None
            if head is None:
                return None
            if head.snapshot_id not in counts:
                counts[head.snapshot_id] = sum(f.record_count for f in live_files(table, branch))
            return table if counts[head.snapshot_id] >= rows else None

        table = self.wait_for(lambda: f"{rows} rows in {name}; saw {[*counts.values()]}", filled)
        assert file_faults(table, branch) == []
        return table

    def await_rows(self, count: int, name: str | None = None) -> list[Row]:
        """Waits for this many rows, and returns them in the order of their `id`."""
        return sorted(read_rows(self.await_table(count, name)), key=lambda row: row["id"])

    def await_letters(self, count: int) -> list[Row]:
        """Waits for this many rows in the dead-letter table, and returns them by position."""
        rows = read_rows(self.await_table(count, self.dead_letter_table))
        return sorted(rows, key=lambda row: (row["partition"], row["offset"]))

    def await_each_once(
        self, name: str | None = None, branch: str = "main", ids: Iterable[int] | None = None
    ) -> Table:
        """Waits until the table holds every expected event, or just `ids`, and no more."""
        expected = self.expected_ids if ids is None else set(ids)
        table = self.await_table(len(expected), name, branch)
        found = Counter(row["id"] for row in read_rows(table, branch, selected_fields=("id",)))
        faults = {
            "lost": sorted(expected - found.keys()),
            "doubled": sorted(number for number, times in found.items() if times > 1),
            "unexpected": sorted(found.keys() - expected),
        }
        assert faults == {"lost": [], "doubled": [], "unexpected": []}
        _assert_offsets_cover_the_rows(history(table, branch), self.name)
        return table

    def await_orders(self, *kinds: str) -> None:
        """Waits until the table of each kind holds every order of that kind once."""
        for kind in kinds:
            self.await_each_once(f"{self.namespace}.{kind}", ids=self.ids_by_kind[kind])

    def prove_recovery(self, name: str | None = None) -> Table:
        """Checks each-once behind new events on every partition.

        A table that was already complete would pass before the worker had done anything. Whatever
        the worker reads again, it commits no later than these.
        """
        self.produce(2 * len(self.partitions))
        return self.await_each_once(name)

    def wait_for(
        self,
        what: str | Callable[[], str],
        probe: Callable[[], Any],
        timeout: float = PATIENCE_SECONDS,
    ) -> Any:
        """As `stack.waiting.wait_for`, but gives up once the connector or all workers are dead."""
        attempts = itertools.count(1)

        def watched() -> Any:
            result = probe()
            if not result and next(attempts) % 10 == 0:
                self._require_hope()
            return result

        return wait_for(what, watched, timeout)

    def _require_hope(self) -> None:
        alive = [worker for worker in self.workers if worker.exit_code is None]
        assert alive, "every worker has exited"
        for worker in alive:
            if worker.is_suspended:
                continue
            with suppress(requests.RequestException):
                status = worker.request("GET", f"/connectors/{self.name}/status", timeout=1).json()
                assert status.get("connector", {}).get("state") != "FAILED", status["connector"]


def _assert_offsets_cover_the_rows(snapshots: Sequence[Snapshot], connector: str) -> None:
    """Offsets never fall, and no snapshot adds more rows than its offsets advance.

    Rows beyond the stored offsets would be doubled by a crash, whether or not one has happened.
    A compaction adds only the rows that it does not also take away.
    """
    before: dict[tuple[str, int], int] = {}
    for snapshot in snapshots:
        if after := stored_offsets(snapshot, connector):
            assert all(after.get(key, -1) >= offset for key, offset in before.items()), after
            added = int(snapshot.summary["added-records"] or 0)
            if snapshot.summary.operation == Operation.REPLACE:
                added -= int(snapshot.summary["deleted-records"] or 0)
            assert added <= sum(after.values()) - sum(before.values()), (added, before, after)
            before = after
