"""Waiting on a condition, so that no test depends on how fast the machine is."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Long enough for a busy machine. Only a failing test ever waits this long.
PATIENCE_SECONDS = 60.0
IS_FULL_SIZE = bool(os.environ.get("FRAZIL_FULL_SIZE"))


def prolong_outage(seconds: float) -> None:
    """At full size, lets an outage last as long as a real one, to see that nothing gives up."""
    if IS_FULL_SIZE:
        time.sleep(seconds)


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
