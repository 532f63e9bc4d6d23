"""What `frazil verify` costs the worker that does it."""

import subprocess
import time
from dataclasses import replace
from pathlib import Path

from bench.driving import await_drained, config, fresh_name, start_worker, stop
from bench.measure import Figures
from bench.topic import Topic, built_binary


def run(topic: Topic, folder: Path, tasks: int) -> Figures:
    """Drains the topic, and has a new worker verify the tables. Fails unless they are equal."""
    with start_worker(topic, folder) as worker:
        connector = worker.create(fresh_name(), config(topic, tasks))
        await_drained(topic, connector)
        # So that the next worker does nothing else.
        worker.call("PUT", f"/connectors/{connector.name}/stop", expect=204)
        stop(worker)

    # The default budget leaves a fifth of the volume free, and may lack room for the hashes.
    arguments = [*topic.workload.worker_arguments, "--disk", "32GiB"]
    topic = replace(topic, workload=replace(topic.workload, worker_arguments=arguments))
    with start_worker(topic, folder) as worker:
        command = [str(built_binary("frazil")), "verify", connector.name, "--url", worker.url]
        started = time.monotonic()
        verdict = subprocess.run(command, capture_output=True, text=True, check=False)
        if verdict.returncode != 0:
            raise AssertionError(f"the tables are not equal:\n{verdict.stdout}{verdict.stderr}")
        wall_seconds = time.monotonic() - started
        return stop(worker).figures(topic.records, wall_seconds)
