"""What a newer Frazil has stored is refused, and left as it is."""

import json

import pytest
from offsets import alter, reset, stop
from verification import report

REFUSAL = "by a newer Frazil"


@pytest.fixture
def stopped(scenario):
    """A scenario whose worker has committed some rows and gone."""
    scenario.create_topic()
    worker = scenario.start().worker
    scenario.prove_recovery()
    assert worker.terminate() == 0
    return scenario


def newer(text):
    return json.dumps(json.loads(text) | {"v": 2})


def test_a_newer_data_folder_keeps_the_worker_from_starting(stopped):
    for path in (stopped.data_dir / "connectors.json", stopped.data_dir / "state.json"):
        text = path.read_text()
        path.write_text(newer(text))

        worker = stopped.start_worker()

        assert worker.await_exit() > 0
        assert path.name in worker.log()
        assert REFUSAL in worker.log()
        assert path.read_text() == newer(text)
        path.write_text(text)


def test_newer_offsets_in_a_table_fail_the_connector(stopped):
    table, key = stopped.table(), f"frazil.offsets.{stopped.name}"
    table.transaction().set_properties({key: newer(table.properties[key])}).commit_transaction()
    stopped.produce(1)

    assert REFUSAL in stopped.restart().await_failure()
    assert stopped.table().metadata_location == table.metadata_location


def test_a_newer_floor_is_refused_by_a_start_the_offsets_routes_and_verify(stopped):
    table, offset, mark = stopped.table(), stopped.floor()[0], '{"frazil":2}'
    stopped.kafka.set_floor(stopped.group, stopped.topic, offset, mark)

    connector = stopped.restart()

    assert REFUSAL in connector.await_failure()
    stop(connector)
    shown = connector.worker.call("GET", f"{connector.path}/offsets", expect=409)
    assert REFUSAL in shown["message"]
    assert REFUSAL in alter(stopped, connector, {0: 0}, "keep", expect=400)
    assert REFUSAL in reset(connector, "keep", expect=400)
    assert REFUSAL in report(stopped, connector)["error"]
    floor = stopped.kafka.group_offsets(stopped.group, stopped.topic)[0]
    assert (floor.offset, floor.metadata) == (offset, mark)
    assert stopped.table().metadata_location == table.metadata_location
