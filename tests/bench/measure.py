"""What a whole process cost, as the kernel accounts for it."""

import ctypes
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from stack.process import Process
from stack.waiting import PATIENCE_SECONDS

T = TypeVar("T")

# The results of one run, under the keys that `--json` prints.
Figures = dict[str, float]


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    peak_rss_mib: float

    def figures(self, records: int, wall_seconds: float) -> Figures:
        return {
            "records_per_cpu_second": records / self.cpu_seconds,
            "cpu_seconds": self.cpu_seconds,
            "peak_rss_mib": self.peak_rss_mib,
            "wall_seconds": wall_seconds,
        }


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def medians(runs: list[Figures]) -> Figures:
    return {key: round(median(run[key] for run in runs), 4) for key in runs[0]}


@contextmanager
def on_two_cores() -> Iterator[None]:
    """Confines the processes started in the block to the same two cores, for life."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:2])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def await_usage(process: Process, timeout: float = PATIENCE_SECONDS) -> Usage:
    """Waits for a process to succeed. Nothing else may have seen it exit, or its usage is lost."""

    def reap() -> tuple[int, resource.struct_rusage] | None:
        pid, status, usage = os.wait4(process.pid, os.WNOHANG)
        return (os.waitstatus_to_exitcode(status), usage) if pid else None

    exit_code, usage = poll(f"process {process.pid} to exit", reap, 0.05, timeout)
    if exit_code != 0:
        raise ChildProcessError(f"exited with {exit_code}; its log ends:\n{process.log_tail()}")
    # Linux starts a child's peak at its parent's, which is why this driver must stay small.
    if usage.ru_maxrss <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
        print("warning: the next peak RSS is the driver's own, so an upper bound", file=sys.stderr)
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def rss_mib(process: Process) -> float:
    process.require_alive()
    return process.memory_bytes() / 2**20


def cpu_seconds(process: Process) -> float:
    """What a living process has used so far. `/proc` would round it to 10 ms."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def poll(
    what: str, probe: Callable[[], T | None], pause: float, timeout: float = PATIENCE_SECONDS
) -> T:
    """Like `wait_for`, but at a steady pace, so that the time it took is known to within that."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting for {what}")
        time.sleep(pause)
    return result
