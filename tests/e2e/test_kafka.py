"""What is read from Kafka: codecs, transactions, gaps, subscriptions and the consumer group."""

import json
import socket

import pytest
from offsets import stop

from scenario import NO_TIMED_COMMITS, on_catalogs
from schemas import EVENT, encode, event
from stack.producer import framed
from stack.tables import stored_offsets
from stack.waiting import wait_for
from stack.worker import Connector

QUICK_METADATA = {"consumer.override.metadata.max.age.ms": "500"}


def test_batches_in_every_codec_are_read(scenario):
    scenario.create_topic(2)
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"]:
        scenario.producer = scenario.new_producer({"compression.type": codec, "linger.ms": 100})
        scenario.produce(500)

    scenario.start()

    assert scenario.await_rows(2500) == [event(number) for number in range(2500)]


def test_aborted_transactions_never_reach_the_table(scenario):
    scenario.create_topic(2)
    producer = scenario.producer = scenario.new_producer({"transactional.id": scenario.name})
    connector = scenario.start()

    for _ in range(2):
        producer.begin_transaction()
        scenario.produce(20)
        producer.commit_transaction()
        producer.begin_transaction()
        scenario.expected_ids.difference_update(scenario.produce(20))
        producer.abort_transaction()
    scenario.await_each_once()

    # The worker resumes just before an aborted transaction.
    assert connector.worker.terminate() == 0
    scenario.restart()
    producer.begin_transaction()
    scenario.produce(20)
    producer.commit_transaction()
    scenario.await_each_once()


def test_offsets_that_compaction_removed_are_no_loss(scenario):
    eager = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1"}
    scenario.create_topic(config=eager)
    schema_id = scenario.producer.register(f"{scenario.topic}-value", EVENT).schema_id

    def send(key, numbers):
        payloads = [framed(schema_id, encode(EVENT, event(number))) for number in numbers]
        scenario.producer.send_raw(scenario.topic, payloads, key=key.encode())

    send("first", scenario.expect(1))
    worker = scenario.start().worker
    scenario.await_each_once()
    assert worker.terminate() == 0
    send("overwritten", range(-50, 0))
    send("overwritten", scenario.expect(1))

    def compacted():
        # Only closed segments are compacted, and only a newer record closes one.
        numbers = scenario.expect(1)
        send(f"key {numbers}", numbers)
        return len(scenario.kafka.read(scenario.topic)) == len(scenario.expected_ids)

    wait_for("the topic to be compacted", compacted)
    scenario.restart()

    scenario.await_each_once()


def test_tombstones_are_skipped_and_counted(scenario):
    scenario.create_topic()
    scenario.producer.send_raw(scenario.topic, [None], key=b"gone")
    scenario.produce(5)
    scenario.producer.send_raw(scenario.topic, [None, None], key=b"gone")
    scenario.produce(5)

    connector = scenario.start()

    head = scenario.await_each_once().current_snapshot()
    assert stored_offsets(head, scenario.name) == {(scenario.topic, 0): 13}
    connector.await_skipped(tombstones=3)


def test_a_new_connector_starts_at_the_oldest_record_that_is_left(scenario):
    scenario.create_topic()
    expired = scenario.produce(30)
    scenario.produce(10)
    scenario.kafka.delete_records(scenario.topic, 0, before=30)
    scenario.expected_ids.difference_update(expired)

    scenario.start()

    scenario.await_each_once()


def test_a_list_of_topics_feeds_one_table(scenario):
    second = f"{scenario.name}-more"
    scenario.create_topic(2)
    scenario.kafka.create_topic(second, 2)
    scenario.produce(10)
    scenario.produce(20, topic=second)

    scenario.start({"topics": f"{scenario.topic}, {second}"})

    assert stored_offsets(scenario.await_each_once().current_snapshot(), scenario.name) == {
        (scenario.topic, 0): 5,
        (scenario.topic, 1): 5,
        (second, 0): 10,
        (second, 1): 10,
    }


def test_a_regex_takes_whole_names_and_topics_that_appear_later(scenario):
    longer, later = f"{scenario.topic}-retry", f"{scenario.name}-clicks"
    scenario.create_topic()
    scenario.kafka.create_topic(longer)
    scenario.expected_ids.difference_update(scenario.produce(10, topic=longer))
    scenario.produce(10)
    regex = {"topics": None, "topics.regex": f"{scenario.name}-(events|clicks)"}
    scenario.start(regex | QUICK_METADATA)
    scenario.await_each_once()

    scenario.kafka.create_topic(later)
    scenario.produce(10, topic=later)

    scenario.await_each_once()


