"""How long a worker's partitions go unread when it leaves or is killed."""

import os
import random
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from bench.driving import COMMIT_INTERVAL_MS, metric
from bench.fleet import Fleet, log_folder, readings, rest_catalog
from bench.measure import poll, progress
from bench.trickle import Trickle
from stack.kafka import Kafka
from stack.worker import Worker

WORKERS = 3
PARTITIONS = 6
PROTOCOLS = ["classic", "consumer"]
POLL_SECONDS = 0.02
# To each partition.
BURST, PAUSE_SECONDS = 10, 0.05
# The longer of the two protocols' defaults.
HEARTBEAT_SECONDS = 5
# Under the consumer protocol, brokers wait 45 s for a silent member.
HANDOVER_PATIENCE_SECONDS = 180

# By protocol and signal, the seconds of each handover.
Pauses = dict[str, dict[str, list[float]]]


def run(kafka: Kafka, scratch: Path, leaves: int, kills: int) -> Pauses:
    logs = log_folder("handover")
    progress(f"the workers' logs are in {logs}")
    signals = [signal.SIGTERM] * leaves + [signal.SIGKILL] * kills
    pauses: Pauses = {}
    with rest_catalog(scratch / "catalog", logs) as catalog:
        for protocol in PROTOCOLS:
            with Fleet(kafka, catalog, PARTITIONS, scratch, logs / protocol) as fleet:
                pauses[protocol] = _series(kafka, fleet, protocol, signals)
    return pauses


def _series(
    kafka: Kafka, fleet: Fleet, protocol: str, signals: list[signal.Signals]
) -> dict[str, list[float]]:
    for _ in range(WORKERS):
        fleet.add_worker()
    fleet.create_connector(
        {
            "consumer.override.group.protocol": protocol,
            "iceberg.control.commit.interval-ms": str(COMMIT_INTERVAL_MS),
        }
    )
    pauses: dict[str, list[float]] = {}
    with Trickle(kafka, fleet.name, PAUSE_SECONDS, BURST) as trickle:
        for sent in signals:
            if len(fleet.workers) < WORKERS:
                fleet.add_worker()
            fleet.await_stable()
            # The others hear of it with a heartbeat, and the last rebalance has set their beat.
            time.sleep(1 + random.uniform(0, HEARTBEAT_SECONDS))
            seconds = _hand_over(fleet, sent)
            pauses.setdefault(sent.name, []).append(round(seconds, 3))
            progress(f"{protocol}, {sent.name}: {seconds:.2f} s")
    fleet.stop()
    fleet.finish(trickle.sent)
    return pauses


def _hand_over(fleet: Fleet, sent: signal.Signals) -> float:
    """Ends the oldest worker, and returns the time until the others read all partitions."""
    leaver = fleet.workers.pop(0)
    heirs = [_Heir(worker, len(readings(worker))) for worker in fleet.workers]
    signalled = time.monotonic()
    os.kill(leaver.pid, sent)
    poll(
        "the others to read all partitions",
        lambda: sum(heir.partitions_flowing() for heir in heirs) == PARTITIONS,
        POLL_SECONDS,
        HANDOVER_PATIENCE_SECONDS,
    )
    seconds = time.monotonic() - signalled
    if (exit_code := leaver.await_exit()) != 0 and sent == signal.SIGTERM:
        raise ChildProcessError(f"exited with {exit_code}; its log ends:\n{leaver.log_tail()}")
    return seconds


@dataclass
class _Heir:
    worker: Worker
    # How often it has started to read.
    starts: int
    # Its count of records at the last start, until that count moves.
    stuck_at: float | None = None

    def partitions_flowing(self) -> int:
        """It logs a start before its first fetch, so partitions count only once records come."""
        self.worker.require_alive()
        logged = readings(self.worker)
        if len(logged) > self.starts:
            self.starts, self.stuck_at = len(logged), self._records()
        elif self.stuck_at is not None and self._records() != self.stuck_at:
            self.stuck_at = None
        return logged[-1] if self.stuck_at is None else 0

    def _records(self) -> float:
        return metric(self.worker, "frazil_records_read_total")
