"""Avro records, serialized and produced by Confluent's Python client."""

import json
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer
from confluent_kafka.schema_registry import (
    RegisteredSchema,
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
    prefix_schema_id_serializer,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from stack.waiting import PATIENCE_SECONDS

# A schema as parsed JSON: a name, an object or a union.
AvroSchema = str | dict[str, Any] | list[Any]


def framed(schema_id: int, datum: bytes) -> bytes:
    """An encoded datum behind Confluent's prefix: a zero byte and the schema's id."""
    return struct.pack(">bI", 0, schema_id) + datum


class AvroProducer:
    """Each call returns once the broker has acknowledged its records."""

    def __init__(
        self, bootstrap_servers: str, registry_url: str, settings: Mapping[str, Any] | None = None
    ) -> None:
        self._registry = SchemaRegistryClient({"url": registry_url})
        self._failures: list[KafkaError] = []
        self._producer = Producer(
            {
                "bootstrap.servers": bootstrap_servers,
                "enable.idempotence": True,
                "on_delivery": self._delivered,
                "log_level": 2,
                **(settings or {}),
            }
        )
        if settings and "transactional.id" in settings:
            self._producer.init_transactions(PATIENCE_SECONDS)

    def register(
        self, subject: str, schema: AvroSchema, references: Sequence[SchemaReference] = ()
    ) -> RegisteredSchema:
        return self._registry.register_schema_full_response(subject, _schema(schema, references))

    def send(
        self,
        topic: str,
        schema: AvroSchema,
        values: Iterable[Any],
        partitions: Sequence[int] = (0,),
        *,
        references: Sequence[SchemaReference] = (),
        guid_in_header: bool = False,
    ) -> None:
        """Registers the schema and deals the values to `partitions` in turn."""
        framing = header_schema_id_serializer if guid_in_header else prefix_schema_id_serializer
        serializer = AvroSerializer(
            self._registry,
            _schema(schema, references),
            conf={
                "schema.id.serializer": framing,
                "subject.name.strategy": topic_subject_name_strategy,
            },
        )
        with self._batch(topic):
            for index, value in enumerate(values):
                context = SerializationContext(topic, MessageField.VALUE, headers=[])
                payload = serializer(value, context)
                partition = partitions[index % len(partitions)]
                self._enqueue(topic, payload, partition=partition, headers=context.headers)

    def send_raw(
        self,
        topic: str,
        payloads: Iterable[bytes | None],
        partition: int = 0,
        key: bytes | None = None,
        **fields: Any,
    ) -> None:
        """Sends bytes as they are. None is a tombstone. `fields` are `headers` or `timestamp`."""
        with self._batch(topic):
            for payload in payloads:
                self._enqueue(topic, payload, partition=partition, key=key, **fields)

    def send_keyed(
        self,
        topic: str,
        records: Iterable[tuple[bytes | None, bytes | None]],
        partition: int = 0,
        **fields: Any,
    ) -> None:
        """As `send_raw`, for pairs of a key and a value."""
        with self._batch(topic):
            for key, payload in records:
                self._enqueue(topic, payload, partition=partition, key=key, **fields)

    def begin_transaction(self) -> None:
        self._producer.begin_transaction()

    def commit_transaction(self) -> None:
        self._producer.commit_transaction(PATIENCE_SECONDS)

    def abort_transaction(self) -> None:
        self._producer.abort_transaction(PATIENCE_SECONDS)

    @contextmanager
    def _batch(self, topic: str) -> Iterator[None]:
        # Left to itself, the client takes up to a second to learn of new partitions.
        self._producer.list_topics(topic, timeout=PATIENCE_SECONDS)
        yield
        if unsent := self._producer.flush(PATIENCE_SECONDS):
            raise TimeoutError(f"{unsent} records did not reach {topic}")
        if self._failures:
            raise KafkaException(self._failures[0])

    def _enqueue(self, topic: str, payload: bytes | None, **fields: Any) -> None:
        while True:
            try:
                self._producer.produce(topic, payload, **fields)
                return
            except BufferError:
                self._producer.poll(0.1)

    def _delivered(self, error: KafkaError | None, _message: Message) -> None:
        if error is not None:
            self._failures.append(error)


def _schema(schema: AvroSchema, references: Sequence[SchemaReference]) -> Schema:
    # Confluent's serializer cannot take a bare type name.
    declaration = {"type": schema} if isinstance(schema, str) else schema
    return Schema(json.dumps(declaration), "AVRO", list(references))
