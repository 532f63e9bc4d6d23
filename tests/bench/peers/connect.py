"""One run of Kafka Connect: a standalone worker, with the Apache Iceberg sink."""

import json
from functools import cache
from pathlib import Path

from bench.driving import COMMIT_INTERVAL_MS, OFFSET_POLL_SECONDS, audit, fresh_name
from bench.measure import Figures, on_two_cores, poll
from bench.peers import jvm
from bench.topic import Topic
from bench.workloads import EVOLVING, NAMESPACE, Workload
from stack.connect import APACHE_SINK, Connect
from stack.worker import Connector

_WORKER_SETTINGS = {
    "key.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
    "offset.flush.interval.ms": "1000",
    **jvm.prefixed("consumer.", jvm.CONSUMER_SETTINGS),
}


def run(topic: Topic, folder: Path, tasks: int) -> Figures:
    with jvm.warm_up_topic(topic) as warm_up, _start(topic, folder) as worker:
        worker.await_ready()
        first = _create(worker, warm_up, folder / "warm-up", tasks)
        _await_rows(first, warm_up, folder / "warm-up")
        worker.call("DELETE", first.path, expect=204)

        meter = jvm.Meter(worker)
        _await_rows(_create(worker, topic, folder, tasks), topic, folder)
        figures = meter.figures(topic.records)

    # A route's value is the whole name of its table, so those tables have no namespace.
    with jvm.open_catalog(folder) as catalog:
        catalog.execute("UPDATE iceberg_tables SET table_namespace = ?", [NAMESPACE])
    return figures | audit(topic, folder, tasks)


def _start(topic: Topic, folder: Path) -> Connect:
    with on_two_cores():
        return Connect(
            folder,
            topic.kafka.bootstrap_servers,
            _WORKER_SETTINGS,
            jars="connect-peer",
            jvm_options=jvm.OPTIONS,
        )


def _create(worker: Connect, topic: Topic, folder: Path, tasks: int) -> Connector:
    name = fresh_name()
    topic.kafka.create_topic(f"{name}-control")
    config = {
        "connector.class": APACHE_SINK,
        "tasks.max": str(tasks),
        "topics": topic.name,
        "value.converter": "AvroConverter",
        "value.converter.schema.registry.url": topic.registry_url,
        "iceberg.control.topic": f"{name}-control",
        "iceberg.control.commit.interval-ms": str(COMMIT_INTERVAL_MS),
        # The coordinator would otherwise miss files that are announced before it has joined.
        "iceberg.kafka.auto.offset.reset": "earliest",
        "iceberg.tables.auto-create-enabled": "true",
        **jvm.prefixed("iceberg.tables.auto-create-props.", jvm.table_properties(topic.workload)),
        **jvm.prefixed("iceberg.catalog.", jvm.create_catalog(folder)),
    }
    return worker.create(name, config | _tables(topic.workload))


def _tables(workload: Workload) -> dict[str, str]:
    if workload.route_field:
        keys = {".dynamic-enabled": "true", ".route-field": workload.route_field}
    else:
        keys = {"": f"{NAMESPACE}.records"}
    if workload.day_field:
        keys[".default-partition-by"] = f"day({workload.day_field})"
    # Evolution costs time for each record, so it is on only where it is needed.
    if workload is EVOLVING:
        keys |= {".evolve-schema-enabled": "true", ".schema-force-optional": "true"}
    return jvm.prefixed("iceberg.tables", keys)


def _await_rows(connector: Connector, topic: Topic, folder: Path) -> None:
    """Watches the tables, since the sink commits the group's offsets before them."""

    def has_all_rows() -> bool:
        connector.worker.require_alive()
        if failed := [task for task in connector.status()["tasks"] if task["state"] == "FAILED"]:
            raise AssertionError(f"a task of Connect failed: {failed[0]['trace']}")
        return sum(map(_rows, _metadata_files(folder))) >= topic.rows

    poll(
        "Connect to drain the topic",
        has_all_rows,
        4 * OFFSET_POLL_SECONDS,
        jvm.DRAIN_PATIENCE_SECONDS,
    )


def _metadata_files(folder: Path) -> list[str]:
    with jvm.open_catalog(folder) as catalog:
        return [file for (file,) in catalog.execute("SELECT metadata_location FROM iceberg_tables")]


@cache
def _rows(metadata_file: str) -> int:
    snapshots = json.loads(Path(metadata_file.removeprefix("file://")).read_text())["snapshots"]
    return max((int(snapshot["summary"]["total-records"]) for snapshot in snapshots), default=0)
