"""Starting a worker on a topic, waiting for it, stopping it and having its tables audited."""

import json
import os
import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path

from bench.measure import Figures, Usage, await_usage, on_two_cores, poll
from bench.topic import Topic
from bench.workloads import REPARTITION_TOPIC
from stack.waiting import PATIENCE_SECONDS
from stack.worker import Connector, Worker

COMMIT_INTERVAL_MS = 10_000
OFFSET_POLL_SECONDS = 0.25
# A commit may have to build a key index first.
COMMIT_PATIENCE_SECONDS = 300
READ_PATIENCE_SECONDS = 1800


def start_worker(topic: Topic, folder: Path) -> Worker:
    with on_two_cores():
        return Worker.run(
            topic.kafka.bootstrap_servers,
            folder / "data",
            folder / "frazil.log",
            topic.workload.worker_arguments,
        )


def fresh_name() -> str:
    """A connector's group keeps its offsets, so no two runs may share a name."""
    return f"bench-{uuid.uuid4().hex[:8]}"


def config(topic: Topic, tasks: int, interval_ms: int = COMMIT_INTERVAL_MS) -> dict[str, str]:
    return {
        "connector.class": "iceberg",
        "tasks.max": str(tasks),
        "topics": topic.name,
        "value.converter.schema.registry.url": topic.registry_url,
        "iceberg.control.commit.interval-ms": str(interval_ms),
        **topic.workload.connector_config,
    }


def await_health(worker: Worker) -> None:
    def healthy() -> bool:
        worker.require_alive()
        # Asking for the address before it is logged would wait in coarser steps than these.
        is_listening = "listening on" in worker.log().lower()
        return is_listening and worker.request("GET", "/health").status_code == 200

    poll("the worker to be healthy", healthy, pause=0.005)


def metric(worker: Worker, name: str) -> float:
    """The sum of its series."""
    metrics = worker.request("GET", "/metrics").text
    return sum(map(float, re.findall(rf"^{name}\b\S* (\S+)", metrics, re.MULTILINE)))


def await_read(topic: Topic, connector: Connector) -> None:
    """Waits until the connector has read every record, committed or not."""

    def has_read_all() -> bool:
        return metric(connector.worker, "frazil_records_read_total") >= topic.records

    poll("the topic to be read", has_read_all, OFFSET_POLL_SECONDS, READ_PATIENCE_SECONDS)


def await_drained(topic: Topic, connector: Connector) -> None:
    """Watches the group's offsets, which follow each table commit and cost the worker nothing."""
    partitions = topic.kafka.partitions(topic.name)
    with topic.kafka.consumer(f"connect-{connector.name}") as consumer:
        committed = 0

        def advanced() -> int | None:
            connector.worker.require_alive()
            commits = consumer.committed(partitions, PATIENCE_SECONDS)
            total = sum(max(commit.offset, 0) for commit in commits)
            return total if total > committed else None

        # The topic starts at offset 0 and has no gaps, so offsets add up to records.
        while committed < topic.records:
            try:
                committed = poll(
                    "the next commit", advanced, OFFSET_POLL_SECONDS, COMMIT_PATIENCE_SECONDS
                )
            except TimeoutError as error:
                error.add_note(f"status: {connector.status()}\n{connector.worker.log_tail()}")
                raise
    if REPARTITION_TOPIC in topic.workload.connector_config:
        _await_rows(topic, connector)


def _await_rows(topic: Topic, connector: Connector) -> None:
    """Waits for what is still in the repartition topic. Its offsets count transaction markers too,
    so they do not add up to records."""

    def has_all_rows() -> bool:
        connector.worker.require_alive()
        return metric(connector.worker, "frazil_rows_committed_total") >= topic.rows

    try:
        poll("the hop to be drained", has_all_rows, OFFSET_POLL_SECONDS, COMMIT_PATIENCE_SECONDS)
    except TimeoutError as error:
        error.add_note(f"status: {connector.status()}\n{connector.worker.log_tail()}")
        raise


def stop(worker: Worker) -> Usage:
    # `Worker.terminate` would reap the process, and its usage with it.
    os.kill(worker.pid, signal.SIGTERM)
    return await_usage(worker)


def audit(topic: Topic, folder: Path, tasks: int, catalog: dict[str, str] | None = None) -> Figures:
    """Fails unless the tables hold what the topic leaves, and returns their figures."""
    arguments = [folder / "data", topic.workload.name, tasks, topic.rows, topic.user_id_sum]
    command = [sys.executable, "-m", "bench.audit", *map(str, arguments), json.dumps(catalog)]
    figures: Figures = json.loads(subprocess.check_output(command))
    return figures
