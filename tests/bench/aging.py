"""The runs of `--upkeep`: tables that age on an accelerated clock, with upkeep and without."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench.topic import built_binary

# What a run prints, with PyIceberg's figures added.
Run = dict[str, Any]

RUNS = ["week", "day", "retention"]
WEEK_COMMITS = 20_000
LEAST_COMMITS = 100

_DAY_COMMITS = 2_880
_HISTORY_COMMITS = 5 * _DAY_COMMITS
_MEASURED_COMMITS = 100

_SHARED_MEMORY = Path("/dev/shm")
# Old metadata files take the most: all of a day's without upkeep, and 200 long ones with it.
_ROOM_BYTES = 13 << 30


def default_scratch(commits: int) -> Path:
    """Memory if there is room, since a million synced files would otherwise measure the disk."""
    needed = _ROOM_BYTES * min(commits / WEEK_COMMITS, 1)
    if os.access(_SHARED_MEMORY, os.W_OK) and _room_in_memory() >= needed:
        return _SHARED_MEMORY
    return Path(os.environ["FRAZIL_CACHE"])


def is_in_memory(folder: Path) -> bool:
    command = ["stat", "--file-system", "--format=%T", str(folder)]
    return subprocess.check_output(command, text=True).strip() in {"tmpfs", "ramfs"}


def run(name: str, commits: int, scratch: Path) -> Run:
    """One run, at the scale of a week of so many commits."""
    with TemporaryDirectory(prefix="frazil-bench-", dir=scratch.absolute()) as folder:
        binary = str(built_binary("frazil-bench-upkeep"))
        command = [binary, f"--folder={folder}", name, *_sizes(name, commits)]
        figures: Run = json.loads(subprocess.check_output(command))

        # Without upkeep no row has been moved, and there are too many files to read them all.
        _plan(figures, read_rows=name != "day")
        if first_day := figures.get("first_day"):
            _put_back_metadata(first_day)
            _plan(first_day, read_rows=False)
    return figures


def finalization(scratch: Path) -> Run:
    """By watermark policy, how soon an hour is final and how many rows are late."""
    with TemporaryDirectory(prefix="frazil-bench-", dir=scratch.absolute()) as folder:
        command = [str(built_binary("frazil-bench-upkeep")), f"--folder={folder}", "finalization"]
        figures: Run = json.loads(subprocess.check_output(command))
    return figures


def _sizes(name: str, commits: int) -> list[str]:
    def scaled(full_size: int, least: int = 1) -> int:
        return max(full_size * min(commits, WEEK_COMMITS) // WEEK_COMMITS, least)

    return {
        "week": [f"--commits={commits}", f"--first-day={scaled(_DAY_COMMITS)}"],
        "day": [f"--commits={scaled(_DAY_COMMITS)}"],
        "retention": [
            f"--history={scaled(_HISTORY_COMMITS)}",
            f"--commits={scaled(_MEASURED_COMMITS, least=10)}",
        ],
    }[name]


def _plan(figures: Run, read_rows: bool) -> None:
    command = [sys.executable, "-m", "bench.planning", figures.pop("metadata_file")]
    command += [f"--rows={figures['rows']}", f"--files={figures['live_files']}"]
    if read_rows:
        command.append("--read-rows")
    figures.update(json.loads(subprocess.check_output(command)))


def _put_back_metadata(first_day: Run) -> None:
    """Expiry has deleted these files from the table since."""
    folder = Path(first_day["metadata_file"]).parent
    for kept in list(Path(first_day.pop("metadata_kept_in")).iterdir()):
        kept.replace(folder / kept.name)


def _room_in_memory() -> int:
    lines = Path("/proc/meminfo").read_text().splitlines()
    (kib,) = (int(line.split()[1]) for line in lines if line.startswith("MemAvailable:"))
    return min(shutil.disk_usage(_SHARED_MEMORY).free, kib << 10)
