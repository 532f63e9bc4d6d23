"""Sends requests to Kafka Connect or to Frazil, and keeps the answers in a form that compares."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from requests import Response

from scenario import Scenario
from schemas import event
from stack.connect import APACHE_SINK, JSON_CONVERTER, LOCAL_FILES, Connect
from stack.waiting import wait_for
from stack.worker import Worker

JSON = "application/json"
REBALANCING = "rebalance is expected|stale configuration|conflicting operation|no known leader"


def apache_config(scenario: Scenario) -> dict[str, str]:
    """A config that was written for the Apache sink, and says nothing that only Frazil knows."""
    return {
        "connector.class": APACHE_SINK,
        "tasks.max": "2",
        "topics": scenario.topic,
        "value.converter": JSON_CONVERTER,
        "value.converter.schemas.enable": "false",
        "iceberg.tables": scenario.table_name,
        "iceberg.tables.auto-create-enabled": "true",
        "iceberg.control.topic": f"{scenario.name}-control",
        "iceberg.control.commit.interval-ms": "300",
        "iceberg.control.commit.timeout-ms": "2000",
        # The sink's coordinator would otherwise miss files announced before it has joined.
        "iceberg.kafka.auto.offset.reset": "earliest",
        "iceberg.kafka.heartbeat.interval.ms": "300",
        "consumer.override.heartbeat.interval.ms": "300",
        **scenario.catalog.connector_config,
    }


def produce_json(scenario: Scenario, per_partition: int) -> None:
    for partition in scenario.partitions:
        values = [json.dumps(event(n)).encode() for n in scenario.expect(per_partition)]
        scenario.producer.send_raw(scenario.topic, values, partition)


def comparable(members: dict[str, Any]) -> dict[str, Any]:
    """Without the keys that only Connect is given, and the waits that Frazil shows in passing."""
    left_out = {*LOCAL_FILES, *(("waiting_for", "trace") if "waiting_for" in members else ())}
    return {key: value for key, value in members.items() if key not in left_out}


@dataclass
class Answer:
    code: int
    # JSON, or "not JSON", or None if there is no body. The scenario's name reads NAME.
    body: Any


class Recorder:
    """Works on the scenario's connector, and keeps each answer under a label."""

    def __init__(self, worker: Worker, scenario: Scenario) -> None:
        self.worker, self.scenario = worker, scenario
        self.name, self.config = scenario.name, apache_config(scenario)
        if isinstance(worker, Connect):
            self.config |= LOCAL_FILES
        self.path = f"/connectors/{self.name}"
        self.answers: dict[str, Answer] = {}

    def ask(
        self,
        label: str,
        method: str,
        path: str,
        body: object = None,
        *,
        view: Callable[[Any], Any] = lambda body: body,
        **options: Any,
    ) -> Response:
        """Sends a request. `view` picks from a good answer what two workers can agree on."""
        assert label not in self.answers, label
        response = self.send(method, path, body, **options)
        reply = None
        if response.content:
            is_json = response.headers.get("Content-Type", "").startswith(JSON)
            text = response.text.replace(self.name, "NAME")
            reply = json.loads(text, object_hook=comparable) if is_json else "not JSON"
        self.answers[label] = Answer(response.status_code, view(reply) if response.ok else reply)
        return response

    def send(self, method: str, path: str, body: object = None, **options: Any) -> Response:
        """Repeats a request for as long as Connect turns it away because it is rebalancing."""

        def attempt() -> list[Response]:
            response = self.worker.request(method, path, body, allow_redirects=False, **options)
            rebalancing = not response.ok and re.search(REBALANCING, response.text)
            return [] if rebalancing else [response]

        return wait_for(f"an answer to {method} {path}", attempt)[0]

    def delete(self, path: str) -> None:
        self.send("DELETE", path).raise_for_status()
        self.await_gone(path)

    def await_gone(self, path: str) -> None:
        wait_for("the status to go", lambda: self.send("GET", f"{path}/status").status_code == 404)

    def ask_raw(self, label: str, method: str, path: str, text: str, kind: str = JSON) -> None:
        self.ask(label, method, path, data=text, headers={"Content-Type": kind})

    def changed(self, changes: dict[str, Any]) -> dict[str, Any]:
        """The config with these changes. None removes a key."""
        return {key: value for key, value in (self.config | changes).items() if value is not None}

    def settle(self, state: str, tasks: int = 2) -> None:
        def settled() -> bool:
            # Connect answers this only after it has acted on all earlier changes.
            listed = self.send("GET", f"{self.path}/tasks").json()
            return len(listed) == tasks and self.states() == [state] * (tasks + 1)

        wait_for(lambda: f"{tasks} tasks and {state}; saw {self.states()}", settled)

    def await_stop(self) -> None:
        self.settle("STOPPED", tasks=0)
        kafka, group = self.scenario.kafka, self.scenario.group
        wait_for(f"{group} to be empty", lambda: not kafka.group_members(group))

    def states(self) -> list[str]:
        """That of the connector, and then those of its tasks."""
        response = self.send("GET", f"{self.path}/status")
        parts = [response.json()["connector"], *response.json()["tasks"]] if response.ok else []
        return [part["state"] for part in parts]
