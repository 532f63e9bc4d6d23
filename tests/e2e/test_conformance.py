"""What every sink must do. Each test runs on each adapter in `sinks.py`."""

import pytest
from confluent_kafka.admin import AdminClient

from schemas import event, tagged_event
from sinks import ROUND_FAILPOINTS, SINKS, alter_offsets, config_errors, offsets_of, stop

pytest_plugins = ["lake_fixtures"]

TWO_TASKS = {"tasks.max": "2"}


@pytest.fixture(params=SINKS)
def sink(request, scenario):
    scenario.create_topic(2)
    return SINKS[request.param](scenario, request)


def ingest(sink, overrides=None, **options):
    """Starts the connector, and waits until it has committed offset 10 of both partitions."""
    sink.produce(20)
    connector = sink.start(TWO_TASKS | (overrides or {}), **options)
    sink.commit_everything(connector)
    return connector


def freeze_in_a_commit(sink, failpoint, **options):
    """Starts a worker that reads new events, and suspends itself while it commits them."""
    connector = sink.start(TWO_TASKS | sink.untimed(), stop_at=failpoint, **options)
    sink.produce(20)
    sink.scenario.await_read()
    connector.commit_until_suspended()
    return connector


def test_records_appear_with_their_commit_and_not_before(scenario, sink):
    sink.produce(1000)
    connector = sink.start(TWO_TASKS | sink.untimed())
    read = scenario.await_read()
    assert sink.rows() == []

    connector.commit()

    assert read <= set(sink.ids())
    sink.commit_everything(connector)
    assert sink.await_rows(1) == [event(number) for number in sorted(scenario.expected_ids)]


@pytest.mark.parametrize("failpoint", ROUND_FAILPOINTS)
def test_a_kill_on_either_side_of_the_commit(scenario, sink, failpoint):
    freeze_in_a_commit(sink, failpoint).worker.kill()
    assert bool(sink.rows()) == (failpoint == "floor.before-advance")
    assert scenario.floor() == {0: 0, 1: 0}
    sink.produce(10)

    sink.commit_everything(sink.restart())


def test_the_task_count_can_change_between_runs(scenario, sink):
    connector = ingest(sink)

    for tasks in ("1", "3"):
        sink.produce(10)
        assert connector.worker.terminate() == 0
        connector = sink.restart()
        connector.reconfigure(sink.full_config({"tasks.max": tasks}))
        sink.prove_recovery()


def test_a_frozen_owner_whose_partitions_have_moved_commits_nothing(scenario, sink):
    former = freeze_in_a_commit(sink, "round.before-commit", data_dir="former")
    sink.produce(10)
    successor = sink.start(data_dir="successor")
    sink.await_each_once()
    assert successor.worker.terminate() == 0

    former.worker.wake()

    sink.produce(10)
    sink.commit_everything(former)


@pytest.mark.parametrize("rivals", [False, True], ids=["one-partition-each", "both-own-all"])
def test_two_workers_write_at_once(scenario, sink, rivals):
    connectors = []
    for name in ("a", "b"):
        group = {"consumer.override.group.id": f"{scenario.group}-{name}"} if rivals else {}
        connectors.append(sink.start(group | {sink.interval_key: "100"}, data_dir=name))
    for connector in connectors:
        connector.await_healthy()
    if not rivals:
        scenario.await_members(2)

    with scenario.streaming():
        sink.await_rows(100)
    sink.await_each_once()
    if rivals:
        # A worker that loses the race for its last commit exits with an error.
        sink.commit_everything(connectors[0])

    assert connectors[0].worker.terminate() == 0
    sink.prove_recovery()


def test_the_sinks_offsets_outlive_the_consumer_group(scenario, sink):
    assert ingest(sink).worker.terminate() == 0
    sink.produce(10)
    admin = AdminClient({"bootstrap.servers": scenario.kafka.bootstrap_servers, "log_level": 2})
    admin.delete_consumer_groups([scenario.group])[scenario.group].result()

    sink.restart()

    sink.prove_recovery()


def test_the_sinks_offsets_outlive_the_data_folder(scenario, sink):
    # The sink is ahead of the group, so nothing else can tell where to go on.
    freeze_in_a_commit(sink, "floor.before-advance").worker.kill()

    sink.start(data_dir="new")

    sink.prove_recovery()


def test_a_new_field_arrives_within_a_commit_and_old_writers_go_on(scenario, sink):
    connector = ingest(sink, sink.untimed())

    sink.produce(10)
    tagged = sink.produce(10, tagged=True)
    sink.produce(10)
    scenario.await_read()
    sink.commit_everything(connector)

    rows = [{k: v for k, v in row.items() if v is not None} for row in sink.await_rows(1)]
    ids = sorted(scenario.expected_ids)
    assert rows == [tagged_event(n) if n in tagged else event(n) for n in ids]


