"""The workloads, and the preloaded topic that every system drains."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import requests

from stack.kafka import Kafka
from stack.waiting import PATIENCE_SECONDS

PARTITIONS = 8

# What each workload adds to a connector's config. Its records are defined in `src/workload`.
WORKLOADS = {"events": {"iceberg.tables.default-partition-by": "day(ts)"}}


@dataclass
class Topic:
    """A topic that is named after its workload."""

    kafka: Kafka
    registry_url: str
    workload: str
    records: int
    bytes: int = 0

    def command(self, subcommand: str) -> list[str]:
        """Runs `frazil-bench` on this topic."""
        return [
            str(release_binary("frazil-bench")),
            subcommand,
            f"--bootstrap-servers={self.kafka.bootstrap_servers}",
            f"--topic={self.workload}",
            f"--partitions={PARTITIONS}",
            f"--workload={self.workload}",
            f"--records={self.records}",
        ]


def preload(kafka: Kafka, registry_url: str, workload: str, records: int) -> Topic:
    topic = Topic(kafka, registry_url, workload, records)
    kafka.create_topic(workload, PARTITIONS)
    schema_id = _register_schema(registry_url, workload)
    sent = subprocess.check_output([*topic.command("load"), f"--schema-id={schema_id}"])
    topic.bytes = json.loads(sent)["bytes"]
    held = sum(kafka.end_offsets(workload).values())
    if held != records:
        raise AssertionError(f"the topic holds {held} records, not {records}")
    return topic


def release_binary(name: str) -> Path:
    return Path(os.environ["CARGO_TARGET_DIR"], "release", name).absolute()


def _register_schema(registry_url: str, workload: str) -> int:
    schema = subprocess.check_output(
        [release_binary("frazil-bench"), "schema", f"--workload={workload}"], text=True
    )
    url = f"{registry_url}/subjects/{workload}-value/versions"
    response = requests.post(url, json={"schema": schema}, timeout=PATIENCE_SECONDS)
    response.raise_for_status()
    return int(response.json()["id"])
