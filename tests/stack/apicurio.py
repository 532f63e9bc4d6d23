"""Apicurio Registry, a schema registry that we did not write."""

from functools import cached_property
from pathlib import Path

from stack.process import QUICK_JVM, Process, installed


class Apicurio(Process):
    """Keeps its schemas in memory."""

    def __init__(self, folder: Path) -> None:
        address = ["-Dquarkus.http.host=127.0.0.1", "-Dquarkus.http.port=0"]
        jar = installed("apicurio") / "runner.jar"
        super().__init__(["java", *QUICK_JVM, *address, "-jar", jar], folder / "apicurio.log")

    @cached_property
    def url(self) -> str:
        """The root of its Confluent-compatible API, once that is served."""
        return f"{self.await_url()}/apis/ccompat/v6"
