"""One run of Frazil: a fresh worker drains the topic. For `events`, another one idles first."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from dataclasses import replace
from pathlib import Path

from bench.measure import Figures, await_usage, on_two_cores, poll, rss_mib
from bench.topic import PARTITIONS, Topic
from bench.variants import Variant
from stack.waiting import PATIENCE_SECONDS
from stack.worker import Connector, Worker

COMMIT_INTERVAL_MS = 10_000
SETTLE_SECONDS = 5
AFTER_DRAIN_SECONDS = 10
OFFSET_POLL_SECONDS = 0.25

# What the worker reports under `buffering` for each table.
BUFFERING_COUNTERS = ["spills", "spilled_bytes", "merges", "preemptions", "fallbacks"]


def run(topic: Topic, folder: Path, tasks: int) -> Figures:
    idle = _idle(topic, folder / "idle", tasks) if topic.workload.measures_idling else {}
    return _drain(topic, folder / "drain", tasks) | idle


def run_variant(variant: Variant, topic: Topic, folder: Path, tasks: int) -> Figures:
    return run(replace(topic, workload=variant.applied_to(topic.workload)), folder, tasks)


def _idle(topic: Topic, folder: Path, tasks: int) -> Figures:
    empty_topic = _fresh_name()
    topic.kafka.create_topic(empty_topic, PARTITIONS)
    started = time.monotonic()
    with _start_worker(topic, folder) as worker:
        _await_health(worker)
        figures = {"startup_seconds": time.monotonic() - started}

        time.sleep(SETTLE_SECONDS)
        figures["idle_rss_mib"] = rss_mib(worker)

        worker.create(
            _fresh_name(), _config(topic, tasks) | {"topics": empty_topic}
        ).await_healthy()
        time.sleep(SETTLE_SECONDS)
        figures["idle_connector_rss_mib"] = rss_mib(worker)
    return figures


def _drain(topic: Topic, folder: Path, tasks: int) -> Figures:
    started = time.monotonic()
    with _start_worker(topic, folder) as worker:
        _await_health(worker)
        connector = worker.create(_fresh_name(), _config(topic, tasks))
        _await_drained(topic, connector)
        wall_seconds = time.monotonic() - started

        afterwards = _buffering(connector)
        if topic.workload.measures_idling:
            time.sleep(AFTER_DRAIN_SECONDS)
            afterwards["after_drain_rss_mib"] = rss_mib(worker)

        # `Worker.terminate` would reap the process, and its usage with it.
        os.kill(worker.pid, signal.SIGTERM)
        usage = await_usage(worker)

    audit = [sys.executable, "-m", "bench.audit", str(folder / "data"), topic.workload.name]
    written: Figures = json.loads(subprocess.check_output([*audit, str(topic.records), str(tasks)]))
    return usage.figures(topic.records, wall_seconds) | written | afterwards


def _buffering(connector: Connector) -> Figures:
    """Each counter, summed over the tables."""
    tables = connector.tables().values()
    return {name: sum(table["buffering"][name] for table in tables) for name in BUFFERING_COUNTERS}


def _start_worker(topic: Topic, folder: Path) -> Worker:
    with on_two_cores():
        return Worker.run(
            topic.kafka.bootstrap_servers,
            folder / "data",
            folder / "frazil.log",
            topic.workload.worker_arguments,
        )


def _fresh_name() -> str:
    """A connector's group keeps its offsets, so no two runs may share a name."""
    return f"bench-{uuid.uuid4().hex[:8]}"


def _config(topic: Topic, tasks: int) -> dict[str, str]:
    return {
        "connector.class": "iceberg",
        "tasks.max": str(tasks),
        "topics": topic.name,
        "value.converter.schema.registry.url": topic.registry_url,
        "iceberg.control.commit.interval-ms": str(COMMIT_INTERVAL_MS),
        **topic.workload.connector_config,
    }


def _await_health(worker: Worker) -> None:
    def healthy() -> bool:
        worker.require_alive()
        # Asking for the address before it is logged would wait in coarser steps than these.
        is_listening = "listening on" in worker.log().lower()
        return is_listening and worker.request("GET", "/health").status_code == 200

    poll("the worker to be healthy", healthy, pause=0.005)


def _await_drained(topic: Topic, connector: Connector) -> None:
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
                committed = poll("the next commit", advanced, OFFSET_POLL_SECONDS)
            except TimeoutError as error:
                error.add_note(f"status: {connector.status()}\n{connector.worker.log_tail()}")
                raise
