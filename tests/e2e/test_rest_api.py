"""The REST API has Kafka Connect's shapes and status codes."""

from datetime import datetime

import pytest
import requests
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.sorting import SortOrder

from scenario import NO_TIMED_COMMITS


@pytest.fixture
def worker(scenario):
    scenario.create_topic(2)
    return scenario.start_worker()


def refusal(worker, method, path, body=None, *, expect):
    """The message of an error in Connect's shape."""
    error = worker.call(method, path, body, expect)
    assert error.keys() == {"error_code", "message"}
    assert error["error_code"] == expect
    return error["message"]


def test_the_root_and_health_describe_the_worker(scenario, worker):
    scenario.wait_for("the cluster id", lambda: worker.call("GET", "/")["kafka_cluster_id"])

    root = worker.call("GET", "/")
    assert root.keys() >= {"version", "commit"}
    assert root["kafka_cluster_id"] == scenario.kafka.cluster_id()
    # Clients parse these two numbers to decide which routes they may use.
    assert all(part.isdigit() for part in root["version"].split(".")[:2])
    health = worker.call("GET", "/health")
    assert health["status"] == "healthy"
    assert health["message"]


def test_a_connector_is_created_listed_read_and_deleted(scenario, worker):
    name, path = scenario.name, f"/connectors/{scenario.name}"
    config = scenario.config({"tasks.max": "2"})
    stored = config | {"name": name}
    assert worker.call("GET", "/connectors") == []

    created = worker.request("POST", "/connectors", {"name": name, "config": config})

    assert created.status_code == 201
    assert created.headers["Location"].endswith(path)
    assert created.headers["Content-Type"].startswith("application/json")
    assert created.json().items() >= {"name": name, "config": stored, "type": "sink"}.items()
    worker.connector(name).await_healthy()
    tasks = [{"connector": name, "task": 0}, {"connector": name, "task": 1}]
    assert worker.call("GET", path) == {
        "name": name,
        "config": stored,
        "tasks": tasks,
        "type": "sink",
    }
    assert worker.call("GET", f"{path}/config") == stored
    assert worker.call("GET", "/connectors") == worker.call("GET", "/connectors/") == [name]
    assert name in refusal(
        worker, "POST", "/connectors", {"name": name, "config": config}, expect=409
    )

    assert worker.call("DELETE", path, expect=204) is None
    assert worker.call("GET", "/connectors") == []


def test_a_healthy_status_has_connects_shape_and_no_trace(scenario, worker):
    connector = worker.create(scenario.name, scenario.config({"tasks.max": "2"}))
    scenario.prove_recovery()

    status = connector.await_healthy()

    assert (status["name"], status["type"]) == (scenario.name, "sink")
    assert [task["id"] for task in status["tasks"]] == [0, 1]
    for part in [status["connector"], *status["tasks"]]:
        assert part["state"] == "RUNNING"
        assert part["worker_id"] == worker.url.removeprefix("http://")
        assert not part.keys() & {"trace", "waiting_for", "warnings", "skipped"}
    assert worker.call("GET", "/connectors?expand=status") == {scenario.name: {"status": status}}
    assert worker.call("GET", "/connectors?expand=status&expand=info") == {
        scenario.name: {"status": status, "info": worker.call("GET", connector.path)}
    }


def test_put_creates_and_then_replaces_a_config(scenario, worker):
    path = f"/connectors/{scenario.name}/config"
    named = {"name": scenario.name}

    created = worker.call("PUT", path, scenario.config({"tasks.max": "2"}), expect=201)
    replaced = worker.call("PUT", path, scenario.config(), expect=200)

    assert created["config"] == scenario.config(named | {"tasks.max": "2"})
    assert replaced["config"] == worker.call("GET", path) == scenario.config(named)
    refusal(worker, "PUT", path, scenario.config({"name": "another"}), expect=400)
    refusal(worker, "PUT", path, scenario.config({"tasks.max": "0"}), expect=400)
    assert worker.call("GET", path) == scenario.config(named)
    scenario.prove_recovery()


def test_numbers_and_booleans_in_a_config_are_taken_as_strings(scenario, worker):
    typed = scenario.config() | {"tasks.max": 2, "iceberg.tables.auto-create-enabled": True}

    config = worker.call("PUT", f"/connectors/{scenario.name}/config", typed, expect=201)["config"]

    assert (config["tasks.max"], config["iceberg.tables.auto-create-enabled"]) == ("2", "true")


def test_pause_resume_and_restart_answer_as_connect_does(scenario, worker):
    body = {"name": scenario.name, "config": scenario.config(), "initial_state": "PAUSED"}
    worker.call("POST", "/connectors", body, expect=201)
    connector = worker.connector(scenario.name)
    connector.await_state("PAUSED")
    refusal(worker, "POST", f"{connector.path}/commit", expect=409)

    # Asking twice is no error.
    for change in (connector.pause, connector.resume, connector.resume, connector.restart):
        change()
    status = worker.call("POST", f"{connector.path}/restart?includeTasks=true", expect=202)

    assert status.keys() >= {"name", "connector", "tasks"}
    scenario.prove_recovery()


