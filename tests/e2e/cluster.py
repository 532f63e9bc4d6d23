"""Workers in distributed mode that share a group id, for one scenario.

The scenario must be on a catalog that workers can share: see `on_catalogs`.
"""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from scenario import Config, Scenario
from stack.worker import Connector, Status, Worker

# Short, so that a test need not wait long for a dead worker to be dropped.
_USUAL_SETTINGS = {"session.timeout.ms": "4000"}

on_both_protocols = pytest.mark.parametrize("protocol", ["classic", "consumer"])


def speaking(scenario: Scenario, protocol: str, session_ms: int = 3000) -> Config:
    """Overrides for a consumer group of this protocol, which forgets a silent member in time."""
    if protocol == "classic":
        return {"consumer.override.session.timeout.ms": str(session_ms)}
    timing = {"session.timeout.ms": str(session_ms), "heartbeat.interval.ms": "300"}
    scenario.kafka.configure_group(scenario.group, {f"consumer.{k}": v for k, v in timing.items()})
    unset = {f"consumer.override.{key}": None for key in timing}
    return {"consumer.override.group.protocol": "consumer", **unset}


def as_variables(settings: Mapping[str, str]) -> dict[str, str]:
    return {f"CONNECT_{key.upper().replace('.', '_')}": value for key, value in settings.items()}


def worker_id(worker: Worker) -> str:
    """What a status calls the worker."""
    return worker.url.removeprefix("http://")


class Cluster:
    def __init__(
        self, scenario: Scenario, worker_settings: Mapping[str, str] | None = None
    ) -> None:
        self.scenario = scenario
        self.group_id = f"{scenario.name}-cluster"
        self.config_topic = f"frazil-{self.group_id}-configs"
        self.status_topic = f"frazil-{self.group_id}-status"
        self._variables = as_variables(_USUAL_SETTINGS | dict(worker_settings or {}))
        self._started: list[Worker] = []
        self._folders = (f"data-{self.group_id}-{number}" for number in itertools.count(1))

    @property
    def workers(self) -> list[Worker]:
        """The workers that have not exited, oldest first."""
        return [worker for worker in self._started if worker.exit_code is None]

    def start(self, data_dir: str | None = None, *arguments: str | Path, **options: Any) -> Worker:
        """Starts a worker as `Scenario.start_worker` does, by default on an empty data folder."""
        options["env"] = self._variables | dict(options.get("env") or {})
        worker = self.scenario.start_worker(
            "--group-id",
            self.group_id,
            *arguments,
            data_dir=data_dir or next(self._folders),
            **options,
        )
        self._started.append(worker)
        return worker

    def start_many(self, count: int) -> list[Worker]:
        """Starts workers all at once, and waits until each listens."""
        workers = [self.start() for _ in range(count)]
        for worker in workers:
            worker.await_url()
        return workers

    def create(self, overrides: Config | None = None) -> Connector:
        """Creates the scenario's connector. Without an override, `tasks.max` is its partitions."""
        tasks = {"tasks.max": str(max(len(self.scenario.partitions), 1))}
        config = self.scenario.config(tasks | dict(overrides or {}))
        return self._awake().create(self.scenario.name, config)

    def connector(self) -> Connector:
        """The scenario's connector, on the oldest worker that can answer."""
        return self._awake().connector(self.scenario.name)

    def await_tasks(self, n_workers: int) -> Status:
        """Waits until tasks run on this many workers, all awake, and share all the partitions."""

        def settled() -> Status | None:
            status = self.connector().status()
            awake = {worker_id(worker) for worker in self.workers if not worker.is_suspended}
            busy = {task["worker_id"] for task in status["tasks"]}
            if len(busy) != n_workers or not busy <= awake:
                return None
            owned = self.scenario.kafka.group_members(self.scenario.group)
            shared = all(owned) and sum(owned) >= len(self.scenario.partitions)
            running = all(task["state"] == "RUNNING" for task in status["tasks"])
            return status if shared and running and len(owned) == n_workers else None

        def goal() -> str:
            owned = self.scenario.kafka.group_members(self.scenario.group)
            return f"tasks on {n_workers} workers; saw {self.connector().status()} and {owned}"

        return self.scenario.wait_for(goal, settled)

    def _awake(self) -> Worker:
        return next(worker for worker in self.workers if not worker.is_suspended)
