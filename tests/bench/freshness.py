"""How long a record of `events` takes from its producer to a snapshot that a reader can see.

A record counts from the time at which it was due, so a producer that falls behind counts too.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import quantiles

from bench import replay
from bench.driving import (
    COMMIT_PATIENCE_SECONDS,
    audit,
    await_health,
    await_read,
    config,
    fresh_name,
    start_worker,
    stop,
)
from bench.measure import Figures, poll, progress
from bench.topic import PARTITIONS, Topic, preload
from stack.worker import Connector

INTERVAL_MS = 1000
LOOK_SECONDS = 0.01
# One record in so many of each partition is timed.
SAMPLE_STEP = 100


@dataclass(frozen=True)
class Sighting:
    """When a reader first saw that the table has each partition's records before these offsets."""

    time: float
    offsets: dict[int, int]


def run(backlog: Topic, folder: Path, logs: Path, tasks: int, seconds: int) -> Figures:
    """`logs` is the folder of the broker's partitions."""
    peak = _peak_rate(backlog, folder / "peak", tasks)
    backlog.kafka.delete_topic(backlog.name)
    rate = max(round(peak / 2), 1)
    progress(f"freshness: {rate:,} records a second for {seconds} s")

    kafka = backlog.kafka
    source = preload(kafka, backlog.registry_url, backlog.workload, rate * seconds, fresh_name())
    os.sync()
    topic = replace(source, name=fresh_name())
    kafka.create_topic(topic.name, PARTITIONS)
    with start_worker(topic, folder / "paced") as worker, ThreadPoolExecutor(1) as producer:
        connector = worker.create(fresh_name(), config(topic, tasks, INTERVAL_MS))
        # A floor shows that it has its partitions.
        group = f"connect-{connector.name}"
        poll("a floor", lambda: kafka.group_offsets(group, topic.name), 0.1)
        sending = producer.submit(
            replay.send, logs, source.name, kafka.bootstrap_servers, topic.name, rate
        )
        sightings = list(_watch(connector, folder / "paced", rate * seconds))
        start = sending.result()
        usage = stop(worker)

    delays = list(_delays(sightings, start, rate))
    percentiles = quantiles(delays, n=100)
    return {
        "peak_records_per_second": peak,
        "records_per_second": rate,
        "p50_seconds": percentiles[49],
        "p99_seconds": percentiles[98],
        "longest_seconds": max(delays),
        **usage.figures(topic.records, sightings[-1].time - start),
        **audit(topic, folder / "paced", tasks),
    }


def _peak_rate(backlog: Topic, folder: Path, tasks: int) -> float:
    """The records a second at which a worker with the same interval reads a backlog."""
    with start_worker(backlog, folder) as worker:
        await_health(worker)
        started = time.monotonic()
        await_read(backlog, worker.create(fresh_name(), config(backlog, tasks, INTERVAL_MS)))
        seconds = time.monotonic() - started
        stop(worker)
    return backlog.records / seconds


def _watch(connector: Connector, folder: Path, records: int) -> Iterator[Sighting]:
    """Looks at the catalog as a reader does, until the table has all records."""
    with closing(sqlite3.connect(folder / "data/catalog.db", timeout=60)) as catalog:
        location, visible = "", 0

        def newer_location() -> str | None:
            connector.worker.require_alive()
            rows = catalog.execute("SELECT metadata_location FROM iceberg_tables").fetchall()
            return next((found for (found,) in rows if found != location), None)

        while visible < records:
            location = poll("a commit", newer_location, LOOK_SECONDS, COMMIT_PATIENCE_SECONDS)
            metadata = json.loads(Path(location.removeprefix("file://")).read_text())
            if stored := metadata["properties"].get(f"frazil.offsets.{connector.name}"):
                (topic,) = json.loads(stored)["topics"].values()
                offsets = {int(partition): at for partition, at in topic["next"].items()}
                visible = sum(offsets.values())
                yield Sighting(time.time(), offsets)


def _delays(sightings: list[Sighting], start: float, rate: int) -> Iterator[float]:
    seen: dict[int, int] = {}
    for sighting in sightings:
        for partition, end in sighting.offsets.items():
            for offset in range(seen.get(partition, 0), end, SAMPLE_STEP):
                yield sighting.time - (start + replay.number(partition, offset) / rate)
        seen = sighting.offsets
