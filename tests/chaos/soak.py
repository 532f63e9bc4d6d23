"""Memory, descriptors and commit time over a long run without faults."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from chaos.report import Progress, Report, note
from chaos.seat import Seat
from chaos.world import World
from stack.metrics import Metrics

_SAMPLE_SECONDS = 2
# In the first, history and caches are still filling. The second is held against the last.
_PARTS = 6
LEAST_SECONDS = 10 * _PARTS


@dataclass(frozen=True)
class Sample:
    resident_bytes: int
    descriptors: int
    threads: int
    commits: float
    commit_seconds: float


@dataclass(frozen=True)
class _Figure:
    name: str
    of: Callable[[Sequence[Sample]], float]
    # The factor by which it may grow, and still count as flat.
    tolerance: float


def _commit_ms(part: Sequence[Sample]) -> float:
    first, last = part[0], part[-1]
    return (
        1000 * (last.commit_seconds - first.commit_seconds) / max(last.commits - first.commits, 1)
    )


_FIGURES = [
    _Figure("resident MiB", lambda part: median(s.resident_bytes for s in part) / (1 << 20), 1.2),
    _Figure("descriptors", lambda part: median(s.descriptors for s in part), 1.1),
    _Figure("threads", lambda part: median(s.threads for s in part), 1.1),
    _Figure("commit ms", _commit_ms, 1.5),
]


def soak(world: World, seconds: float, log_path: Path) -> dict[str, list[Sample]]:
    """Returns each worker's samples, or none if a worker raises an alarm."""
    samples: dict[str, list[Sample]] = {seat.name: [] for seat in world.seats}
    deadline = time.monotonic() + seconds
    progress = Progress()
    while time.monotonic() < deadline:
        if world.alarms():
            return {}
        for seat in world.seats:
            samples[seat.name].append(_sample(seat))
            note(log_path, f"{seat.name} {samples[seat.name][-1]}")
        progress.tell(f"{len(world.commits)} commits of any kind")
        time.sleep(_SAMPLE_SECONDS)
    return samples


def assess_growth(samples: dict[str, list[Sample]], report: Report) -> None:
    rows = []
    for figure in _FIGURES:
        for worker, series in samples.items():
            size = len(series) / _PARTS
            parts = [series[round(n * size) : round((n + 1) * size)] for n in range(_PARTS)]
            values = [float(figure.of(part)) for part in parts]
            first, last = values[1], values[-1]
            change = f"{last / first - 1:+.0%}" if first else ""
            rows.append([f"{figure.name}, {worker}", *values, change])
            if last > first * figure.tolerance:
                report.findings.append(
                    f"{worker}: {figure.name} grew from {first:.1f} to {last:.1f}"
                )
    numbers = [str(number) for number in range(1, _PARTS)]
    report.tabulate(["part of the run", "warm-up", *numbers, "last against 1"], rows)


def _sample(seat: Seat) -> Sample:
    metrics = Metrics(seat.worker)

    def total(name: str) -> float:
        return sum(metrics.by_label(name, "table").values())

    return Sample(
        resident_bytes=seat.worker.memory_bytes(),
        descriptors=len(os.listdir(f"/proc/{seat.worker.pid}/fd")),
        threads=len(os.listdir(f"/proc/{seat.worker.pid}/task")),
        commits=total("frazil_commits_total"),
        commit_seconds=total("frazil_commit_seconds_total"),
    )