def test_tombstones_and_aborted_transactions_make_no_rows(scenario, sink):
    producer = scenario.producer = scenario.new_producer({"transactional.id": scenario.name})
    connector = sink.start(TWO_TASKS)

    for _ in range(2):
        producer.begin_transaction()
        scenario.expected_ids.difference_update(sink.produce(10))
        producer.abort_transaction()
        producer.begin_transaction()
        sink.produce(10)
        producer.send_raw(scenario.topic, [None, None], key=b"gone")
        producer.commit_transaction()

        sink.await_each_once()
        # Only the last transaction's marker may be left.
        ends = scenario.kafka.end_offsets(scenario.topic)
        scenario.wait_for("the floor", lambda at=ends[0] - 1: scenario.floor().get(0, 0) >= at)
        connector.restart()


def test_a_bad_record_stops_the_connector_until_it_is_tolerated(scenario, sink):
    connector = ingest(sink)
    scenario.producer.send_raw(scenario.topic, [b"not avro"], partition=1, key=b"bad")
    behind = sink.produce(10)[1::2]

    trace = connector.await_failure()

    assert all(part in trace for part in (scenario.topic, "partition 1", "offset 10")), trace
    assert set(behind).isdisjoint(sink.ids())
    assert offsets_of(connector)[1] == 10

    connector.reconfigure(sink.full_config(scenario.tolerant(table=False, topic=True)))
    sink.await_each_once()
    letters = scenario.kafka.read(scenario.dead_letter_topic)
    assert [letter.value() for letter in letters] == [b"not avro"]


def test_pause_and_stop_commit_first_and_resume_goes_on(scenario, sink):
    connector = sink.start(TWO_TASKS | sink.untimed())

    for halt in (connector.pause, lambda: stop(connector)):
        sink.produce(10)
        read = scenario.await_read()
        halt()
        assert read <= set(sink.ids())
        unread = sink.produce(10)
        assert sum(offsets_of(connector).values()) == len(sink.ids())
        assert set(unread).isdisjoint(sink.ids())
        connector.resume()

    sink.commit_everything(connector)


def test_offsets_are_shown_and_can_skip_records(scenario, sink):
    connector = ingest(sink)
    assert offsets_of(connector) == {0: 10, 1: 10}
    stop(connector)
    scenario.expected_ids.difference_update(sink.produce(10)[0::2])

    answer = alter_offsets(connector, scenario.topic, {0: 15})

    assert answer.status_code == 200, answer.text
    assert offsets_of(connector) == {0: 15, 1: 10}
    connector.worker.kill()
    sink.start(data_dir="new")
    sink.prove_recovery()


def test_a_rewind_repeats_rows_only_on_request(scenario, sink):
    connector = ingest(sink)
    stop(connector)

    refusal = alter_offsets(connector, scenario.topic, {0: 7})
    assert (refusal.status_code, "existing_rows" in refusal.text) == (400, True), refusal.text
    assert offsets_of(connector) == {0: 10, 1: 10}
    answer = alter_offsets(connector, scenario.topic, {0: 7}, existing_rows="keep")

    assert answer.status_code == 200, answer.text
    assert offsets_of(connector) == {0: 7, 1: 10}
    connector.resume()
    sink.prove_recovery(repeated=[14, 16, 18])
    # The rewind is carried out once.
    connector.restart()
    sink.prove_recovery(repeated=[14, 16, 18])


def test_a_recreated_topic_stops_the_connector_until_its_offsets_are_reset(scenario, sink):
    connector = ingest(sink)
    stop(connector)
    scenario.kafka.delete_topic(scenario.topic)
    scenario.create_topic(2)
    scenario.producer = scenario.new_producer()
    # The new topic is longer, so the stored offsets look plausible.
    sink.produce(40)
    connector.worker.call("PUT", f"{connector.path}/resume", expect=202)

    assert scenario.topic in connector.await_failure()
    assert sink.ids() == list(range(20))

    stop(connector)
    connector.worker.call("DELETE", f"{connector.path}/offsets")
    assert offsets_of(connector) == {}
    connector.resume()
    sink.prove_recovery()


def test_the_sink_is_listed_and_its_configs_are_validated(scenario, sink):
    worker = sink.start_worker()
    key, wrong_value = sink.wrong_setting
    wrong = sink.full_config({key: wrong_value})

    listed = {
        plugin["class"]: plugin["type"] for plugin in worker.call("GET", "/connector-plugins")
    }
    definitions = worker.call("GET", f"/connector-plugins/{sink.connector_class}/config")

    assert listed[sink.connector_class] == "sink"
    assert {key, sink.interval_key} <= {definition["name"] for definition in definitions}
    assert config_errors(worker, sink.full_config({"name": scenario.name})) == {}
    assert list(config_errors(worker, wrong | {"name": scenario.name})) == [key]
    body = {"name": scenario.name, "config": wrong}
    assert key in worker.call("POST", "/connectors", body, expect=400)["message"]
    assert worker.call("GET", "/connectors") == []
