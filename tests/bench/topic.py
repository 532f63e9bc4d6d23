"""The preloaded topic that every system drains."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import requests

from bench.workloads import Workload
from stack.kafka import Kafka
from stack.waiting import PATIENCE_SECONDS

PARTITIONS = 8


@dataclass
class Topic:
    """A topic that is named after its workload."""

    kafka: Kafka
    registry_url: str
    workload: Workload
    records: int
    bytes: int = 0

    @property
    def name(self) -> str:
        return self.workload.name

    def command(self, subcommand: str) -> list[str]:
        """Runs `frazil-bench` on this topic."""
        return [
            str(release_binary("frazil-bench")),
            subcommand,
            f"--bootstrap-servers={self.kafka.bootstrap_servers}",
            f"--topic={self.name}",
            f"--partitions={PARTITIONS}",
            f"--workload={self.workload.name}",
            f"--records={self.records}",
        ]


def preload(kafka: Kafka, registry_url: str, workload: Workload, records: int) -> Topic:
    topic = Topic(kafka, registry_url, workload, records)
    kafka.create_topic(topic.name, PARTITIONS)
    schema_ids = ",".join(str(_register(topic, schema)) for schema in _schemas(workload))
    sent = subprocess.check_output([*topic.command("load"), f"--schema-ids={schema_ids}"])
    topic.bytes = json.loads(sent)["bytes"]
    held = sum(kafka.end_offsets(topic.name).values())
    if held != records:
        raise AssertionError(f"the topic holds {held} records, not {records}")
    return topic


def release_binary(name: str) -> Path:
    return Path(os.environ["CARGO_TARGET_DIR"], "release", name).absolute()


def _schemas(workload: Workload) -> list[str]:
    """Oldest first, since Frazil tells a version's age from the id that the registry gives it."""
    command = [str(release_binary("frazil-bench")), "schemas", f"--workload={workload.name}"]
    return [json.dumps(schema) for schema in json.loads(subprocess.check_output(command))]


def _register(topic: Topic, schema: str) -> int:
    url = f"{topic.registry_url}/subjects/{topic.name}-value/versions"
    response = requests.post(url, json={"schema": schema}, timeout=PATIENCE_SECONDS)
    response.raise_for_status()
    return int(response.json()["id"])
