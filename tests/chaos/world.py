"""The services, the workers and the connectors of one run."""

import signal
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random

from confluent_kafka import KafkaException
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField

from chaos.broker import LinkedBroker
from chaos.commits import CatalogProxy, Commit, Work
from chaos.feed import Feed
from chaos.pipelines import PARTITIONS, PIPELINES, REPARTITION_TOPIC
from chaos.seat import CATALOG_VARIABLE, SESSION_SECONDS, STORE_VARIABLE, Seat
from stack.catalogs import Catalog
from stack.kafka import Kafka
from stack.registry import Registry
from stack.rest_catalog import RestCatalogServer
from stack.s3 import S3Server
from stack.store_proxy import StoreProxy
from stack.waiting import PATIENCE_SECONDS, wait_for

CATALOG_TIMEOUT_SECONDS = 4

_SETTINGS = {
    "connector.class": "iceberg",
    "tasks.max": str(PARTITIONS),
    "consumer.override.heartbeat.interval.ms": "500",
    "consumer.override.session.timeout.ms": str(SESSION_SECONDS * 1000),
    "iceberg.control.commit.interval-ms": "4000",
    "iceberg.catalog.rest.client.socket-timeout-ms": str(CATALOG_TIMEOUT_SECONDS * 1000),
    # Files and history fill up within minutes, as they otherwise do within days.
    "iceberg.tables.auto-create-props.write.target-file-size-bytes": str(1 << 20),
    "iceberg.tables.auto-create-props.write.metadata.previous-versions-max": "20",
    "iceberg.maintenance.interval-ms": "6000",
    "iceberg.maintenance.cpu-percent": "100",
    "iceberg.maintenance.quiet-ms": "1",
    "iceberg.maintenance.snapshot-max-age-ms": "15000",
    "iceberg.maintenance.snapshot-min-keep": "5",
    "iceberg.maintenance.delete-orphans": "true",
    # No freeze may last a quarter of this.
    "iceberg.maintenance.orphan-min-age-ms": "120000",
}


