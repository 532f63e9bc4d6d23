"""Figures and findings as text."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

_PROGRESS_SECONDS = 60


@dataclass
class Report:
    paragraphs: list[str] = field(default_factory=list)
    # What is wrong. A run passes if there is nothing.
    findings: list[str] = field(default_factory=list)

    def say(self, paragraph: str) -> None:
        self.paragraphs.append(paragraph)

    def tabulate(self, head: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        cells = [list(head), *([_cell(value) for value in row] for row in rows)]
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = [
            "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells
        ]
        self.say("\n".join(lines))

    def __str__(self) -> str:
        verdict = "\n".join(f"FAILED: {finding}" for finding in self.findings) or "PASSED"
        return "\n\n".join([*self.paragraphs, verdict])


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.1f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


class Progress:
    """Tells how a long run is doing, now and then."""

    def __init__(self) -> None:
        self._start = self._told = time.monotonic()

    def tell(self, news: str) -> None:
        if (now := time.monotonic()) > self._told + _PROGRESS_SECONDS:
            self._told = now
            print(f"{now - self._start:.0f} s: {news}", file=sys.stderr)


def note(log_path: Path, line: str) -> None:
    """Adds a line to a log, with the time as the workers write it."""
    with log_path.open("a") as log:
        log.write(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z {line}\n")
