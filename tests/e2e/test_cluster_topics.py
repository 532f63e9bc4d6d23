"""A cluster's state lives in its topics: it outlasts the workers, and harms nobody else's."""

import json
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import Cluster
from connect_requests import apache_config
from offsets import alter, await_floor_at_end, positions, stop

from scenario import on_catalogs
from stack.connect import Connect
from stack.kafka import Broker
from stack.metrics import Metrics
from stack.waiting import wait_for

pytestmark = on_catalogs("sqlite")

COMPACTED = {"cleanup.policy": "compact"}
EAGERLY_COMPACTED = COMPACTED | {
    "segment.ms": "100",
    "min.cleanable.dirty.ratio": "0",
    "delete.retention.ms": "0",
}


def create_stopped(worker, scenario, name):
    body = {"name": name, "config": scenario.config(), "initial_state": "STOPPED"}
    worker.call("POST", "/connectors", body, expect=201)


def everything(worker):
    """The config and state of each connector."""
    listed = worker.call("GET", "/connectors?expand=info&expand=status")
    return {
        name: (entry["info"]["config"], entry["status"]["connector"]["state"])
        for name, entry in listed.items()
    }


def contents(scenario, topic):
    """The keys and values of a topic, which need not exist."""
    records = scenario.kafka.read(topic) if scenario.kafka.partitions(topic) else []
    return [(record.key(), record.value()) for record in records]


def refusal(scenario, settings):
    """Starts a worker that must exit and write to neither topic, and returns its log."""
    cluster = Cluster(scenario, settings)
    topics = [
        settings.get("config.storage.topic", cluster.config_topic),
        settings.get("status.storage.topic", cluster.status_topic),
    ]
    before = [contents(scenario, topic) for topic in topics]

    worker = cluster.start()

    assert worker.await_exit() == 1
    assert [contents(scenario, topic) for topic in topics] == before
    return worker.log()


def test_missing_topics_are_created_compacted_with_one_partition(scenario):
    cluster = Cluster(scenario)

    cluster.start_many(3)

    for topic in (cluster.config_topic, cluster.status_topic):
        assert len(scenario.kafka.partitions(topic)) == 1
        assert scenario.kafka.topic_config(topic)["cleanup.policy"] == "compact"


def test_a_cluster_comes_back_whole_without_any_of_its_data_folders(scenario):
    scenario.create_topic(2)
    cluster = Cluster(scenario)
    first = cluster.start("first")
    cluster.create(scenario.by_kind())
    create_stopped(first, scenario, "resting")
    scenario.produce_orders("sale", "refund")
    scenario.await_orders("sale", "refund")

    second = cluster.start("second")
    cluster.await_tasks(2)
    scenario.produce_orders("swap")
    scenario.await_orders("swap")
    await_floor_at_end(scenario)
    before = everything(first)
    assert everything(second) == before
    assert first.terminate() == 0
    second.kill()
    for folder in ("first", "second"):
        shutil.rmtree(scenario.folder / folder)

    workers = [cluster.start(folder) for folder in ("first", "second")]

    cluster.await_tasks(2)
    assert [everything(worker) for worker in workers] == [before] * 2
    scenario.produce_orders("sale", "refund", "swap")
    scenario.await_orders("sale", "refund", "swap")


def test_a_new_worker_knows_the_routed_tables_and_so_misses_one_that_was_dropped(scenario):
    scenario.create_topic()
    cluster = Cluster(scenario)
    first = cluster.start()
    cluster.create(scenario.by_kind())
    scenario.produce_orders("sale", "refund")
    scenario.await_orders("sale", "refund")
    assert first.terminate() == 0
    scenario.catalog.client.drop_table(f"{scenario.namespace}.refund")

    cluster.start()

    assert f"{scenario.namespace}.refund" in cluster.connector().await_failure()


