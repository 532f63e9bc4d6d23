"""Debezium's PostgreSQL connector, sending Avro events to Kafka in Confluent's framing."""

import uuid
from collections.abc import Mapping
from pathlib import Path

from stack.postgres import DATABASE, USER, Postgres
from stack.process import Process, java


def topic_of(prefix: str, table: str) -> str:
    """The topic that gets the events of a table. It must exist before the first of them."""
    return f"{prefix}.public.{table}"


class Debezium(Process):
    """Takes a snapshot of every table, and then follows the database, truncates included."""

    def __init__(
        self,
        folder: Path,
        postgres: Postgres,
        bootstrap_servers: str,
        registry_url: str,
        topic_prefix: str,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self._postgres = postgres
        properties = {
            "name": topic_prefix,
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "database.hostname": "127.0.0.1",
            "database.port": str(postgres.port),
            "database.user": USER,
            "database.dbname": DATABASE,
            "topic.prefix": topic_prefix,
            "skipped.operations": "none",
            "schema.name.adjustment.mode": "avro",
            "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
            "poll.interval.ms": "50",
            **(settings or {}),
        }
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / "debezium.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        command = [*java("debezium", "DebeziumRunner"), str(path), bootstrap_servers, registry_url]
        super().__init__(command, folder / "debezium.log")

    def await_caught_up(self) -> None:
        """Waits until Kafka holds the snapshot and every change that has been committed so far."""
        self.await_log("Processing messages")
        mark = uuid.uuid4().hex
        self._postgres.execute(f"SELECT pg_logical_emit_message(true, '{mark}', '');")
        self.await_log(f"reached {mark}")
