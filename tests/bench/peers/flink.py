"""One run of Flink: a job manager and a task manager in one JVM, with `DynamicIcebergSink`."""

from pathlib import Path

from bench.driving import COMMIT_INTERVAL_MS, audit, fresh_name
from bench.measure import Figures, on_two_cores, poll
from bench.peers import jvm
from bench.topic import Topic
from bench.workloads import NAMESPACE, UPSERT, Workload
from stack.kafka import as_properties
from stack.process import Process, java

_ONLY_WARNINGS = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
_FLINK_SETTINGS = {
    "execution.checkpointing.interval": f"{COMMIT_INTERVAL_MS} ms",
    # Without it, each record is copied between chained operators.
    "pipeline.object-reuse": "true",
    "restart-strategy.type": "none",
    "rest.bind-address": "127.0.0.1",
    "rest.bind-port": "0",
    "jobmanager.bind-host": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
}


def run_forward(topic: Topic, folder: Path, tasks: int) -> Figures:
    """The writers are chained to the source."""
    return _run(topic, folder, tasks, {})


def run_shuffled(topic: Topic, folder: Path, tasks: int) -> Figures:
    """Rows go to the writers by partition or key, or in turn if their table has neither."""
    is_partitioned = topic.workload.day_field is not None
    return _run(topic, folder, tasks, {"distribution": "hash" if is_partitioned else "none"})


def _run(topic: Topic, folder: Path, tasks: int, settings: dict[str, str]) -> Figures:
    with jvm.warm_up_topic(topic) as warm_up:
        jobs = [
            _write_job(warm_up, folder / "warm-up", tasks, settings),
            _write_job(topic, folder, tasks, settings),
        ]
        options = [*jvm.OPTIONS, _ONLY_WARNINGS, f"-Djava.io.tmpdir={folder}"]
        command = [*java("flink-peer", "FlinkDrain", options), *jobs]
        output = folder / "flink.out"
        with on_two_cores():
            flink = Process(command, folder / "flink.log", stdout_path=output)
        with flink:
            _await_line(flink, output, f"started {topic.name}")
            meter = jvm.Meter(flink)
            _await_line(flink, output, f"drained {topic.name}")
            figures = meter.figures(topic.records)
    return figures | audit(topic, folder, tasks)


def _write_job(topic: Topic, folder: Path, tasks: int, settings: dict[str, str]) -> str:
    consumer = {"bootstrap.servers": topic.kafka.bootstrap_servers, "group.id": fresh_name()}
    job = {
        "topic": topic.name,
        "registry": topic.registry_url,
        "namespace": NAMESPACE,
        "parallelism": str(tasks),
        **_tables(topic.workload),
        **jvm.prefixed("flink.", _FLINK_SETTINGS),
        **jvm.prefixed("consumer.", consumer | jvm.CONSUMER_SETTINGS),
        **jvm.prefixed("catalog.", jvm.create_catalog(folder)),
        **jvm.prefixed("table.", jvm.table_properties(topic.workload)),
    }
    path = folder / "job.properties"
    path.write_text(as_properties(job | settings))
    return str(path)


def _tables(workload: Workload) -> dict[str, str]:
    # Flink cannot move a key to another partition, so its keyed table has none.
    if workload is UPSERT:
        return {"key": "event_id"}
    keys = {"day-of": workload.day_field, "route-by": workload.route_field}
    return {key: value for key, value in keys.items() if value}


def _await_line(flink: Process, output: Path, line: str) -> None:
    def is_printed() -> bool:
        flink.require_alive()
        return line in output.read_text().splitlines()

    poll(f"Flink to print {line!r}", is_printed, 0.05, jvm.DRAIN_PATIENCE_SECONDS)
