"""Workers in distributed mode, whose one connector fills one table of the REST catalog."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import requests

from bench.driving import fresh_name, metric
from bench.measure import on_two_cores, poll
from bench.workloads import NAMESPACE
from stack.kafka import Kafka
from stack.process import Process, java
from stack.waiting import PATIENCE_SECONDS
from stack.worker import Connector, Worker

# Each worker has its number in this variable, which a config may read.
NUMBER_VARIABLE = "BENCH_WORKER"
FORMING_PATIENCE_SECONDS = 600

# The catalog parses all of a table's metadata for each request, and may get one from every worker.
_CATALOG_JVM = ("-Xms1g", "-Xmx4g", "-XX:+UseSerialGC")
_SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}


@dataclass(frozen=True)
class CatalogServer:
    process: Process
    url: str

    def call(self, method: str, path: str, body: object = None) -> requests.Response:
        url = f"{self.url}/v1/{path}"
        answer = requests.request(method, url, json=body, timeout=PATIENCE_SECONDS)
        answer.raise_for_status()
        return answer


def log_folder(mode: str) -> Path:
    """An empty folder that outlives the run, so that a long one can be looked into afterwards."""
    folder = Path(os.environ["FRAZIL_CACHE"], "bench-logs", mode).absolute()
    shutil.rmtree(folder, ignore_errors=True)
    return folder


@contextmanager
def rest_catalog(folder: Path, logs: Path) -> Iterator[CatalogServer]:
    folder.mkdir()
    command = [*java("iceberg", "RestCatalogServer", _CATALOG_JVM), str(folder)]
    with Process(command, logs / "rest-catalog.log") as process:
        catalog = CatalogServer(process, process.await_url())
        catalog.call("POST", "namespaces", {"namespace": [NAMESPACE]})
        yield catalog


class Fleet:
    """Makes a topic and a table of its own. Leaving the `with` block kills its workers."""

    def __init__(
        self, kafka: Kafka, catalog: CatalogServer, partitions: int, scratch: Path, logs: Path
    ) -> None:
        # Of the cluster, the topic and the connector.
        self.name = fresh_name()
        # Those that have not been stopped, oldest first.
        self.workers: list[Worker] = []
        self._kafka = kafka
        self._catalog = catalog
        self._partitions = partitions
        self._table = self.name.replace("-", "_")
        self._group = f"connect-{self.name}"
        self._scratch = scratch / self.name
        self._logs = logs
        self._started = 0
        self._lives = ExitStack()
        kafka.create_topic(self.name, partitions)
        table = {"name": self._table, "schema": _SCHEMA}
        catalog.call("POST", f"namespaces/{NAMESPACE}/tables", table)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lives.close()

    @property
    def connector(self) -> Connector:
        return self.workers[0].connector(self.name)

    def add_worker(
        self, arguments: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> Worker:
        """Returns once it listens."""
        number = self._started
        self._started += 1
        with on_two_cores():
            worker = Worker.run(
                self._kafka.bootstrap_servers,
                self._scratch / str(number),
                self._logs / f"worker-{number}.log",
                ["--group-id", self.name, "--secret-env", NUMBER_VARIABLE, *arguments],
                {NUMBER_VARIABLE: str(number), **(env or {})},
            )
        self.workers.append(self._lives.enter_context(worker))
        worker.await_url()
        return worker

    def create_connector(self, settings: Mapping[str, str]) -> None:
        """With a task for each partition, once every worker is known."""
        first = self.workers[0]
        poll(
            "the workers to know of each other",
            lambda: metric(first, "frazil_cluster_workers") == len(self.workers),
            0.5,
            FORMING_PATIENCE_SECONDS,
        )
        usual = {
            "connector.class": "iceberg",
            "tasks.max": str(self._partitions),
            "topics": self.name,
            "value.converter": "json",
            "value.converter.schemas.enable": "false",
            "iceberg.tables": f"{NAMESPACE}.{self._table}",
            "iceberg.catalog.type": "rest",
            "iceberg.catalog.uri": self._catalog.url,
            # As for a table that Frazil has created.
            "iceberg.maintenance.enabled": "true",
        }
        first.create(self.name, {**usual, **settings})

    def await_stable(self) -> None:
        """Waits until the group, the logs and the status all give each worker an equal share."""
        shares = [self._partitions // len(self.workers)] * len(self.workers)

        def is_stable() -> bool:
            self.require_running()
            tasks = self.connector.status()["tasks"]
            return (
                [task["state"] for task in tasks] == ["RUNNING"] * self._partitions
                and len({task["worker_id"] for task in tasks}) == len(self.workers)
                and [partitions_read(worker) for worker in self.workers] == shares
                and self._kafka.group_members(self._group) == shares
            )

        poll("each worker to read its share", is_stable, 0.5, FORMING_PATIENCE_SECONDS)

    def require_running(self) -> None:
        for worker in self.workers:
            worker.require_alive()
        connector = self.connector.status()["connector"]
        if connector["state"] == "FAILED":
            raise AssertionError(f"the connector failed, see {self._logs}: {connector['trace']}")

    def metadata(self) -> tuple[dict[str, Any], int]:
        """The table's, and the size of the answer that carries it."""
        answer = self._catalog.call("GET", f"namespaces/{NAMESPACE}/tables/{self._table}")
        return answer.json()["metadata"], len(answer.content)

    def stop(self) -> int:
        """Sends SIGTERM to all at once, and returns how many did not exit cleanly in time."""
        workers, self.workers = self.workers, []
        for worker in workers:
            worker.require_alive()
            os.kill(worker.pid, signal.SIGTERM)
        deadline = time.monotonic() + PATIENCE_SECONDS
        for worker in workers:
            with suppress(subprocess.TimeoutExpired):
                worker.await_exit(max(deadline - time.monotonic(), 0))
            worker.kill()
        return sum(worker.exit_code != 0 for worker in workers)

    def finish(self, records: int) -> int:
        """Has one more worker commit what the stopped ones left, and returns how much that was.

        Fails unless the table then holds each record once.
        """
        if left := records - self._committed():
            worker = self.add_worker()

            def is_drained() -> bool:
                self.require_running()
                # It is refused until the worker has its partitions.
                with suppress(requests.Timeout):
                    worker.request("POST", f"{self.connector.path}/commit")
                return self._committed() >= records

            poll("the rest to be committed", is_drained, 1, FORMING_PATIENCE_SECONDS)
            self.stop()
        arguments = [self._catalog.url, f"{NAMESPACE}.{self._table}", str(records)]
        subprocess.run([sys.executable, "-m", "bench.once", *arguments], check=True)
        return left

    def _committed(self) -> int:
        commits = self._kafka.group_offsets(self._group, self.name)
        return sum(commit.offset for commit in commits.values())


def readings(worker: Worker) -> list[int]:
    """For each time that it has started to read, the number of its partitions."""
    return [int(count) for count in re.findall(r"\breading partitions=(\d+)", worker.log())]


def partitions_read(worker: Worker) -> int:
    return next(reversed(readings(worker)), 0)
