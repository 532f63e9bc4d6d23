"""Workers and connectors as they start, pause, fail, restart and stop."""

import json

import pytest

from scenario import NO_TIMED_COMMITS, on_both_catalogs
from stack.catalogs import COMMIT_SNAPSHOT


def start_with_uncommitted_events(scenario, *arguments):
    """Returns the connector and the ids that it has read."""
    scenario.create_topic(2)
    scenario.produce(100)
    connector = scenario.start(NO_TIMED_COMMITS | {"tasks.max": "2"}, *arguments)
    read = scenario.await_read()
    assert scenario.ids() == []
    return connector, read


def start_bystander(scenario, worker):
    bystander = scenario.sibling()
    bystander.create_topic()
    worker.create(bystander.name, bystander.config()).await_healthy()
    return bystander


@on_both_catalogs
def test_sigterm_commits_what_was_read_and_leaves_the_group(scenario):
    connector, read = start_with_uncommitted_events(scenario)

    assert connector.worker.terminate() == 0

    assert read <= set(scenario.ids())
    assert scenario.kafka.group_members(scenario.group) == []


@pytest.mark.parametrize("silent", [True, False], ids=["catalog-silent", "catalog-refusing"])
def test_sigterm_keeps_its_deadline_and_reports_a_commit_that_it_could_not_make(scenario, silent):
    proxy = scenario.proxy_catalog()
    outage = proxy.hold(COMMIT_SNAPSHOT, None) if silent else proxy.refuse(COMMIT_SNAPSHOT, 503)
    connector, _ = start_with_uncommitted_events(scenario, "--shutdown-timeout", "1500ms")

    # The limit is far above the deadline that was set, and below the default one.
    assert connector.worker.terminate(timeout=20) > 0

    outage.lift()
    scenario.restart().reconfigure(scenario.config())
    scenario.prove_recovery()


def test_pause_commits_first_and_holds_through_a_restart(scenario):
    connector, read = start_with_uncommitted_events(scenario)

    connector.pause()

    committed = scenario.ids()
    assert read <= set(committed)
    scenario.produce(10)
    connector.reconfigure(scenario.config())
    connector.worker.kill()
    connector = scenario.restart()
    connector.await_state("PAUSED")
    # By the time a newer connector has committed, this one would have too.
    start_bystander(scenario, connector.worker).prove_recovery()
    assert scenario.ids() == committed

    connector.resume()
    scenario.await_each_once()


def test_connectors_survive_a_restart_and_deleted_ones_stay_deleted(scenario):
    scenario.create_topic()
    worker = scenario.start().worker
    bystander = start_bystander(scenario, worker)
    worker.connector(bystander.name).delete()
    worker.kill()

    worker = scenario.start_worker()

    assert worker.call("GET", "/connectors") == [scenario.name]
    config = worker.call("GET", f"/connectors/{scenario.name}/config")
    assert config == scenario.config({"name": scenario.name})
    scenario.prove_recovery()


def test_a_connector_that_is_deleted_and_created_again_carries_on(scenario):
    scenario.create_topic(2)
    scenario.produce(20)
    connector = scenario.start()
    scenario.await_each_once()

    connector.delete()
    scenario.produce(20)
    connector.worker.create(scenario.name, scenario.config())

    scenario.await_each_once()


@on_both_catalogs
def test_the_task_count_can_change_in_the_middle_of_a_stream(scenario):
    scenario.create_topic(5)
    connector = scenario.start()

    with scenario.streaming():
        for tasks in (4, 2):
            scenario.await_commit()
            connector.reconfigure(scenario.config({"tasks.max": str(tasks)}))
            assert connector.worker.terminate() == 0
            connector = scenario.restart()
            scenario.await_commit()
            assert len(connector.await_healthy()["tasks"]) == tasks

    scenario.prove_recovery()


def test_more_tasks_than_partitions_do_not_hold_up_commits(scenario):
    scenario.create_topic()
    scenario.start({"tasks.max": "4"})

    scenario.prove_recovery()


def test_a_failed_connector_leaves_the_others_running(scenario):
    scenario.create_topic()
    connector = scenario.start({"tasks.max": "2"})
    bystander = start_bystander(scenario, connector.worker)

    scenario.producer.send_raw(scenario.topic, [b"not avro"])

    status = connector.await_state("FAILED")
    assert [bool(task["trace"]) for task in status["tasks"]] == [True, True]
    connector.worker.call("POST", f"{connector.path}/commit", expect=409)
    bystander.prove_recovery()
    assert connector.worker.call("GET", "/health")["status"] == "healthy"


@pytest.mark.parametrize("failpoint", ["writer.write", "snapshot.before-commit"])
def test_a_panic_fails_one_connector_and_a_restart_mends_it(scenario, failpoint):
    scenario.create_topic(2)
    connector = scenario.start({"tasks.max": "2"}, env={"FAILPOINTS": f"{failpoint}=1*panic->off"})
    bystander = start_bystander(scenario, connector.worker)

    scenario.produce(20)

    assert "panic" in connector.await_failure()
    bystander.prove_recovery()
    connector.restart()
    connector.await_state("RUNNING")
    scenario.prove_recovery()


def test_a_second_worker_on_one_data_dir_is_refused(scenario):
    scenario.create_topic()
    scenario.start()

    second = scenario.start_worker()

    assert second.await_exit() > 0
    assert str(scenario.data_dir) in second.log()
    scenario.prove_recovery()


def write_properties(path, properties):
    lines = [f"{key} = {value}" for key, value in properties.items()]
    path.write_text("\n".join(["# A comment.", *lines]))
    return path


def test_connectors_start_from_json_and_properties_files_again_and_again(scenario):
    other = scenario.sibling()
    scenario.create_topic()
    other.create_topic()
    as_json = scenario.folder / "first.json"
    as_json.write_text(json.dumps({"name": scenario.name, "config": scenario.config()}))
    files = [
        write_properties(
            scenario.folder / "worker.properties",
            {"bootstrap.servers": scenario.kafka.bootstrap_servers},
        ),
        as_json,
        write_properties(scenario.folder / "second.properties", other.config({"name": other.name})),
    ]

    for _ in range(2):
        worker = scenario.start_worker(*files)
        scenario.prove_recovery()
        other.prove_recovery()
        assert worker.terminate() == 0


def test_an_invalid_connector_file_stops_the_worker_from_starting(scenario):
    path = scenario.folder / "connector.json"
    config = scenario.config({"tasks.max": "many"})
    path.write_text(json.dumps({"name": scenario.name, "config": config}))

    worker = scenario.start_worker(path)

    assert worker.await_exit() > 0
    assert "tasks.max" in worker.log()


def test_flags_can_be_given_as_variables(scenario):
    scenario.create_topic()
    variables = {"FRAZIL_LISTEN": "127.0.0.1:0", "FRAZIL_DATA_DIR": str(scenario.data_dir)}
    servers = ["--bootstrap-servers", scenario.kafka.bootstrap_servers]

    worker = scenario.start_binary("run", *servers, env=variables)

    assert not worker.url.endswith(":8083")
    worker.create(scenario.name, scenario.config())
    scenario.prove_recovery()
