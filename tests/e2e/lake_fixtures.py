"""A pytest plugin with S3 and a REST catalog on it, which a test process starts on first need."""

import pytest

from stack.aws import Store
from stack.catalogs import Catalog
from stack.gateway import Gateway
from stack.rest_catalog import RestCatalogServer
from stack.s3 import BUCKET, S3Server
from stack.store_proxy import StoreProxy


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield Store(server.await_ready())


@pytest.fixture(scope="session")
def s3_catalog_url(store, tmp_path_factory):
    with RestCatalogServer(tmp_path_factory.mktemp("s3-catalog"), store.url) as server:
        yield server.await_url()


@pytest.fixture
def store_proxy(request, store, scenario):
    """Moves the scenario's files to S3, which connectors reach through this proxy.

    The catalog is SQLite, unless the test has the mark `on_jdbc_and_rest`.
    """
    proxy = scenario.resources.enter_context(StoreProxy(store.url))
    if getattr(request, "param", "jdbc") == "rest":
        catalog = Catalog.rest(request.getfixturevalue("s3_catalog_url"))
    else:
        catalog = Catalog.sqlite(scenario.folder / "shared", f"s3://{BUCKET}/jdbc")
    scenario.catalog = catalog.on_s3(store.url, proxy.url)
    return proxy


@pytest.fixture
def gateway(scenario, rest_catalog_url):
    """Moves the scenario to the REST catalog on local files, behind a gateway for connectors."""
    gateway = scenario.resources.enter_context(Gateway(rest_catalog_url))
    scenario.catalog = Catalog.rest(rest_catalog_url, gateway.url)
    return gateway
