"""The sinks that Frazil takes over from: the real Apache one, and a stand-in for Tabular's."""

import json
import struct
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
from confluent_kafka.admin import AdminClient
from offsets import stop

from scenario import Config, Scenario
from schemas import EVENT_COLUMNS, array, encode, event, fixed, record
from stack.connect import APACHE_SINK, JSON_CONVERTER, LOCAL_FILES, Connect
from stack.producer import AvroProducer, AvroSchema
from stack.waiting import wait_for

TABULAR_SINK = "io.tabular.iceberg.connect.IcebergSinkConnector"

_EVENT_STRUCT = {
    "type": "struct",
    "fields": [{"field": "id", "type": "int64"}, {"field": "note", "type": "string"}],
}


class JsonProducer(AvroProducer):
    """Sends a scenario's events as JSON in Connect's schema envelope."""

    def send(
        self,
        topic: str,
        schema: AvroSchema,
        values: Iterable[Any],
        partitions: Sequence[int] = (0,),
    ) -> None:
        payloads = [json.dumps({"schema": _EVENT_STRUCT, "payload": v}).encode() for v in values]
        for index, partition in enumerate(partitions):
            self.send_raw(topic, payloads[index :: len(partitions)], partition)


class OldSink:
    """A scenario's topics, and a config that Kafka Connect and Frazil are both given."""

    connector_class = APACHE_SINK

    def __init__(self, scenario: Scenario, partitions: int = 1) -> None:
        self.scenario = scenario
        self.group = scenario.group
        self.control_topic = f"{scenario.name}-control"
        scenario.producer = JsonProducer(scenario.kafka.bootstrap_servers, scenario.registry.url)
        scenario.create_topic(partitions)
        scenario.kafka.create_topic(self.control_topic)

    @property
    def coordinator(self) -> str:
        """The group in which the sink's coordinator keeps its position in the control topic."""
        return f"{self.group}-coord"

    def config(self, overrides: Config | None = None) -> dict[str, str]:
        usual = {
            "connector.class": self.connector_class,
            "value.converter": JSON_CONVERTER,
            "value.converter.schemas.enable": "true",
            "value.converter.schema.registry.url": None,
            "consumer.override.session.timeout.ms": "10000",
            "iceberg.tables.auto-create-enabled": "true",
            "iceberg.control.topic": self.control_topic,
            "iceberg.control.commit.interval-ms": "500",
            "iceberg.control.commit.timeout-ms": "2000",
            "iceberg.kafka.heartbeat.interval.ms": "300",
        }
        return self.scenario.config({**usual, **LOCAL_FILES, **(overrides or {})})

    def forget(self, group: str) -> None:
        """Leaves a group as it is before its first commit, or once it has expired."""
        admin = AdminClient({"bootstrap.servers": self.scenario.kafka.bootstrap_servers})
        admin.delete_consumer_groups([group])[group].result()

    def traces(self) -> tuple[Any, ...]:
        """All that a refused takeover must leave as it was."""
        scenario, kafka = self.scenario, self.scenario.kafka
        groups = [(g, scenario.topic) for g in (self.group, scenario.group)]
        commits = [
            {p: (c.offset, c.metadata) for p, c in kafka.group_offsets(group, topic).items()}
            for group, topic in [*groups, (self.coordinator, self.control_topic)]
        ]
        return scenario.table().metadata_location, commits


class ApacheSink(OldSink):
    """The real sink, on a Kafka Connect worker that other tests share."""

    def __init__(self, scenario: Scenario, connect: Connect, partitions: int = 1) -> None:
        super().__init__(scenario, partitions)
        self.connector = connect.connector(scenario.name)

    def start(self) -> None:
        # A coordinator without a position can miss its task's first files on a busy machine.
        self.scenario.kafka.set_group_offsets(self.coordinator, self.control_topic, {0: 0})
        self.connector.worker.create(self.connector.name, self.config())
        self.scenario.resources.callback(self.connector.delete)

    def resume(self) -> None:
        self.connector.resume()
        wait_for("the Apache sink to join", lambda: any(self._members(self.group)))

    def await_rows(self, count: int) -> None:
        def filled() -> bool:
            for task in self.connector.status()["tasks"]:
                assert task["state"] != "FAILED", task["trace"]
            return len(self.scenario.ids()) >= count

        wait_for(f"the Apache sink to commit {count} rows", filled)

    def drain(self) -> None:
        """Pauses the sink, awaits a commit that began after that, and stops it."""
        self.connector.pause()
        for _ in range(2):
            self._await_commit()
        self.stop()

    def stop(self) -> None:
        stop(self.connector)
        for group in (self.group, self.coordinator):
            wait_for(f"{group} to be empty", lambda group=group: not self._members(group))

    def _await_commit(self) -> None:
        """The coordinator stores its position after each commit, even one without rows."""

        def position() -> list[int]:
            commits = self.scenario.kafka.group_offsets(self.coordinator, self.control_topic)
            return [commit.offset for commit in commits.values()]

        before = position()
        wait_for("a commit of the Apache sink", lambda: position() != before)

    def _members(self, group: str) -> list[int]:
        return self.scenario.kafka.group_members(group)


