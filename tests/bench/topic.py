"""The preloaded topic that every system drains."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import requests

from bench.workloads import UPSERT, Workload
from stack.kafka import Kafka
from stack.waiting import PATIENCE_SECONDS

PARTITIONS = 8


@dataclass
class Topic:
    kafka: Kafka
    registry_url: str
    name: str
    workload: Workload
    records: int = 0
    bytes: int = 0
    # What a table holds once the topic is drained. Only `upsert` has the sum.
    rows: int = 0
    user_id_sum: int = 0

    def command(self, subcommand: str) -> list[str]:
        """Runs `frazil-bench` on this topic."""
        return [
            str(built_binary("frazil-bench")),
            subcommand,
            f"--bootstrap-servers={self.kafka.bootstrap_servers}",
            f"--topic={self.name}",
            f"--partitions={PARTITIONS}",
            f"--workload={self.workload.name}",
            f"--records={self.records}",
        ]


def preload(
    kafka: Kafka, registry_url: str, workload: Workload, records: int, name: str | None = None
) -> Topic:
    """Makes a topic, which by default is named after its workload."""
    topic = Topic(kafka, registry_url, name or workload.name, workload)
    kafka.create_topic(topic.name, PARTITIONS)
    if workload is UPSERT:
        send_changes(topic, keys_among(records), records)
    else:
        _send_records(topic, records)
    return topic


def keys_among(records: int) -> int:
    """How many of the records of `upsert` each load a key."""
    return (records + 1) // 2


def send_changes(topic: Topic, keys: int, records: int) -> None:
    """Adds to a topic of `upsert`. Its first records load `keys` keys, and the rest change them."""
    key_schema = subprocess.check_output([built_binary("frazil-bench"), "key-schema"], text=True)
    (schema,) = _schemas(topic.workload)
    options = [
        f"--keys={keys}",
        f"--held={topic.records}",
        f"--schema-id={_register(topic, 'value', schema)}",
        f"--key-schema-id={_register(topic, 'key', key_schema)}",
    ]
    sent = _load(topic, records, "load-changes", options)
    topic.rows, topic.user_id_sum = sent["rows"], sent["user_id_sum"]


def _send_records(topic: Topic, records: int) -> None:
    ids = ",".join(str(_register(topic, "value", schema)) for schema in _schemas(topic.workload))
    _load(topic, records, "load", [f"--schema-ids={ids}"])
    topic.rows = records


def _load(topic: Topic, records: int, subcommand: str, options: list[str]) -> dict[str, int]:
    topic.records += records
    output = subprocess.check_output([*topic.command(subcommand), *options])
    sent: dict[str, int] = json.loads(output)
    topic.bytes += sent["bytes"]
    held = sum(topic.kafka.end_offsets(topic.name).values())
    if held != topic.records:
        raise AssertionError(f"the topic holds {held} records, not {topic.records}")
    return sent


def built_binary(name: str) -> Path:
    return Path(os.environ["CARGO_TARGET_DIR"], os.environ["FRAZIL_PROFILE"], name).absolute()


def _schemas(workload: Workload) -> list[str]:
    """Oldest first, since Frazil tells a version's age from the id that the registry gives it."""
    command = [str(built_binary("frazil-bench")), "schemas", f"--workload={workload.name}"]
    return [json.dumps(schema) for schema in json.loads(subprocess.check_output(command))]


def _register(topic: Topic, part: str, schema: str) -> int:
    url = f"{topic.registry_url}/subjects/{topic.name}-{part}/versions"
    response = requests.post(url, json={"schema": schema}, timeout=PATIENCE_SECONDS)
    response.raise_for_status()
    return int(response.json()["id"])