def test_altered_offsets_outlast_the_worker_that_took_the_order(scenario):
    scenario.create_topic()
    cluster = Cluster(scenario)
    first = cluster.start()
    connector = cluster.create()
    kept = scenario.produce(5)
    await_floor_at_end(scenario)
    stop(connector)
    scenario.produce(3)
    alter(scenario, connector, {0: 8})
    first.kill()

    connector = cluster.start().connector(scenario.name)

    assert positions(connector) == {0: 8}
    connector.resume()
    scenario.await_each_once(ids=kept + scenario.produce(2))


def test_compaction_keeps_the_newest_of_everything_and_brings_nothing_back(scenario):
    cluster = Cluster(scenario)
    scenario.kafka.create_topic(cluster.config_topic, 1, EAGERLY_COMPACTED)
    writer, sleeper = cluster.start_many(2)
    for name in ("changed", "deleted", "reborn", "untouched", "filler"):
        create_stopped(writer, scenario, name)
    assert len(everything(sleeper)) == 5
    sleeper.suspend()
    for count in range(2, 12):
        writer.call("PATCH", "/connectors/changed/config", {"tasks.max": str(count)})
    for name in ("deleted", "reborn"):
        writer.connector(name).delete()
    create_stopped(writer, scenario, "reborn")
    end = scenario.kafka.end_offsets(cluster.config_topic)[0]

    def compacted():
        # Only a new record closes a segment.
        filler = {"iceberg.tables.auto-create-props.filler": uuid.uuid4().hex}
        writer.call("PATCH", "/connectors/filler/config", filler)
        old = [r for r in scenario.kafka.read(cluster.config_topic) if r.offset() < end]
        keys = [json.loads(record.key()) for record in old]
        names = [(key["kind"], key["name"]) for key in keys if key["kind"] != "cluster"]
        return len(set(names)) == len(names) and all(record.value() for record in old)

    wait_for("one record of each name, and no tombstone", compacted)
    expected = everything(writer)
    sleeper.wake()

    assert expected.keys() == {"changed", "reborn", "untouched", "filler"}
    assert expected["changed"][0]["tasks.max"] == "11"
    newcomer = cluster.start()
    assert everything(newcomer) == everything(sleeper) == expected
    create_stopped(newcomer, scenario, "deleted")
    assert "deleted" in everything(writer)


def test_unreadable_records_are_reported_and_skipped(scenario):
    scenario.create_topic()
    cluster = Cluster(scenario)
    witness = cluster.start()
    connector = cluster.create()
    scenario.prove_recovery()
    before = everything(witness)

    def key(**changes):
        usual = {"frazil": 1, "kind": "connector", "name": scenario.name, "revision": 1000}
        return json.dumps(usual | {"id": str(uuid.uuid4())} | changes).encode()

    junk = [
        (b"\xff\x00\xfe", b"\x80" * 100),
        (b"hello", b"world"),
        (b"{}", b"{}"),
        (key(), b"{ not JSON"),
        (key(), b'{"v":1,"value":42}'),
        (key(), b'{"v":2,"value":null}'),
        (key(frazil=2), b'{"v":1,"value":null}'),
        (key(kind="gadget"), b'{"v":1,"value":null}'),
        (key(revision="last"), b'{"v":1,"value":null}'),
    ]
    start = scenario.kafka.end_offsets(cluster.config_topic)[0]

    scenario.producer.send_keyed(cluster.config_topic, junk)
    scenario.producer.send_keyed(cluster.status_topic, junk)

    for worker in (witness, cluster.start()):
        assert everything(worker) == before
        for offset in range(start, start + len(junk)):
            worker.await_log(f"skipping the record at offset {offset} of {cluster.config_topic}")
        assert Metrics(worker).value("frazil_cluster_unreadable_records_total") >= len(junk)
    witness.call("PATCH", f"{connector.path}/config", {"tasks.max": "2"})
    assert [everything(w)[scenario.name][0]["tasks.max"] for w in cluster.workers] == ["2", "2"]
    scenario.prove_recovery()


