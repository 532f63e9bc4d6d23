"""Iceberg catalogs: the reference REST server, and how each client reaches either kind."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pyiceberg.catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from sqlalchemy.exc import OperationalError

from stack.process import Process, java
from stack.proxy import matching

# Requests of the REST catalog protocol, for a proxy to act on.
CREATE_NAMESPACE = matching("POST", r"/namespaces$")
CREATE_TABLE = matching("POST", r"/tables$")
LOAD_TABLE = matching("GET", r"/tables/[^/]+$")
COMMIT_SCHEMA = matching("POST", r"/tables/[^/]+$", "add-schema")
COMMIT_SNAPSHOT = matching("POST", r"/tables/[^/]+$", "add-snapshot")


class RestCatalogServer(Process):
    """Iceberg's reference REST catalog, with its warehouse under `folder`."""

    def __init__(self, folder: Path) -> None:
        command = [*java("iceberg", "RestCatalogServer"), str(folder)]
        super().__init__(command, folder / "rest-catalog.log")


@dataclass
class Catalog:
    """One catalog, as a connector, PyIceberg and Iceberg Java are each told of it."""

    connector_config: dict[str, str]
    python_properties: dict[str, str]
    java_properties: dict[str, str]
    database: Path | None = None

    @classmethod
    def rest(cls, url: str, connector_url: str | None = None) -> Self:
        """A REST catalog. With `connector_url`, connectors alone go through a proxy."""
        properties = {"type": "rest", "uri": url}
        return cls(_as_config(properties | {"uri": connector_url or url}), properties, properties)

    @classmethod
    def sqlite(cls, folder: Path) -> Self:
        """A SQLite catalog that several workers can share."""
        folder.mkdir(parents=True, exist_ok=True)
        database, warehouse = folder / "catalog.db", f"file://{folder}/warehouse"
        jdbc = {"type": "jdbc", "uri": f"jdbc:sqlite:{database}", "warehouse": warehouse}
        sql = {"type": "sql", "uri": f"sqlite:///{database}", "warehouse": warehouse}
        # Readers must find the database as a worker left it, not complete it.
        return cls(
            _as_config(jdbc),
            sql | {"init_catalog_tables": "false"},
            jdbc | {"jdbc.init-catalog-tables": "false"},
            database,
        )

    @classmethod
    def embedded(cls, data_dir: Path) -> Self:
        """The catalog that a worker uses when a connector names none."""
        catalog = cls.sqlite(data_dir)
        catalog.connector_config = {}
        return catalog

    @cached_property
    def client(self) -> pyiceberg.catalog.Catalog:
        return pyiceberg.catalog.load_catalog("iceberg", **self.python_properties)

    def find(self, name: str) -> Table | None:
        """The table as it is now, or None if it, or the whole database, does not exist yet."""
        if self.database and not self.database.exists():
            return None
        try:
            return self.client.load_table(name)
        except (NoSuchNamespaceError, NoSuchTableError):
            return None
        except OperationalError as error:
            if "no such table" in str(error):
                return None
            raise

    def load(self, name: str) -> Table:
        return self.client.load_table(name)

    def create_namespace(self, namespace: str) -> None:
        if self.database:
            self.client.create_tables()  # type: ignore[attr-defined]
        self.client.create_namespace_if_not_exists(namespace)

    def create_table(self, name: str, schema: Schema, **options: Any) -> Table:
        """Creates a table and its namespace as another engine would."""
        self.create_namespace(name.rpartition(".")[0])
        return self.client.create_table(name, schema, **options)


def _as_config(properties: dict[str, str]) -> dict[str, str]:
    return {f"iceberg.catalog.{key}": value for key, value in properties.items()}
