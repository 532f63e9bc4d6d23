"""One run of the floor, the loop in `src/floor.rs`."""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path

from bench.measure import Figures, await_usage, on_two_cores
from bench.topic import Topic
from stack.process import Process


def run_tuned(topic: Topic, folder: Path, tasks: int) -> Figures:
    """Without the dictionaries that Frazil finds it can do without."""
    columns = "event_id,ts,user_id,session,url,duration"
    return run(topic, folder, tasks, [f"--without-dictionary={columns}"])


def run(topic: Topic, folder: Path, _tasks: int, options: Sequence[str] = ()) -> Figures:
    command = [*topic.command("floor"), *options]
    output = folder / "floor.json"
    started = time.monotonic()
    with on_two_cores():
        process = Process(command, folder / "floor.log", stdout_path=output)
    with process:
        # It gives up by itself when records stop arriving.
        usage = await_usage(process, timeout=math.inf)
    wall_seconds = time.monotonic() - started

    written = json.loads(output.read_text())
    if written["rows"] != topic.records:
        raise AssertionError(f"the floor encoded {written['rows']} rows, not {topic.records}")
    return usage.figures(topic.records, wall_seconds) | {"files": 0, "bytes": written["bytes"]}
