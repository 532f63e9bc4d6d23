"""Waiting on a condition, so that no test depends on how fast the machine is."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Long enough for a busy machine. Only a failing test ever waits this long.
PATIENCE_SECONDS = 60.0


def wait_for(
    what: str | Callable[[], str],
    probe: Callable[[], T | None],
    timeout: float = PATIENCE_SECONDS,
) -> T:
    """Calls `probe` until it returns something true, and returns that.

    `what` ends the sentence "timed out waiting for". As a function, it can tell what was last seen.
    """
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        if result := probe():
            return result
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
