"""What the tests of remote catalogs and stores share. Their fixtures are in `lake_fixtures`."""

import base64
import os
import random

import pytest

from scenario import Config, Scenario
from schemas import EVENT, encode
from stack.catalogs import as_config
from stack.producer import framed
from stack.s3 import ROOT_KEYS
from stack.waiting import wait_for
from stack.worker import Connector

MEBIBYTE = 1 << 20

on_jdbc_and_rest = pytest.mark.parametrize("store_proxy", ["jdbc", "rest"], indirect=True)

NO_KEYS: Config = dict.fromkeys(as_config(ROOT_KEYS.properties()))
# A worker without keys must not find those in the user's home folder.
NO_PROFILES = {"AWS_SHARED_CREDENTIALS_FILE": os.devnull}
SMALL_PARTS = as_config({"s3.multipart.part-size-bytes": str(5 * MEBIBYTE)})


def start_on_events(scenario: Scenario, config: Config | None = None, env=None) -> Connector:
    scenario.create_topic(2)
    scenario.produce(20)
    return scenario.start(config, env=NO_PROFILES | (env or {}))


def noise(number: int) -> str:
    """Text that takes 24 KiB however it is compressed."""
    return base64.b64encode(random.Random(number).randbytes(24 * 1024)).decode()


def produce_noise(scenario: Scenario, mebibytes: int) -> None:
    """Sends events that make this much Parquet, to a new topic unless there is one."""
    if not scenario.partitions:
        scenario.create_topic()
    # The broker outlives the test, and would keep every backlog.
    scenario.resources.callback(scenario.kafka.delete_topic, scenario.topic)
    (schema_id,) = scenario.register(EVENT)
    events = ({"id": n, "note": noise(n)} for n in scenario.expect(mebibytes * 1024 // 24))
    scenario.producer.send_raw(
        scenario.topic, (framed(schema_id, encode(EVENT, e)) for e in events)
    )


def await_cause(connector: Connector, *words: str) -> str:
    """Waits until the status gives a cause with all of these words, and returns the status."""

    def status() -> str:
        return str(connector.status()["connector"])

    def explained() -> str | None:
        text = status()
        return text if all(word in text for word in words) else None

    return wait_for(lambda: f"{words} in {status()}", explained, timeout=30)


def has_no_snapshot(scenario: Scenario) -> bool:
    table = scenario.catalog.find(scenario.table_name)
    return table is None or table.current_snapshot() is None
