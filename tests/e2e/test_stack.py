"""The other tests prove nothing unless the stack can tell right from wrong."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
import requests
from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from scenario import on_catalogs
from schemas import EVENT, event
from stack.proxy import matching
from stack.tables import file_faults, live_files, local_path

EVENT_COLUMNS = pa.schema([("id", pa.int64()), ("note", pa.string())])


def append(table, ids):
    table.append(pa.Table.from_pylist([event(number) for number in ids], EVENT_COLUMNS))


@on_catalogs("rest")
def test_the_rest_catalog_lets_one_of_several_racing_commits_win(scenario, rest_catalog_url):
    scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)
    url = f"{rest_catalog_url}/v1/namespaces/{scenario.namespace}/tables/events"
    together = threading.Barrier(6)

    def add_column(last_id, name):
        column = {"id": last_id + 1, "name": name, "type": "int", "required": False}
        commit = {
            "requirements": [
                {"type": "assert-last-assigned-field-id", "last-assigned-field-id": last_id}
            ],
            "updates": [{"action": "add-schema", "schema": {"type": "struct", "fields": [column]}}],
        }
        together.wait()
        return requests.post(url, json=commit, timeout=60).status_code

    with ThreadPoolExecutor(6) as racers:
        for last_id in range(2, 12):
            statuses = racers.map(add_column, itertools.repeat(last_id), "abcdef")
            assert sorted(statuses) == [200, 409, 409, 409, 409, 409]


def test_confluents_deserializer_reads_through_the_registry(scenario):
    scenario.create_topic()
    scenario.producer.send(scenario.topic, EVENT, [event(0)])
    scenario.producer.send(scenario.topic, EVENT, [event(1)], guid_in_header=True)
    client = SchemaRegistryClient({"url": scenario.registry.url})
    deserialize = AvroDeserializer(client)

    values = [
        deserialize(m.value(), SerializationContext(m.topic(), MessageField.VALUE, m.headers()))
        for m in scenario.kafka.read(scenario.topic)
    ]

    assert values == [event(0), event(1)]
    with pytest.raises(SchemaRegistryError, match="40403"):
        client.get_schema(99)


def test_the_proxy_applies_each_fault_as_often_as_it_is_told(scenario):
    proxy = scenario.proxy(scenario.registry.url)

    def register(subject):
        url = f"{proxy.url}/subjects/{subject}/versions"
        return requests.post(url, json={"schema": '"int"'}, timeout=60).status_code

    def subjects():
        return requests.get(f"{proxy.url}/subjects", timeout=60).json()

    proxy.refuse(matching("POST"), 503, times=1)
    proxy.drop(matching("POST"), times=1)
    proxy.apply_then_fail(matching("POST"), 500)
    held = proxy.hold(matching("POST"))

    assert register("refused") == 503
    with pytest.raises(requests.ConnectionError):
        register("dropped")
    assert register("applied") == 500
    with ThreadPoolExecutor(1) as background:
        answer = background.submit(register, "held")
        held.await_hits()
        assert subjects() == ["applied"]
        held.lift()
    assert answer.result() == 200
    assert subjects() == ["applied", "held"]


@pytest.mark.parametrize("stored", [[0, 1, 1, 2], [0, 2, 2], [0, 1, 2, 3]])
def test_the_audit_notices_a_doubled_lost_or_foreign_record(scenario, stored):
    scenario.expect(3)
    append(scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS), stored)

    with pytest.raises(AssertionError):
        scenario.await_each_once()


def test_the_audit_notices_a_repeated_damaged_or_missing_file(scenario):
    table = scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)
    append(table, scenario.expect(3))
    (file,) = live_files(scenario.await_each_once())

    with table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(file)
    assert "listed 2 times" in file_faults(table)[0]
    local_path(file.file_path).write_bytes(b"short")
    assert "has 5 bytes" in file_faults(table)[-1]
    local_path(file.file_path).unlink()
    assert "is missing" in file_faults(table)[-1]
