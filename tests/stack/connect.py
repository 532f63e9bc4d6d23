"""Apache Kafka Connect with the Apache Iceberg sink: what Frazil's behaviour is compared with."""

import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from stack.kafka import as_properties
from stack.process import QUICK_JVM, Process, java
from stack.waiting import wait_for
from stack.worker import Worker

APACHE_SINK = "org.apache.iceberg.connect.IcebergSinkConnector"
JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"

# What the Apache sink needs, besides a catalog's own keys, to write to a local warehouse.
LOCAL_FILES = {"iceberg.catalog.io-impl": "LocalFileIO"}

_LOG4J_PROPERTIES = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=[%d] %p %X{connector.context}%m (%c)%n
rootLogger.level=INFO
rootLogger.appenderRef.out.ref=out
"""


class Connect(Worker):
    """A worker on a free port: standalone, or distributed in a cluster of its own.

    Its converters read JSON without schemas. The sink's control topic must exist beforehand.
    """

    def __init__(
        self,
        folder: Path,
        bootstrap_servers: str,
        settings: Mapping[str, str] | None = None,
        *,
        distributed: bool = False,
        jars: str = "connect",
        jvm_options: Sequence[str] = QUICK_JVM,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        properties, logging = folder / "worker.properties", folder / "log4j2.properties"
        usual = {
            "bootstrap.servers": bootstrap_servers,
            "listeners": "http://127.0.0.1:0",
            "key.converter": JSON_CONVERTER,
            "key.converter.schemas.enable": "false",
            "value.converter": JSON_CONVERTER,
            "value.converter.schemas.enable": "false",
            # An idle task of the sink looks at its control topic only this often.
            "offset.flush.interval.ms": "200",
            "plugin.discovery": "service_load",
        }
        usual |= _new_cluster() if distributed else {"offset.storage.file.filename": "offsets"}
        properties.write_text(as_properties(usual | dict(settings or {})))
        logging.write_text(_LOG4J_PROPERTIES)
        options = [*jvm_options, f"-Dlog4j2.configurationFile={logging}"]
        mode = "ConnectDistributed" if distributed else "ConnectStandalone"
        command = java(jars, f"org.apache.kafka.connect.cli.{mode}", options)
        # Only the client half of `Worker` applies.
        self.request_options = {}
        Process.__init__(self, [*command, properties], folder / "connect.log")

    def await_url(self) -> str:
        self.await_log("Kafka Connect started")
        return self.await_log(r"REST server listening at (http://127\.0\.0\.1:\d+)\D")[1]

    def await_ready(self) -> Self:
        wait_for("Connect to be healthy", lambda: self.request("GET", "/health").ok)
        return self


def _new_cluster() -> dict[str, str]:
    name = f"cluster-{uuid.uuid4().hex[:10]}"
    settings = {
        "group.id": name,
        "offset.storage.partitions": "1",
        "status.storage.partitions": "1",
    }
    for store in ("config", "offset", "status"):
        settings[f"{store}.storage.topic"] = f"{name}-{store}"
        settings[f"{store}.storage.replication.factor"] = "1"
    return settings
