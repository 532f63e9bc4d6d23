"""Builds the simulation with each bug in turn, and runs seeds until one fails."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sim.bugs import BUGS, Edit

CHECKS = ["rows", "keys", "offsets", "floor", "watermark", "letters", "files", "progress"]
BUILD = [
    "cargo",
    "build",
    "--workspace",
    "--locked",
    "--features",
    "frazil/failpoints",
    "--bin",
    "frazil-sim",
]


@contextmanager
def planted(edits: list[Edit]) -> Iterator[None]:
    originals = {Path(edit.path): Path(edit.path).read_text() for edit in edits}
    try:
        for edit in edits:
            text = Path(edit.path).read_text()
            if text.count(edit.sound) != 1:
                sys.exit(f"{edit.path} must have this once; mend bugs.py: {edit.sound}")
            Path(edit.path).write_text(text.replace(edit.sound, edit.faulty))
        yield
    finally:
        for path, text in originals.items():
            path.write_text(text)


def catch() -> str | None:
    """The first seed that fails a check."""
    build = subprocess.run(BUILD, capture_output=True, text=True, check=False)
    if build.returncode != 0:
        sys.exit(build.stderr)
    binary = Path(os.environ["CARGO_TARGET_DIR"], "debug/frazil-sim")
    run = subprocess.run([binary, "--failures", "1"], capture_output=True, text=True, check=False)
    failure = re.search(rf"^seed \d+: ({'|'.join(CHECKS)}): .*", run.stdout, re.MULTILINE)
    if run.returncode != 0 and not failure:
        sys.exit(f"the simulation has failed, but not at a check:\n{run.stdout}{run.stderr}")
    return failure[0] if failure else None


def main(wanted: list[str]) -> int:
    # A run that is ended must not leave its bug behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    if failure := catch():
        sys.exit(f"without any bug, {failure}")
    missed = 0
    for name in (name for name in BUGS if not wanted or any(part in name for part in wanted)):
        with planted(BUGS[name]):
            failure = catch()
        print(f"{name}: {failure or 'NOT CAUGHT'}", flush=True)
        missed += failure is None
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