class TabularSink(OldSink):
    """Leaves the rows, events and offsets that Tabular's sink would, for a topic of one partition.

    Up to version 0.6.16 its events had a `legacy` form, and later that of the Apache sink.
    """

    connector_class = TABULAR_SINK

    def __init__(self, scenario: Scenario, group: str | None = None, legacy: bool = False) -> None:
        super().__init__(scenario)
        self.group = group or f"cg-control-{scenario.name}"
        self._legacy = legacy
        self._announced: list[int] = []
        self._events = 0
        self._producer = self.new_producer()
        scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)

    def new_producer(self) -> AvroProducer:
        return self.scenario.new_producer({"transactional.id": str(uuid.uuid4())})

    def announce(self, count: int) -> None:
        """Produces events and does a task's part: it tells of a file, and moves the offsets."""
        scenario = self.scenario
        self._announced += scenario.produce(count)
        self.tell_of_file(count)
        ends = scenario.kafka.end_offsets(scenario.topic)
        scenario.kafka.set_group_offsets(self.group, scenario.topic, ends)

    def commit(self, store_position: bool = True) -> None:
        """Does the coordinator's part: first the table, then its own position."""
        kafka, table = self.scenario.kafka, self.scenario.table()
        # A transaction's records become readable only some time after its commit has returned.
        wait_for("the events", lambda: len(kafka.read(self.control_topic)) >= self._events)
        position = {0: kafka.read(self.control_topic)[-1].offset() + 1}
        summary = {f"kafka.connect.offsets.{self.control_topic}.{self.group}": json.dumps(position)}
        rows = pa.Table.from_pylist([*map(event, self._announced)], table.schema().as_arrow())
        table.append(rows, summary)
        self._announced = []
        if store_position:
            kafka.set_group_offsets(self.coordinator, self.control_topic, position)

    def tell_of_file(self, records: int, group: str | None = None, abort: bool = False) -> None:
        self._producer.begin_transaction()
        self._producer.send_raw(self.control_topic, [self.data_written(records, group)])
        (self._producer.abort_transaction if abort else self._producer.commit_transaction)()
        self._events += not abort

    def data_written(self, records: int, group: str | None = None) -> bytes:
        """An event for one data file, with only the fields that say which and how long it is."""
        namespace, name = self.scenario.table_name.split(".")
        file = {"file_path": f"s3://lake/{uuid.uuid4()}.parquet", "record_count": records}
        files = array(record("GenericDataFile", file_path="string", record_count="long"))
        no_files, ident = array("GenericDataFile"), uuid.uuid4().bytes
        table_fields = {"namespace": array("string"), "name": "string"}
        table = {"catalog": "iceberg", "namespace": [namespace], "name": name}
        head = {"id": fixed("uuid_fixed", 16), "type": "int", "timestamp": "long"}
        datum = {"id": ident, "type": 1, "timestamp": 0}
        if self._legacy:
            payload = record(
                "CommitResponsePayload",
                commitId="uuid_fixed",
                tableName=record("TableName", **table_fields),
                dataFiles=[files, "null"],
                deleteFiles=[no_files, "null"],
            )
            schema = record("Event", **head, payload=payload, groupId="string")
            content = {"commitId": ident, "tableName": table, "dataFiles": [file]}
            datum |= {"payload": content | {"deleteFiles": None}, "groupId": group or self.group}
        else:
            payload = record(
                "DataWritten",
                commit_id="uuid_fixed",
                table_reference=record("TableReference", catalog="string", **table_fields),
                data_files=["null", files],
                delete_files=["null", no_files],
            )
            schema = record("Event", **head, group_id="string", payload=payload)
            content = {"commit_id": ident, "table_reference": table, "data_files": [file]}
            datum |= {"payload": content | {"delete_files": []}, "group_id": group or self.group}
        text = json.dumps(schema).encode()
        return b"\xc2\x01" + struct.pack(">H", len(text)) + text + encode(schema, datum)
