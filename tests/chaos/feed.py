"""The producers: a steady one whose transactions commit, and others whose transactions never do."""

import io
import itertools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

import fastavro
from confluent_kafka import KafkaError, KafkaException, Message, Producer
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from fastavro.schema import to_parsing_canonical_form

from chaos.ledger import Ledger
from chaos.pipelines import KEY, PARTITIONS, PIPELINES, VALUE, Record
from stack.producer import framed
from stack.waiting import PATIENCE_SECONDS, wait_for

Batch = Mapping[str, Sequence[Record]]

_TICK_SECONDS = 0.5
_DOOMED_RECORDS = 30
_ABANDONED_SECONDS = 2


class Feed:
    def __init__(
        self, bootstrap_servers: str, registry_url: str, folder: Path, seed: int, rate: int
    ) -> None:
        self.ledgers = {p.name: Ledger(folder / f"{p.name}.jsonl") for p in PIPELINES}
        self._servers = bootstrap_servers
        self._dice = Random(f"{seed}/records")
        self._per_tick = max(round(rate * _TICK_SECONDS), 1)
        self._made = 0
        self._doomed_serials = itertools.count(-1, -1)
        self._doomed_producers = itertools.count()
        registry = SchemaRegistryClient({"url": registry_url})
        self._encode_key = _encoder(registry, KEY)
        self._encode_value = _encoder(registry, VALUE)

    def run(self, done: threading.Event) -> None:
        """Produces until `done`, and returns with the outcome of every transaction known."""
        # No outage lasts so long that the broker would end a transaction behind our back.
        producer = self._producer("steady", 5 * PATIENCE_SECONDS)
        due = time.monotonic()
        while not done.wait(max(due - time.monotonic(), 0)):
            due = max(due + _TICK_SECONDS, time.monotonic())
            serials = range(self._made, self._made + self._per_tick)
            batch = {p.name: [p.record(n, n, self._dice) for n in serials] for p in PIPELINES}
            self._made = serials.stop
            is_committed = self._transact(producer, batch)
            for topic, records in batch.items():
                self.ledgers[topic].enter(records, is_committed=is_committed)

    def send_doomed(self, dice: Random, *, abandon: bool) -> bool:
        """Sends to every topic among the steady records, and aborts or leaves that to the broker.

        Returns whether every topic has such records in its log.
        """
        name = f"doomed-{next(self._doomed_producers)}"
        producer = self._producer(name, _ABANDONED_SECONDS if abandon else PATIENCE_SECONDS)
        reached: set[str | None] = set()

        def delivered(error: KafkaError | None, message: Message) -> None:
            if error is None:
                reached.add(message.topic())

        batch = {
            p.name: [
                p.record(next(self._doomed_serials), self._made, dice)
                for _ in range(_DOOMED_RECORDS)
            ]
            for p in PIPELINES
        }
        for topic, records in batch.items():
            self.ledgers[topic].enter(records, is_committed=False)
        try:
            producer.begin_transaction()
            self._send(producer, batch, on_delivery=delivered)
            producer.flush(PATIENCE_SECONDS)
            if not abandon:
                time.sleep(dice.uniform(0, 1))
                _insist(producer.abort_transaction)
        except KafkaException:
            # The broker has timed it out, which is an abort too.
            pass
        return reached == set(batch)

    def _producer(self, name: str, timeout_seconds: float) -> Producer:
        producer = Producer(
            {
                "bootstrap.servers": self._servers,
                "transactional.id": name,
                "transaction.timeout.ms": int(timeout_seconds * 1000),
                "reconnect.backoff.max.ms": 500,
                "log_level": 0,
            }
        )
        _insist(producer.init_transactions)
        # Left to itself, the client takes up to a second to learn of each topic.
        _insist(lambda timeout: producer.list_topics(timeout=timeout))
        return producer

    def _transact(self, producer: Producer, batch: Batch) -> bool:
        """Returns whether it was committed."""
        try:
            producer.begin_transaction()
            self._send(producer, batch)
            _insist(producer.commit_transaction)
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
            _insist(producer.abort_transaction)
            return False
        return True

    def _send(self, producer: Producer, batch: Batch, **options: Any) -> None:
        for topic, records in batch.items():
            for record in records:
                value = None if record.is_tombstone else self._encode_value(record.value())
                key = self._encode_key({"id": record.id})
                producer.produce(topic, value, key, record.id % PARTITIONS, **options)


def _insist(call: Callable[[float], object]) -> None:
    """Repeats a call to the broker through an outage."""

    def attempt() -> bool:
        try:
            call(5)
        except KafkaException as failure:
            error = failure.args[0]
            if error.retriable() or error.code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT):
                return False
            raise
        return True

    wait_for("the broker to answer a producer", attempt, 3 * PATIENCE_SECONDS)


def _encoder(registry: SchemaRegistryClient, schema: dict[str, Any]) -> Callable[[object], bytes]:
    parsed = fastavro.parse_schema(schema)
    text = to_parsing_canonical_form(parsed)
    schema_id = registry.register_schema(schema["name"], Schema(text, "AVRO"))

    def encode(datum: object) -> bytes:
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, parsed, datum)
        return framed(schema_id, buffer.getvalue())

    return encode
