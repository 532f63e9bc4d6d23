"""Spark SQL with Iceberg's runtime: an outside engine that changes and maintains tables."""

import os
from pathlib import Path
from typing import Any

import requests

from stack.process import Process, java
from stack.waiting import PATIENCE_SECONDS

# The packages of the JDK that Spark's own launcher opens, as far as SQL needs them.
_OPENED = ("java.lang", "java.lang.invoke", "java.net", "java.nio", "java.util", "sun.nio.ch")

_JVM_OPTIONS = (
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "--add-opens=java.base/sun.util.calendar=ALL-UNNAMED",
    *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED),
)

_SETTINGS = {
    "master": "local[1]",
    "app.name": "frazil-tests",
    "driver.host": "127.0.0.1",
    "driver.bindAddress": "127.0.0.1",
    "ui.enabled": "false",
    "sql.session.timeZone": "UTC",
    "sql.shuffle.partitions": "1",
    "sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "sql.defaultCatalog": "lake",
    "sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
    "sql.catalog.lake.type": "rest",
    # Each statement must see what others have committed since the one before.
    "sql.catalog.lake.cache-enabled": "false",
}


class SparkServer(Process):
    """One Spark session, whose default catalog `lake` is the REST catalog at `catalog_url`."""

    def __init__(self, folder: Path, catalog_url: str) -> None:
        settings = _SETTINGS | {"sql.catalog.lake.uri": catalog_url}
        options = [
            *_JVM_OPTIONS,
            f"-Djava.io.tmpdir={folder}",
            *(f"-Dspark.{key}={value}" for key, value in settings.items()),
        ]
        env = {**os.environ, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1"}
        super().__init__(java("spark", "SparkSqlServer", options), folder / "spark.log", env)

    def await_ready(self) -> "Spark":
        return Spark(self.await_url())


class SparkError(Exception):
    """A statement failed. The message is Spark's stack trace."""


class Spark:
    """A client, which any number of processes may have. Statements run one at a time."""

    def __init__(self, url: str) -> None:
        self.url = url

    def sql(self, statement: str) -> list[dict[str, Any]]:
        """The rows of one statement. Dates and times are text, and binary values are Base64."""
        response = requests.post(self.url, statement.encode(), timeout=2 * PATIENCE_SECONDS)
        if response.status_code != 200:
            raise SparkError(response.content.decode())
        rows: list[dict[str, Any]] = response.json()
        return rows
