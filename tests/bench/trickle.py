"""A steady load of numbered records on every partition of a topic."""

import json
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from confluent_kafka import Producer

from stack.kafka import Kafka
from stack.waiting import PATIENCE_SECONDS


class Trickle:
    """Within its `with` block, sends `burst` records to each partition after each pause.

    They are plain JSON, and their `id` counts up from 0.
    """

    def __init__(self, kafka: Kafka, topic: str, pause_seconds: float, burst: int = 1) -> None:
        self.sent = 0
        self._topic = topic
        self._partitions = len(kafka.partitions(topic))
        self._pause_seconds = pause_seconds
        self._burst = burst
        self._producer = Producer(
            {
                "bootstrap.servers": kafka.bootstrap_servers,
                "enable.idempotence": True,
                "log_level": 2,
            }
        )
        self._is_over = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._sending: Future[None]

    def __enter__(self) -> Self:
        self._sending = self._thread.submit(self._send)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._thread.shutdown()
        self._sending.result()

    def _send(self) -> None:
        while not self._is_over.is_set():
            for partition in [*range(self._partitions)] * self._burst:
                value = json.dumps({"id": self.sent}).encode()
                self._producer.produce(self._topic, value, partition=partition)
                self.sent += 1
            if unsent := self._producer.flush(PATIENCE_SECONDS):
                raise TimeoutError(f"{unsent} records did not reach {self._topic}")
            self._is_over.wait(self._pause_seconds)
