"""Starts Kafka and the REST catalog once for a run, and gives each test its own scenario."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("avro_model", "changes", "scenario")

from scenario import Scenario  # noqa: E402
from stack.catalogs import RestCatalogServer  # noqa: E402
from stack.kafka import Broker, Kafka  # noqa: E402
from stack.spark import SparkServer  # noqa: E402

ADDRESSES = pytest.StashKey[dict[str, str]]()

# The corpus is not ours to distribute, so a plain clone has none.
collect_ignore = [] if "FRAZIL_CORPUS" in os.environ else ["test_corpus.py"]


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """The controlling process owns the services; xdist's processes are told where they are."""
    config = session.config
    if hasattr(config, "workerinput"):
        config.stash[ADDRESSES] = config.workerinput["addresses"]
    elif not config.option.collectonly:
        services = ExitStack()
        config.add_cleanup(services.close)
        config.stash[ADDRESSES] = start_services(services)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["addresses"] = node.config.stash[ADDRESSES]


def start_services(services: ExitStack) -> dict[str, str]:
    folder = Path(services.enter_context(tempfile.TemporaryDirectory(prefix="frazil-stack-")))
    catalog = services.enter_context(RestCatalogServer(folder / "catalog"))
    broker = services.enter_context(Broker(folder / "kafka"))
    return {"kafka": broker.await_ready().bootstrap_servers, "catalog": catalog.await_url()}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Adds the end of each worker's log to the report of a failed test."""
    report = yield
    scenario = getattr(item, "funcargs", {}).get("scenario")
    if report.failed and scenario:
        for worker in (worker for worker in scenario.workers if worker.log_path.exists()):
            title = f"{worker.log_path}, exit code {worker.exit_code}"
            report.sections.append((title, worker.log_tail(30)))
    return report


@pytest.fixture(scope="session")
def kafka(pytestconfig):
    return Kafka(pytestconfig.stash[ADDRESSES]["kafka"])


@pytest.fixture(scope="session")
def rest_catalog_url(pytestconfig):
    return pytestconfig.stash[ADDRESSES]["catalog"]


@pytest.fixture(scope="session")
def spark(rest_catalog_url, tmp_path_factory):
    with SparkServer(tmp_path_factory.mktemp("spark"), rest_catalog_url) as server:
        yield server.await_ready()


@pytest.fixture
def scenario(request, kafka, rest_catalog_url, tmp_path):
    """A scenario on the embedded catalog, unless the test has an `on_catalogs` mark."""
    with ExitStack() as resources:
        kind = getattr(request, "param", "embedded")
        yield Scenario(kafka, rest_catalog_url, kind, tmp_path, resources)
