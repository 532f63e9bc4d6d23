"""Frazil on an S3 server, with the catalog in SQLite or behind the REST protocol.

Each run gets new servers. They share the machine with the worker, so they lengthen its wall time,
but their CPU time is not counted.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

from stack import s3
from stack.relay import Relay
from stack.rest_catalog import RestCatalogServer
from stack.waiting import PATIENCE_SECONDS


@dataclass(frozen=True)
class Lake:
    """A catalog and its store, as a connector and as PyIceberg are told of them."""

    connector_config: dict[str, str]
    python_properties: dict[str, str]


@dataclass(frozen=True)
class Remote:
    is_rest: bool = False
    # Added to each of the worker's calls to the store and to a REST catalog.
    delay_seconds: float = 0

    @contextmanager
    def started(self, folder: Path) -> Iterator[Lake]:
        with ExitStack() as services:
            store_url = services.enter_context(s3.S3Server(folder / "s3")).await_ready()
            reader = s3.address_properties(store_url) | s3.ROOT_KEYS.properties()
            if self.is_rest:
                server = services.enter_context(RestCatalogServer(folder / "catalog", store_url))
                catalog_url = server.await_url()
                _warm_up(catalog_url)
                # With no delay the relays are there too, so that only the delay differs.
                store, catalog = (
                    services.enter_context(Relay(url, self.delay_seconds))
                    for url in (store_url, catalog_url)
                )
                writer = reader | {"type": "rest", "uri": catalog.url, "s3.endpoint": store.url}
                reader |= {"type": "rest", "uri": catalog_url}
            else:
                database, warehouse = folder / "catalog.db", f"s3://{s3.BUCKET}/jdbc"
                jdbc = {"type": "jdbc", "uri": f"jdbc:sqlite:{database}", "warehouse": warehouse}
                writer = reader | jdbc
                reader |= {"type": "sql", "uri": f"sqlite:///{database}"}
            yield Lake({f"iceberg.catalog.{key}": value for key, value in writer.items()}, reader)


def _warm_up(catalog_url: str) -> None:
    """The server takes seconds over its first table, while it loads its S3 client."""
    schema = {
        "type": "struct",
        "fields": [{"id": 1, "name": "a", "type": "int", "required": False}],
    }
    for path, body in [
        ("namespaces", {"namespace": ["warm"]}),
        ("namespaces/warm/tables", {"name": "up", "schema": schema}),
        ("namespaces/warm/tables/up", {"requirements": [], "updates": []}),
    ]:
        answer = requests.post(f"{catalog_url}/v1/{path}", json=body, timeout=PATIENCE_SECONDS)
        answer.raise_for_status()


REMOTES = {
    "frazil-s3": Remote(),
    "frazil-s3-rest": Remote(is_rest=True),
    "frazil-s3-rest-100ms": Remote(is_rest=True, delay_seconds=0.1),
}
