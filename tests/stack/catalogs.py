"""How each client reaches a REST, SQLite or PostgreSQL catalog, and the store behind it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import pyiceberg.catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from sqlalchemy.exc import DatabaseError

from stack import s3
from stack.proxy import matching
from stack.rest_catalog import RestCatalogServer as RestCatalogServer

# Requests of the REST catalog protocol, for a proxy to act on.
LOAD_CONFIG = matching("GET", r"/v1/config$")
CREATE_NAMESPACE = matching("POST", r"/namespaces$")
CREATE_TABLE = matching("POST", r"/tables$")
LOAD_TABLE = matching("GET", r"/tables/[^/]+$")
COMMIT_SCHEMA = matching("POST", r"/tables/[^/]+$", "add-schema")
COMMIT_SNAPSHOT = matching("POST", r"/tables/[^/]+$", "add-snapshot")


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
        return cls(as_config(properties | {"uri": connector_url or url}), properties, properties)

    @classmethod
    def sqlite(cls, folder: Path, warehouse: str | None = None) -> Self:
        """A SQLite catalog that several workers can share."""
        folder.mkdir(parents=True, exist_ok=True)
        database, warehouse = folder / "catalog.db", warehouse or f"file://{folder}/warehouse"
        jdbc = {"type": "jdbc", "uri": f"jdbc:sqlite:{database}", "warehouse": warehouse}
        sql = {"type": "sql", "uri": f"sqlite:///{database}", "warehouse": warehouse}
        # Readers must find the database as a worker left it, not complete it.
        return cls(
            as_config(jdbc),
            sql | {"init_catalog_tables": "false"},
            jdbc | {"jdbc.init-catalog-tables": "false"},
            database,
        )

    @classmethod
    def postgres(cls, port: int, owner: str, password: str, warehouse: str) -> Self:
        """A catalog in the database that is named for its owner."""
        address = f"127.0.0.1:{port}/{owner}"
        login = {"jdbc.user": owner, "jdbc.password": password}
        jdbc = {"type": "jdbc", "uri": f"jdbc:postgresql://{address}", "warehouse": warehouse}
        sql = {"type": "sql", "uri": f"postgresql+pg8000://{owner}:{quote(password, '')}@{address}"}
        return cls(
            as_config(jdbc | login),
            sql | {"init_catalog_tables": "false", "pool_pre_ping": "true"},
            jdbc | login,
        )

    @classmethod
    def embedded(cls, data_dir: Path) -> Self:
        """The catalog that a worker uses when a connector names none."""
        catalog = cls.sqlite(data_dir)
        catalog.connector_config = {}
        return catalog

    def on_s3(self, url: str, connector_url: str | None = None) -> Self:
        """With its files on an S3 server. With `connector_url`, connectors go through a proxy."""
        keys = s3.ROOT_KEYS.properties()
        for_connectors = as_config(s3.address_properties(connector_url or url) | keys)
        return replace(
            self,
            connector_config=self.connector_config | for_connectors,
            python_properties=self.python_properties | s3.address_properties(url) | keys,
            java_properties=self.java_properties | s3.java_properties(url),
        )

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
        except DatabaseError as error:
            if "no such table" in str(error) or '"iceberg_tables" does not exist' in str(error):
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


def as_config(properties: dict[str, str]) -> dict[str, str]:
    return {f"iceberg.catalog.{key}": value for key, value in properties.items()}
