"""What a small commit, the key index and its rebuild cost, for a table of `upsert` of one size."""

import os
import shutil
import time
from pathlib import Path
from typing import Any

from bench.driving import audit, await_drained, config, fresh_name, start_worker, stop
from bench.measure import Figures, cpu_seconds, medians, poll
from bench.topic import PARTITIONS, Topic, send_changes
from bench.workloads import UPSERT
from stack.kafka import Kafka
from stack.worker import Connector

CHANGES = 10_000
COMMITS = 5

# Nothing tells when a worker has read the changes. A commit that came too early is not counted.
_READ_SECONDS = 1
_POLL_SECONDS = 0.25
_ON_REQUEST_ONLY_MS = 24 * 3600 * 1000
_PROMPTLY_MS = 1_000


def run(kafka: Kafka, registry_url: str, keys: int, folder: Path, tasks: int) -> Figures:
    topic = Topic(kafka, registry_url, f"{UPSERT.name}-{keys}", UPSERT)
    kafka.create_topic(topic.name, PARTITIONS)
    send_changes(topic, keys, records=keys)

    with start_worker(topic, folder) as worker:
        connector = worker.create(fresh_name(), config(topic, tasks))
        await_drained(topic, connector)

        connector.reconfigure(config(topic, tasks, _ON_REQUEST_ONLY_MS))
        # No commit should compete with the write-back of the load.
        os.sync()
        figures = _time_commits(topic, keys, connector)
        figures["index_bytes_per_key"] = bytes_per_key(connector)

        connector.reconfigure(config(topic, tasks, _PROMPTLY_MS))
        stop(worker)

    figures |= _time_rebuild(topic, keys, connector.name, folder)
    written = audit(topic, folder, tasks)
    return figures | {name: written[name] for name in ["files", "delete_files"]}


def bytes_per_key(connector: Connector) -> float:
    index = poll("the key index's figures", lambda: _table(connector)["key_index"], _POLL_SECONDS)
    return float(index["bytes"] / max(index["keys"], 1))


def _time_commits(topic: Topic, keys: int, connector: Connector) -> Figures:
    # The first one pays for the connector's restart.
    _time_commit(topic, keys, connector)
    commits = []
    for _ in range(3 * COMMITS):
        if commit := _time_commit(topic, keys, connector):
            commits.append(commit)
        if len(commits) == COMMITS:
            return medians(commits)
    raise AssertionError(f"only {len(commits)} commits held all {CHANGES} changes; is it too busy?")


def _time_commit(topic: Topic, keys: int, connector: Connector) -> Figures | None:
    """Sends changes and has them committed. Gives None if that took more than one commit."""
    send_changes(topic, keys, CHANGES)
    time.sleep(_READ_SECONDS)
    stored = _stored_records(connector)

    started = cpu_seconds(connector.worker)
    committed = sum(connector.commit().values())
    spent = cpu_seconds(connector.worker) - started

    def is_drained() -> bool:
        if _stored_records(connector) == topic.records:
            return True
        connector.commit()
        return False

    poll("the table to store the last offsets", is_drained, _POLL_SECONDS)
    if committed - stored != CHANGES:
        return None
    duration_ms = _table(connector)["last_commit"]["duration_ms"]
    return {"commit_ms": duration_ms, "commit_cpu_ms": spent * 1000}


def _time_rebuild(topic: Topic, keys: int, name: str, folder: Path) -> Figures:
    """Restarts the worker without its index, and gives it changes that need one."""
    shutil.rmtree(folder / "data" / "spill" / "cache")
    send_changes(topic, keys, CHANGES)
    with start_worker(topic, folder) as worker:
        connector = worker.connector(name)
        await_drained(topic, connector)
        rebuilt_bytes_per_key = bytes_per_key(connector)
        index = _table(connector)["key_index"]
        usage = stop(worker)
    if index["rebuilds"] != 1:
        raise AssertionError(f"the key index was not rebuilt exactly once: {index}")
    return {
        "rebuild_seconds": index["last_rebuild_ms"] / 1000,
        "rebuild_cpu_seconds": usage.cpu_seconds,
        "rebuild_peak_rss_mib": usage.peak_rss_mib,
        "rebuilt_bytes_per_key": rebuilt_bytes_per_key,
    }


def _stored_records(connector: Connector) -> int:
    """The topic starts at offset 0 and has no gaps, so the table's offsets add up to records."""
    return sum(sum(offsets.values()) for offsets in _table(connector)["offsets"].values())


def _table(connector: Connector) -> dict[str, Any]:
    (table,) = connector.tables().values()
    return table
