"""The `frazil` process, and a client for its REST API."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests

from stack.process import Process
from stack.waiting import PATIENCE_SECONDS, wait_for

Status = dict[str, Any]

# Flags, Kafka settings and cloud credentials can all come from variables, so none of these may
# leak in from whoever runs the tests.
_NOT_INHERITED = ("FRAZIL_", "FAILPOINTS", "CONNECT_", "AWS_", "GOOGLE_", "AZURE_")
# A worker without credentials must not ask the machine's metadata service for some.
_LOOPBACK_ONLY = {"AWS_EC2_METADATA_DISABLED": "true"}


class Worker(Process):
    """One life of the binary that `FRAZIL_BIN` names. The first request waits until it listens."""

    def __init__(
        self,
        arguments: Sequence[str | Path],
        log_path: Path,
        env: Mapping[str, str] | None = None,
    ) -> None:
        inherited = {
            key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)
        }
        # What `requests` is told on every request, such as `auth` or `verify`.
        self.request_options: dict[str, Any] = {}
        self._stdout_path = log_path.with_suffix(".out")
        super().__init__(
            [Path(os.environ["FRAZIL_BIN"]).absolute(), *arguments],
            log_path,
            {**inherited, **(env or {}), **_LOOPBACK_ONLY},
            self._stdout_path,
        )

    @classmethod
    def run(
        cls,
        bootstrap_servers: str,
        data_dir: Path,
        log_path: Path,
        arguments: Sequence[str | Path] = (),
        env: Mapping[str, str] | None = None,
    ) -> "Worker":
        """Starts `frazil run` on a free port."""
        flags = ["--bootstrap-servers", bootstrap_servers, "--listen", "127.0.0.1:0"]
        return cls(["run", *arguments, *flags, "--data-dir", data_dir], log_path, env)

    @cached_property
    def url(self) -> str:
        return self.await_url()

    def await_url(self) -> str:
        return self.await_log(r"[Ll]istening on:? (https?://127\.0\.0\.1:\d+)\D")[1]

    def stdout(self) -> str:
        return self._stdout_path.read_text()

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        timeout: float = PATIENCE_SECONDS,
        **options: Any,
    ) -> requests.Response:
        """Sends `body` as JSON, with that content type. `options` are for `requests`."""
        options = self.request_options | options
        return requests.request(method, self.url + path, json=body, timeout=timeout, **options)

    def call(self, method: str, path: str, body: object = None, expect: int = 200) -> Any:
        """The JSON answer, if there is one, to a request that must get the status `expect`."""
        response = self.request(method, path, body)
        if response.status_code != expect:
            raise AssertionError(
                f"{method} {path} answered {response.status_code}, not {expect}: {response.text}"
            )
        return response.json() if response.content else None

    def create(self, name: str, config: Mapping[str, str]) -> "Connector":
        self.call("POST", "/connectors", {"name": name, "config": config}, expect=201)
        return self.connector(name)

    def connector(self, name: str) -> "Connector":
        return Connector(self, name)


class Connector:
    """A connector on one worker."""

    def __init__(self, worker: Worker, name: str) -> None:
        self.worker = worker
        self.name = name
        self.path = f"/connectors/{quote(name, safe='')}"

    def status(self) -> Status:
        status: Status = self.worker.call("GET", f"{self.path}/status")
        return status

    def warnings(self) -> list[str]:
        warnings: list[str] = self.status()["connector"].get("warnings", [])
        return warnings

    def tables(self) -> dict[str, dict[str, Any]]:
        """What the connector reports of each table, by the table's name."""
        report = self.worker.call("GET", f"{self.path}/tables")
        return {table["name"]: table for table in report["tables"]}

    def pause(self) -> None:
        self.worker.call("PUT", f"{self.path}/pause", expect=202)
        self.await_state("PAUSED")

    def resume(self) -> None:
        self.worker.call("PUT", f"{self.path}/resume", expect=202)
        self.await_state("RUNNING")

    def restart(self) -> None:
        self.worker.call("POST", f"{self.path}/restart", expect=204)

    def reconfigure(self, config: Mapping[str, str]) -> None:
        self.worker.call("PUT", f"{self.path}/config", config)

    def delete(self) -> None:
        self.worker.call("DELETE", self.path, expect=204)

    def commit(self) -> dict[tuple[str, int], int]:
        """Commits what has been read, as soon as the connector can, and returns its offsets."""

        def attempt() -> list[requests.Response]:
            # The answer comes once all that is buffered has been merged and written.
            path, timeout = f"{self.path}/commit", 3 * PATIENCE_SECONDS
            response = self.worker.request("POST", path, timeout=timeout)
            return [] if response.status_code == 503 else [response]

        (response,) = wait_for(f"{self.name} to be able to commit", attempt)
        if response.status_code != 200:
            raise AssertionError(f"commit answered {response.status_code}: {response.text}")
        offsets = {}
        for entry in response.json()["offsets"]:
            source = entry["partition"]["kafka_topic"], entry["partition"]["kafka_partition"]
            offsets[source] = entry["offset"]["kafka_offset"]
        return offsets

    def commit_until_suspended(self) -> None:
        """Starts a commit, and returns once the worker has suspended itself at its failpoint."""

        def commit() -> None:
            with suppress(requests.RequestException):
                self.commit()

        threading.Thread(target=commit, daemon=True).start()
        self.worker.await_suspended()

    def await_state(self, state: str) -> Status:
        """Waits until the connector and all of its tasks are in `state`."""

        def reached(status: Status) -> bool:
            return all(part["state"] == state for part in [status["connector"], *status["tasks"]])

        return self._await_status(f"be {state}", reached)

    def await_healthy(self) -> Status:
        """Waits until the connector runs and waits for nothing."""

        def healthy(status: Status) -> bool:
            connector = status["connector"]
            return connector["state"] == "RUNNING" and "waiting_for" not in connector

        return self._await_status("be healthy", healthy)

    def await_waiting_for(self, cause: str) -> Status:
        def blocked(status: Status) -> bool:
            return any(cause in reason for reason in status["connector"].get("waiting_for", []))

        return self._await_status(f"wait for {cause}", blocked)

    def await_skipped(self, tombstones: int = 0, rejected: int = 0) -> Status:
        counts = {"tombstones": tombstones, "rejected": rejected}
        return self._await_status(
            f"have skipped {counts}", lambda status: status["connector"].get("skipped") == counts
        )

    def await_failure(self) -> str:
        """Waits until the connector has failed, and returns its trace."""
        trace: str = self.await_state("FAILED")["connector"]["trace"]
        return trace

    def _await_status(self, goal: str, reached: Callable[[Status], bool]) -> Status:
        def probe() -> Status | None:
            self.worker.require_alive()
            status = self.status()
            return status if reached(status) else None

        return wait_for(lambda: f"{self.name} to {goal}; its status is {self.status()}", probe)
