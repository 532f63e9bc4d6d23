"""What the peers have in common. Each drains a smaller topic first, which is not counted."""

import os
import shlex
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bench.driving import fresh_name
from bench.measure import Figures, Usage, cpu_seconds
from bench.topic import Topic, preload
from bench.workloads import NAMESPACE, Workload
from stack.process import Process

OPTIONS = shlex.split(os.environ.get("FRAZIL_PEER_JVM", "-Xms2g -Xmx2g -XX:+UseParallelGC"))
WARM_UP_SHARE = 0.2
DRAIN_PATIENCE_SECONDS = 3600

# Fewer and larger fetches and polls, as Kafka's guides advise for throughput.
CONSUMER_SETTINGS = {
    "max.poll.records": "5000",
    "fetch.min.bytes": str(1 << 20),
    "receive.buffer.bytes": "-1",
}

_EMPTY_CATALOG = f"""
CREATE TABLE iceberg_tables (
    catalog_name TEXT, table_namespace TEXT, table_name TEXT,
    metadata_location TEXT, previous_metadata_location TEXT, iceberg_type TEXT,
    PRIMARY KEY (catalog_name, table_namespace, table_name));
CREATE TABLE iceberg_namespace_properties (
    catalog_name TEXT, namespace TEXT, property_key TEXT, property_value TEXT);
INSERT INTO iceberg_namespace_properties VALUES ('iceberg', '{NAMESPACE}', 'exists', 'true');
"""


def open_catalog(folder: Path) -> closing[sqlite3.Connection]:
    """It is where Frazil has its embedded one."""
    return closing(sqlite3.connect(folder / "data/catalog.db", timeout=60, isolation_level=None))


def create_catalog(folder: Path) -> dict[str, str]:
    """Returns its properties. A peer's tasks would race to create it, and the loser would fail."""
    data = folder / "data"
    data.mkdir(parents=True)
    with open_catalog(folder) as catalog:
        catalog.executescript(_EMPTY_CATALOG)
    return {
        "catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog",
        "uri": f"jdbc:sqlite:{data}/catalog.db?busy_timeout=60000",
        "jdbc.schema-version": "V1",
        "warehouse": f"file://{data}/warehouse",
        "io-impl": "LocalFileIO",
    }


def table_properties(workload: Workload) -> dict[str, str]:
    return {
        "write.parquet.compression-codec": "zstd",
        "write.parquet.compression-level": "1",
        "write.parquet.row-group-size-bytes": str(workload.row_group_bytes),
    }


def prefixed(prefix: str, settings: dict[str, str]) -> dict[str, str]:
    return {prefix + key: value for key, value in settings.items()}


@contextmanager
def warm_up_topic(topic: Topic) -> Iterator[Topic]:
    records = max(int(topic.records * WARM_UP_SHARE), 1)
    smaller = preload(topic.kafka, topic.registry_url, topic.workload, records, fresh_name())
    try:
        yield smaller
    finally:
        topic.kafka.delete_topic(smaller.name)


class Meter:
    """Counts a process's time from now on. Its peak memory is that of its whole life."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._cpu_before = cpu_seconds(process)
        self._started = time.monotonic()

    def figures(self, records: int) -> Figures:
        used = cpu_seconds(self._process) - self._cpu_before
        usage = Usage(used, self._process.memory_bytes("VmHWM") / 2**20)
        return usage.figures(records, time.monotonic() - self._started)
