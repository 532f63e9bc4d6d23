"""Many workers, each with one partition, commit to one table of a catalog that is far away.

The same workers serve all latencies. Each learns a new latency from its own commits, so a settling
round comes before each window. It has figures of its own, since it shows what a catalog that
suddenly slows down does.
"""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import contention
from bench.fleet import NUMBER_VARIABLE, CatalogServer, Fleet, log_folder, readings, rest_catalog
from bench.latency import WORKER_HEADER, SlowCatalog
from bench.measure import Figures, cpu_seconds, progress, rss_mib
from bench.trickle import Trickle
from stack.kafka import Kafka
from stack.worker import Worker

MEMORY = "160MiB"
# The workers share two cores, and must not be taken for dead while they wait for one.
SESSION_TIMEOUT_MS = 30_000
# Asking makes a worker read the table's manifests, so only a few are asked for their interval.
WORKERS_ASKED = 5
# Each snapshot holds the offsets of all partitions, and each request carries all snapshots. With
# the default retention, a latency's figures would depend on how late in the run it comes.
UPKEEP_INTERVALS = 2
RETAINED_INTERVALS = 1
WINDOW_INTERVALS = 3


@dataclass(frozen=True)
class Plan:
    workers: int
    interval_ms: int
    latencies_ms: Sequence[int]
    # For each latency. None is three intervals, or the interval in effect if that is longer.
    window_seconds: Sequence[int | None]
    most_settling_seconds: int
    connector_config: Mapping[str, str]


@dataclass(frozen=True)
class Outcome:
    # By latency in ms.
    settling: dict[int, Figures]
    windows: dict[int, Figures]
    records: int
    unclean_exits: int
    # What the workers had not committed when they exited.
    records_left: int


def run(kafka: Kafka, scratch: Path, plan: Plan) -> Outcome:
    logs = log_folder("committers")
    settling: dict[int, Figures] = {}
    windows: dict[int, Figures] = {}
    with (
        rest_catalog(scratch / "catalog", logs) as catalog,
        SlowCatalog(catalog.url) as proxy,
        Fleet(kafka, catalog, plan.workers, scratch, logs) as fleet,
    ):
        progress(f"starting {plan.workers} workers, whose logs are in {logs}")
        _start(fleet, proxy, plan)
        meter = _Meter(fleet, catalog, proxy)

        with Trickle(kafka, fleet.name, min(plan.interval_ms / 1000 / 6, 5)) as trickle:
            for latency, seconds in zip(plan.latencies_ms, plan.window_seconds, strict=True):
                proxy.latency_seconds = latency / 1000
                progress(f"{latency} ms: settling")
                settling[latency] = meter.settling(plan.most_settling_seconds)
                # The run is long, so a failure should not take the earlier figures with it.
                progress(f"{latency} ms: settling: {settling[latency]}")

                in_effect = settling[latency]["longest_interval_seconds"]
                usual = max(WINDOW_INTERVALS * plan.interval_ms / 1000, in_effect)
                windows[latency] = meter.window(seconds or usual)
                progress(f"{latency} ms: window: {windows[latency]}")

        progress("stopping the workers, and checking the table")
        proxy.latency_seconds = 0
        unclean_exits = fleet.stop()
        return Outcome(settling, windows, trickle.sent, unclean_exits, fleet.finish(trickle.sent))


def _start(fleet: Fleet, proxy: SlowCatalog, plan: Plan) -> None:
    env = {"CONNECT_SESSION_TIMEOUT_MS": str(SESSION_TIMEOUT_MS)}
    for _ in range(plan.workers):
        fleet.add_worker(["--memory", MEMORY], env)
    fleet.create_connector(
        {
            "iceberg.catalog.uri": proxy.url,
            f"iceberg.catalog.header.{WORKER_HEADER}": f"${{env:{NUMBER_VARIABLE}}}",
            "iceberg.control.commit.interval-ms": str(plan.interval_ms),
            "iceberg.maintenance.interval-ms": str(UPKEEP_INTERVALS * plan.interval_ms),
            "iceberg.maintenance.snapshot-max-age-ms": str(RETAINED_INTERVALS * plan.interval_ms),
            **plan.connector_config,
        }
    )
    fleet.await_stable()


@dataclass(frozen=True)
class _Meter:
    fleet: Fleet
    catalog: CatalogServer
    proxy: SlowCatalog

    def settling(self, most_seconds: float) -> Figures:
        def have_all_landed(start: float) -> bool:
            return len(contention.have_landed(self.proxy.calls, start)) == len(self.fleet.workers)

        return self._span(most_seconds, have_all_landed)

    def window(self, seconds: float) -> Figures:
        return self._span(seconds, lambda _start: False)

    def _span(self, most_seconds: float, is_over: Callable[[float], bool]) -> Figures:
        workers = self.fleet.workers
        before, start = self._counters(), time.monotonic()
        while (left := start + most_seconds - time.monotonic()) > 0 and not is_over(start):
            time.sleep(min(left, 2))
            self.fleet.require_running()
        end, after = time.monotonic(), self._counters()

        figures = contention.figures(self.proxy.calls, len(workers), start, end)
        figures |= {key: after[key] - before[key] for key in after}
        sizes = [rss_mib(worker) for worker in workers]
        figures |= {"workers_rss_mib": sum(sizes), "largest_rss_mib": max(sizes)}
        figures |= self._metadata() | self._intervals()
        return {key: round(value, 3) for key, value in figures.items()}

    def _counters(self) -> Figures:
        return {
            "workers_cpu_seconds": sum(map(cpu_seconds, self.fleet.workers)),
            "catalog_cpu_seconds": cpu_seconds(self.catalog.process),
            "driver_cpu_seconds": time.process_time(),
            "fresh_starts": sum(len(readings(worker)) for worker in self.fleet.workers),
        }

    def _metadata(self) -> Figures:
        metadata, size = self.fleet.metadata()
        snapshots = len(metadata.get("snapshots", []))
        figures: Figures = {"snapshots": snapshots, "metadata_kib": size / 1024}
        if snapshots:
            figures["metadata_bytes_per_snapshot"] = size / snapshots
        return figures

    def _intervals(self) -> Figures:
        """Conflicts stretch a worker's interval, and so do slots that do not fit into it."""
        warnings = "\n".join(self.fleet.connector.warnings())
        cycles_ms = [int(ms) for ms in re.findall(r"do not fit.* every (\d+) ms", warnings)]

        def interval_seconds(worker: Worker) -> float:
            (table,) = worker.connector(self.fleet.name).tables().values()
            return max([int(table["commit_interval_ms"]), *cycles_ms]) / 1000

        with ThreadPoolExecutor(WORKERS_ASKED) as pool:
            intervals = list(pool.map(interval_seconds, self.fleet.workers[:WORKERS_ASKED]))
        return {
            "shortest_interval_seconds": min(intervals),
            "longest_interval_seconds": max(intervals),
        }