class World:
    """Once made, records flow and every connector has committed. `resources` ends it all."""

    def __init__(
        self,
        folder: Path,
        resources: ExitStack,
        seed: int,
        workers: int,
        rate: int,
        overrides: Mapping[str, str],
    ) -> None:
        self.commits: list[Commit] = []
        self.format_version = 3 - seed % 2
        self._vacancy = threading.Condition()
        self._taken: set[Seat] = set()
        self._done = threading.Event()

        self.broker = LinkedBroker(folder / "kafka", workers, resources)
        store_url = resources.enter_context(S3Server(folder / "s3")).await_ready()
        catalog_server = resources.enter_context(RestCatalogServer(folder / "catalog", store_url))
        catalog_url = catalog_server.await_url()
        self.catalog = Catalog.rest(catalog_url, f"${{env:{CATALOG_VARIABLE}}}").on_s3(
            store_url, f"${{env:{STORE_VARIABLE}}}"
        )
        # A cold catalog takes longer over its first table than the connectors wait.
        self.catalog.create_table("warm_up.warm_up", Schema(NestedField(1, "id", LongType())))
        registry = resources.enter_context(Registry())
        self.broker.await_started()
        self._kafka = Kafka(self.broker.direct_address)
        for pipeline in PIPELINES:
            self._kafka.create_topic(pipeline.name, PARTITIONS)

        self.seats: list[Seat] = []
        for number, link in enumerate(self.broker.links, 1):
            catalog = resources.enter_context(CatalogProxy(catalog_url, self.commits))
            store = resources.enter_context(StoreProxy(store_url))
            self.seats.append(Seat(folder / f"worker-{number}", link, catalog, store))
            resources.callback(self.seats[-1].end)
        self._create_connectors(registry.url, overrides)

        self.feed = Feed(self.broker.direct_address, registry.url, folder / "ledgers", seed, rate)
        background = resources.enter_context(ThreadPoolExecutor(1))
        self._feeding: Future[None] = background.submit(self.feed.run, self._done)
        resources.callback(self._done.set)
        wait_for("each connector's first commit", self._have_all_committed, 3 * PATIENCE_SECONDS)

    def alarms(self) -> list[str]:
        """Is to be called often, since it also keeps the proxies from hoarding requests."""
        if self._feeding.done():
            self._feeding.result()
        for seat in self.seats:
            seat.catalog.forget()
            seat.store.forget()
        return [alarm for seat in self.seats for alarm in seat.alarms()]

    @contextmanager
    def take_seat(self, dice: Random) -> Iterator[Seat]:
        """A worker whose process no other fault acts on. One is always left alone."""
        with self._vacancy:
            self._vacancy.wait_for(lambda: len(self._taken) < len(self.seats) - 1)
            seat = self.any_seat(dice)
            self._taken.add(seat)
        try:
            yield seat
        finally:
            with self._vacancy:
                self._taken.remove(seat)
                self._vacancy.notify()

    def any_seat(self, dice: Random) -> Seat:
        """A worker that is not being killed or frozen just now."""
        with self._vacancy:
            shuffled = dice.sample(self.seats, len(self.seats))
            return next(seat for seat in shuffled if seat not in self._taken)

    def settle(self) -> list[str]:
        """Ends the feed, has all of it committed and stops the workers. Returns what went wrong."""
        self._done.set()
        self._feeding.result()
        findings = []
        try:
            wait_for(
                lambda: f"the last commits and a clean status: {self._lags()}, {self._troubles()}",
                lambda: not (self._lags() or self._troubles()),
                PATIENCE_SECONDS if self.alarms() else 2 * PATIENCE_SECONDS,
            )
        except TimeoutError as error:
            findings.append(str(error))
        for seat in self.seats:
            if code := seat.end(signal.SIGTERM):
                findings.append(f"{seat.name} exited with {code} at its last SIGTERM")
        return findings

    def _create_connectors(self, registry_url: str, overrides: Mapping[str, str]) -> None:
        shared = _SETTINGS | self.catalog.connector_config
        shared["value.converter.schema.registry.url"] = registry_url
        shared["iceberg.tables.auto-create-props.format-version"] = str(self.format_version)
        for seat in self.seats:
            seat.worker.call("GET", "/health/live")
        for pipeline in PIPELINES:
            self.seats[0].worker.create(pipeline.name, shared | pipeline.config() | dict(overrides))

    def _have_all_committed(self) -> bool:
        if alarms := self.alarms():
            raise AssertionError(alarms)
        tables = {commit.table for commit in self.commits if commit.work == Work.ROWS}
        return all(any(map(pipeline.owns, tables)) for pipeline in PIPELINES)

    def _lags(self) -> list[str]:
        """The first topic that a group's floor has not passed, which it does after the tables."""
        readings = [(pipeline.name, pipeline.name) for pipeline in PIPELINES]
        # It comes last, since it grows until its source has been read.
        readings.append(("repartitioned", REPARTITION_TOPIC))
        for connector, topic in readings:
            try:
                ends = self._kafka.end_offsets(topic)
                floors = self._kafka.group_offsets(f"connect-{connector}", topic)
            except KafkaException as error:
                return [f"{topic}: {error}"]
            reached = {n: floors[n].offset if n in floors else 0 for n in ends}
            if reached != ends:
                return [f"{topic} ends at {ends}, and is committed to {reached}"]
        return []

    def _troubles(self) -> list[str]:
        """The first status that is not clean."""
        for seat in self.seats:
            if seat.worker.exit_code is not None:
                continue
            for pipeline in PIPELINES:
                status = seat.worker.connector(pipeline.name).status()["connector"]
                if status["state"] != "RUNNING" or "waiting_for" in status:
                    return [f"{pipeline.name} is {status['state']}: {status.get('trace')}"]
        return []