def test_commit_answers_with_offsets_that_are_already_in_the_table(scenario, worker):
    scenario.produce(7)
    connector = worker.create(scenario.name, scenario.config(NO_TIMED_COMMITS))
    ends = {(scenario.topic, 0): 4, (scenario.topic, 1): 3}

    scenario.wait_for("all to be committed", lambda: connector.commit() == ends)

    assert scenario.ids() == list(range(7))
    offsets = worker.call("POST", f"{connector.path}/commit")["offsets"]
    assert {
        "partition": {"kafka_topic": scenario.topic, "kafka_partition": 1},
        "offset": {"kafka_offset": 3},
    } in offsets


def test_tables_describes_a_table_before_and_after_it_exists(scenario, worker):
    partitioned = {"iceberg.tables.default-partition-by": "truncate(id, 10)"}
    connector = worker.create(scenario.name, scenario.config(partitioned))
    absent = scenario.wait_for("the table to be listed", connector.tables)[scenario.table_name]
    for key in ("uuid", "schema", "spec", "sort_order", "last_commit", "last_error"):
        assert absent[key] is None, key

    scenario.produce(15)
    table = scenario.await_each_once()
    connector.commit()

    report = worker.call("GET", f"{connector.path}/tables")
    assert report["name"] == scenario.name
    (entry,) = report["tables"]
    assert (entry["name"], entry["branch"]) == (scenario.table_name, "main")
    assert entry["uuid"] == str(table.metadata.table_uuid)
    assert Schema.model_validate(entry["schema"]) == table.schema()
    assert PartitionSpec.model_validate(entry["spec"]) == table.spec()
    assert SortOrder.model_validate(entry["sort_order"]) == table.sort_order()
    assert entry["offsets"] == {scenario.topic: {"0": 8, "1": 7}}
    assert entry["last_error"] is None
    head, commit = table.current_snapshot(), entry["last_commit"]
    assert commit["snapshot_id"] == head.snapshot_id
    assert commit["records"] == int(head.summary["added-records"])
    assert commit["files"] == int(head.summary["added-data-files"])
    committed_at = datetime.fromisoformat(commit["time"]).timestamp()
    assert committed_at == pytest.approx(head.timestamp_ms / 1000, abs=30)


def test_an_unknown_connector_or_route_is_404(worker):
    routes = [
        ("GET", ""),
        ("GET", "/config"),
        ("GET", "/status"),
        ("GET", "/tables"),
        ("PUT", "/pause"),
        ("PUT", "/resume"),
        ("POST", "/restart"),
        ("POST", "/commit"),
        ("DELETE", ""),
    ]
    for method, suffix in routes:
        assert "nobody" in refusal(worker, method, f"/connectors/nobody{suffix}", expect=404)
    refusal(worker, "GET", "/nowhere", expect=404)


def test_an_invalid_config_is_refused_with_every_wrong_key_named(scenario, worker):
    wrong = {
        "tasks.max": "many",
        "value.converter.schema.registry.url": None,
        "iceberg.control.commit.interval-ms": "soon",
        "iceberg.tables.auto-create-enabled": "perhaps",
        "iceberg.tables.default-partition-by": "bucket(id",
        "iceberg.tables.evolve-shema-enabled": "true",
    }
    body = {"name": scenario.name, "config": scenario.config(wrong)}

    message = refusal(worker, "POST", "/connectors", body, expect=400)

    assert [key for key in wrong if key not in message] == []
    assert "iceberg.tables.evolve-schema-enabled" in message
    assert worker.call("GET", "/connectors") == []


def test_each_kind_of_invalid_config_names_its_key(scenario, worker):
    cases = [
        ("connector.class", {"connector.class": None}),
        ("connector.class", {"connector.class": "teapot"}),
        ("topics", {"topics": None}),
        ("topics.regex", {"topics.regex": f"{scenario.name}.*"}),
        ("topics.regex", {"topics": None, "topics.regex": "("}),
        ("iceberg.tables", {"iceberg.tables": None}),
        ("iceberg.catalog.type", {"iceberg.catalog.type": "teapot"}),
        ("iceberg.catalog.uri", {"iceberg.catalog.type": "rest"}),
        ("value.converter", {"value.converter": "teapot"}),
        ("errors.tolerance", {"errors.tolerance": "some"}),
        ("errors.storm.window.ms", {"errors.storm.window.ms": "999"}),
        (
            "errors.deadletterqueue.topic.name",
            {"errors.tolerance": "all", "errors.deadletterqueue.topic.name": scenario.topic},
        ),
        ("on-incompatible-change", {"iceberg.tables.on-incompatible-change": "guess"}),
        ("route-field", {"iceberg.tables": None, "iceberg.tables.dynamic-enabled": "true"}),
        ("name-pattern", {"iceberg.tables.name-pattern": "lake.{topic}"}),
        ("name-pattern", {"iceberg.tables": None, "iceberg.tables.name-pattern": "lake.{teapot}"}),
    ]
    for key, wrong in cases:
        body = {"name": scenario.name, "config": scenario.config(wrong)}
        assert key in refusal(worker, "POST", "/connectors", body, expect=400)


def test_a_malformed_request_is_400_in_connects_shape(scenario, worker):
    config = scenario.config()
    for body in [[], {"name": scenario.name}, {"config": config}, {"name": "", "config": config}]:
        refusal(worker, "POST", "/connectors", body, expect=400)

    headers = {"Content-Type": "application/json"}
    response = requests.post(f"{worker.url}/connectors", data="{", headers=headers, timeout=60)

    assert (response.status_code, response.json()["error_code"]) == (400, 400)