def test_the_topics_of_a_java_cluster_are_refused_and_left_as_they_are(scenario):
    topics = {
        f"{store}.storage.topic": f"{scenario.name}-{store}" for store in ("config", "status")
    }
    servers = scenario.kafka.bootstrap_servers
    with Connect(scenario.folder / "connect", servers, topics, distributed=True) as connect:
        body = {"name": "orders", "config": apache_config(scenario), "initial_state": "STOPPED"}
        connect.await_ready().call("POST", "/connectors", body, expect=201)
        wait_for("a status", lambda: contents(scenario, topics["status.storage.topic"]))

    assert "Kafka Connect" in refusal(scenario, topics)
    for key, topic in topics.items():
        log = refusal(scenario, {key: topic})
        assert "Kafka Connect" in log
        assert key in log


@pytest.mark.parametrize("store", ["config", "status"])
def test_a_topic_of_another_group_is_refused(scenario, store):
    owner = Cluster(scenario.sibling())
    worker = owner.start()
    create_stopped(worker, scenario, "orders")
    topic = {"config": owner.config_topic, "status": owner.status_topic}[store]
    wait_for("a record", lambda: contents(scenario, topic))
    worker.kill()

    assert owner.group_id in refusal(scenario, {f"{store}.storage.topic": topic})


@pytest.mark.parametrize("store", ["config", "status"])
def test_a_topic_that_a_newer_frazil_began_is_refused(scenario, store):
    scenario.create_topic(1, COMPACTED)
    key = json.dumps({"frazil": 2, "kind": "cluster", "name": Cluster(scenario).group_id})
    scenario.producer.send_keyed(scenario.topic, [(key.encode(), b'{"v":2,"value":null}')])

    log = refusal(scenario, {f"{store}.storage.topic": scenario.topic})

    assert f"topic {scenario.topic} belongs to a newer Frazil" in log


@pytest.mark.parametrize(("store", "policy"), [("config", "compact,delete"), ("status", "delete")])
def test_a_topic_that_forgets_is_refused(scenario, store, policy):
    scenario.create_topic(1, {"cleanup.policy": policy})

    log = refusal(scenario, {f"{store}.storage.topic": scenario.topic})

    assert "cleanup.policy" in log
    assert scenario.topic in log


def test_without_kafka_writes_get_503_and_change_nothing(scenario):
    broker = scenario.resources.enter_context(Broker(scenario.folder / "kafka"))
    scenario.kafka = broker.await_ready()
    scenario.producer = scenario.new_producer()
    scenario.create_topic(2)
    cluster = Cluster(scenario)
    one, other = cluster.start_many(2)
    path = cluster.create().path
    scenario.prove_recovery()
    before = everything(other)
    writes = [
        (one, "POST", "/connectors", {"name": "late", "config": scenario.config()}),
        (one, "PATCH", f"{path}/config", {"tasks.max": "5"}),
        (other, "PUT", f"{path}/pause"),
        (other, "DELETE", path),
    ]

    broker.suspend()
    latecomer = cluster.start()
    with ThreadPoolExecutor(len(writes) + 2) as threads:
        reads = threads.map(everything, (one, other))
        answers = list(threads.map(lambda write: write[0].request(*write[1:]), writes))

    assert [answer.status_code for answer in answers] == [503] * len(writes)
    assert all("Kafka" in answer.json()["message"] for answer in answers)
    assert list(reads) == [before] * 2
    latecomer.await_log("waiting to join the cluster")
    assert "listening on" not in latecomer.log().lower()

    broker.wake()

    scenario.prove_recovery()
    assert [everything(worker) for worker in (one, other, latecomer)] == [before] * 3
    other.call("PATCH", f"{path}/config", {"tasks.max": "3"})
    assert latecomer.call("GET", f"{path}/config")["tasks.max"] == "3"