def test_partitions_that_are_added_later_are_read_from_their_start(scenario):
    scenario.create_topic()
    scenario.produce(10)
    scenario.start(QUICK_METADATA)
    scenario.await_each_once()

    scenario.kafka.grow_topic(scenario.topic, 3)
    scenario.partitions = range(3)
    scenario.produce(30)

    scenario.await_each_once()


def test_a_missing_topic_is_named_in_the_status_until_it_exists(scenario):
    connector = scenario.start(QUICK_METADATA)

    blocked = connector.await_waiting_for(scenario.topic)["connector"]
    assert blocked["state"] == "RUNNING"
    assert scenario.topic in blocked["trace"]

    scenario.create_topic()
    scenario.produce(10)
    scenario.await_each_once()
    assert "trace" not in connector.await_healthy()["connector"]


def test_an_unreachable_broker_is_named_in_the_status(scenario):
    # A port that is bound but not listening refuses connections, and nobody else can take it.
    closed = scenario.resources.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    servers = ["--bootstrap-servers", f"127.0.0.1:{closed.getsockname()[1]}"]
    local = ["--listen", "127.0.0.1:0", "--data-dir", scenario.data_dir]
    worker = scenario.start_binary("run", *servers, *local)

    connector = worker.create(scenario.name, scenario.config())

    assert connector.await_waiting_for("Kafka")["connector"]["state"] == "RUNNING"
    assert worker.terminate() == 0


def test_a_worker_is_one_member_and_marks_the_groups_offsets_as_its_own(scenario):
    scenario.create_topic(4)
    scenario.produce(40)
    scenario.start({"tasks.max": "3"})

    scenario.await_each_once()

    assert scenario.kafka.group_members(scenario.group) == [4]
    scenario.wait_for("the floor", lambda: scenario.floor() == dict.fromkeys(range(4), 10))
    for commit in scenario.kafka.group_offsets(scenario.group, scenario.topic).values():
        assert "frazil" in json.loads(commit.metadata)


def test_a_group_that_kafka_connect_left_is_taken_over_at_its_offsets(scenario):
    scenario.create_topic(2)
    scenario.expected_ids.difference_update(scenario.produce(40))
    scenario.kafka.set_group_offsets(scenario.group, scenario.topic, {0: 20, 1: 20})
    scenario.produce(10)

    worker = scenario.start().worker
    scenario.await_each_once()

    assert worker.terminate() == 0
    scenario.restart()
    scenario.prove_recovery()


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_a_group_with_a_member_that_is_not_frazil_is_refused(scenario, assignor):
    scenario.create_topic(2)
    scenario.produce(10)
    settings = {"partition.assignment.strategy": assignor}
    with scenario.kafka.consumer(scenario.group, settings) as stranger:
        stranger.subscribe([scenario.topic])
        wait_for("the other consumer to join", lambda: stranger.poll(0.1))

        trace = scenario.start().await_failure()

    assert scenario.group in trace
    assert scenario.ids() == []


@on_catalogs("sqlite")
@pytest.mark.parametrize("end", [stop, Connector.delete], ids=["stopped", "deleted"])
def test_a_connector_stops_during_a_rebalance_on_a_deleted_topic(scenario, end):
    # A suspended member holds the rebalance open for longer than any wait in this test.
    patient = NO_TIMED_COMMITS | {"consumer.override.session.timeout.ms": "120000"}
    scenario.create_topic(2)
    absent = scenario.start(patient, data_dir="absent").worker
    scenario.await_members(1)
    absent.suspend()
    connector = scenario.start(patient)
    bystander = scenario.sibling()
    bystander.create_topic()
    connector.worker.create(bystander.name, bystander.config())
    connector.await_waiting_for("group")
    wait_for("a rebalance", lambda: len(scenario.kafka.group_members(scenario.group)) == 2)

    scenario.kafka.delete_topic(scenario.topic)
    end(connector)

    bystander.prove_recovery()
    assert connector.worker.terminate() == 0
