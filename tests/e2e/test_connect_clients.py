"""Published clients of Kafka Connect drive Frazil as they are."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import requests
from kafka_connect import KafkaConnect
from kafka_connect_api.errors import ConnectApiException, GenericNotFound, GenericUnauthorized
from kafka_connect_api.kafka_connect_api import Api, Cluster, Connector

from stack.connect import APACHE_SINK

USER, PASSWORD = "operator", "open-sesame"


@pytest.fixture
def worker(scenario):
    scenario.create_topic(2)
    worker = scenario.start_worker("--api-user", f"{USER}:{PASSWORD}")
    worker.request_options["auth"] = (USER, PASSWORD)
    scenario.wait_for("the cluster id", lambda: worker.call("GET", "/")["kafka_cluster_id"])
    return worker


@pytest.fixture
def client(worker):
    """The client of the package `kafka-connect-py`."""
    return KafkaConnect(worker.url, auth=f"{USER}:{PASSWORD}")


@pytest.fixture
def cluster(worker):
    """The client of the package `kafka-connect-api`."""
    return Cluster(Api(url=worker.url, username=USER, password=PASSWORD))


def config_of(scenario, overrides=None):
    apache = {"connector.class": APACHE_SINK, "iceberg.tables.auto-create-enabled": "true"}
    return scenario.config({"name": scenario.name, "tasks.max": "2", **apache, **(overrides or {})})


def test_kafka_connect_py_manages_a_connector(scenario, worker, client):
    name, config = scenario.name, config_of(scenario)
    assert client.get_cluster_info()["kafka_cluster_id"] == scenario.kafka.cluster_id()

    assert client.create_connector({"name": name, "config": config})["config"] == config
    scenario.prove_recovery()

    assert client.list_connectors() == [name]
    assert client.list_connectors(expand="info")[name]["info"] == client.get_connector(name)
    assert client.get_connector_config(name) == config
    assert client.get_connector_status(name)["connector"]["state"] == "RUNNING"
    assert [task["id"]["task"] for task in client.list_connector_tasks(name)] == [0, 1]
    assert client.get_connector_task_status(name, 1)["state"] == "RUNNING"
    assert client.list_connector_topics(name) == {name: {"topics": [scenario.topic]}}
    client.reset_connector_topics(name)
    assert client.list_connector_topics(name) == {name: {"topics": []}}
    scenario.prove_recovery()
    assert client.list_connector_topics(name) == {name: {"topics": [scenario.topic]}}

    for change, state in [
        (client.pause_connector, "PAUSED"),
        (client.stop_connector, "STOPPED"),
        (client.resume_connector, "RUNNING"),
    ]:
        change(name)
        worker.connector(name).await_state(state)
    assert client.restart_connector(name) is None
    assert client.restart_connector(name, include_tasks=True)["name"] == name
    assert client.restart_connector(name, only_failed=True)["name"] == name
    client.restart_connector_task(name, 0)
    smaller = config | {"tasks.max": "1"}
    assert client.update_connector(name, smaller)["config"] == smaller
    scenario.prove_recovery()

    with pytest.raises(requests.HTTPError, match="409"):
        client.create_connector({"name": name, "config": config})
    client.delete_connector(name)
    with pytest.raises(requests.HTTPError, match="404"):
        client.get_connector(name)


def test_kafka_connect_py_acts_on_connectors_by_pattern_and_state(scenario, worker, client):
    other = scenario.sibling()
    other.create_topic()
    first, second = (worker.create(own.name, config_of(own)) for own in (scenario, other))

    client.pause_all_connectors(pattern=first.name)
    first.await_state("PAUSED")
    second.await_state("RUNNING")
    assert client.list_connectors(state="paused") == [first.name]
    client.stop_all_connectors(state="running")
    second.await_state("STOPPED")
    client.resume_all_connectors()
    client.restart_all_connectors(include_tasks=True)
    scenario.prove_recovery()
    other.prove_recovery()

    client.delete_all_connectors(pattern=second.name)
    assert client.list_connectors() == [first.name]


def test_kafka_connect_py_lists_plugins_and_validates(scenario, client):
    sinks = [plugin["class"] for plugin in client.list_connector_plugins()]
    assert APACHE_SINK in sinks

    good = client.validate_connector_config("IcebergSinkConnector", config_of(scenario))
    bad = client.validate_connector_config(APACHE_SINK, config_of(scenario, {"tasks.max": "many"}))

    assert (good["error_count"], bad["error_count"]) == (0, 1)
    values = [entry["value"] for entry in bad["configs"]]
    assert [value["name"] for value in values if value["errors"]] == ["tasks.max"]


def test_the_command_of_kafka_connect_py_works(scenario, worker):
    def kc(*arguments):
        program = Path(sys.executable).with_name("kc")
        command = [program, "--url", worker.url, "--auth", f"{USER}:{PASSWORD}", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    body = {"name": scenario.name, "config": config_of(scenario)}
    kc("create", "--config-data", json.dumps(body))
    scenario.prove_recovery()

    assert json.loads(kc("list", "--state", "running")) == [scenario.name]
    kc("delete", "--all")
    assert worker.call("GET", "/connectors") == []


def test_kafka_connect_api_manages_a_connector(scenario, worker, cluster):
    connector, watched = Connector(cluster, scenario.name), worker.connector(scenario.name)
    assert cluster.kafka_cluster == scenario.kafka.cluster_id()
    assert cluster.version.startswith("4.")

    connector.config = config_of(scenario)
    scenario.prove_recovery()

    assert connector.exists()
    assert list(cluster.connectors) == [scenario.name]
    assert (connector.config, connector.connector_class) == (config_of(scenario), APACHE_SINK)
    assert connector.state == "RUNNING"
    assert [(task.id, task.is_running()) for task in connector.tasks] == [(0, True), (1, True)]
    assert connector.tasks[0].config["topics"] == scenario.topic

    connector.pause()
    watched.await_state("PAUSED")
    connector.resume()
    watched.await_state("RUNNING")
    for change in (connector.restart, connector.restart_all_tasks, connector.cycle_connector):
        change()
        scenario.prove_recovery()

    with pytest.raises(ConnectApiException, match=r"tasks\.max"):
        connector.config = config_of(scenario, {"tasks.max": "0"})
    connector.delete()
    # The client raises on a 404 before `exists` can look at it.
    with pytest.raises(GenericNotFound):
        connector.exists()
    with pytest.raises(GenericUnauthorized):
        Cluster(Api(url=worker.url)).get()


def test_kafka_connect_api_changes_what_is_logged(scenario, worker, cluster):
    assert cluster.root_logger["level"] == "INFO"
    assert " DEBUG " not in worker.log()

    cluster.root_logger = "DEBUG"
    worker.create(scenario.name, config_of(scenario))

    assert cluster.root_logger["level"] == "DEBUG"
    worker.await_log(r' DEBUG .*method=POST path="/connectors" status=201')
    assert "root" in cluster.set_logger_log_level("root", "WARN")
    assert {logger["level"] for logger in cluster.loggers.values()} == {"WARN"}
