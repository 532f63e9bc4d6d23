"""One run of Frazil: a fresh worker drains the topic. For `events`, another one idles first."""

import time
from dataclasses import replace
from pathlib import Path

from bench import key_index
from bench.driving import (
    audit,
    await_drained,
    await_health,
    await_read,
    config,
    fresh_name,
    start_worker,
    stop,
)
from bench.measure import Figures, rss_mib
from bench.remote import Lake, Remote
from bench.topic import PARTITIONS, Topic
from bench.variants import Variant
from bench.workloads import REPARTITION_TOPIC, UPSERT
from stack.worker import Connector

SETTLE_SECONDS = 5
AFTER_DRAIN_SECONDS = 10

# What the worker reports under `buffering` for each table.
BUFFERING_COUNTERS = ["spills", "spilled_bytes", "merges", "preemptions", "fallbacks"]


def run(topic: Topic, folder: Path, tasks: int) -> Figures:
    idle = _idle(topic, folder / "idle", tasks) if topic.workload.measures_idling else {}
    return _drain(topic, folder / "drain", tasks) | idle


def run_variant(variant: Variant, topic: Topic, folder: Path, tasks: int) -> Figures:
    return run(replace(topic, workload=variant.applied_to(topic.workload)), folder, tasks)


def run_remote(remote: Remote, topic: Topic, folder: Path, tasks: int) -> Figures:
    topic = replace(topic, workload=replace(topic.workload, measures_idling=False))
    with remote.started(folder) as lake:
        return _drain(topic, folder / "drain", tasks, lake)


def _idle(topic: Topic, folder: Path, tasks: int) -> Figures:
    empty_topic = fresh_name()
    topic.kafka.create_topic(empty_topic, PARTITIONS)
    started = time.monotonic()
    with start_worker(topic, folder) as worker:
        await_health(worker)
        figures = {"startup_seconds": time.monotonic() - started}

        time.sleep(SETTLE_SECONDS)
        figures["idle_rss_mib"] = rss_mib(worker)

        worker.create(fresh_name(), config(topic, tasks) | {"topics": empty_topic}).await_healthy()
        time.sleep(SETTLE_SECONDS)
        figures["idle_connector_rss_mib"] = rss_mib(worker)
    return figures


def _drain(topic: Topic, folder: Path, tasks: int, lake: Lake | None = None) -> Figures:
    its_config = config(topic, tasks) | (lake.connector_config if lake else {})
    started = time.monotonic()
    with start_worker(topic, folder) as worker:
        await_health(worker)
        connector = worker.create(fresh_name(), its_config)
        if topic.workload.commits_at_the_end:
            await_read(topic, connector)
            connector.commit()
        await_drained(topic, connector)
        wall_seconds = time.monotonic() - started

        afterwards = _buffering(connector)
        if topic.workload.name == UPSERT.name:
            afterwards["index_bytes_per_key"] = key_index.bytes_per_key(connector)
        if topic.workload.measures_idling:
            time.sleep(AFTER_DRAIN_SECONDS)
            afterwards["after_drain_rss_mib"] = rss_mib(worker)

        usage = stop(worker)

    # The broker would keep its last segments, which can be as large as the source.
    if hop := its_config.get(REPARTITION_TOPIC):
        topic.kafka.delete_topic(hop)

    audited = audit(topic, folder, tasks, lake.python_properties if lake else None)
    return usage.figures(topic.records, wall_seconds) | audited | afterwards


def _buffering(connector: Connector) -> Figures:
    """Each counter, summed over the tables."""
    tables = connector.tables().values()
    return {name: sum(table["buffering"][name] for table in tables) for name in BUFFERING_COUNTERS}
