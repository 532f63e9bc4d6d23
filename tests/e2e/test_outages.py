"""A catalog or a disk that fails for a while delays commits, and does nothing worse."""

import random

import pytest
from confluent_kafka import Producer

from scenario import on_both_catalogs
from schemas import EVENT, encode
from stack.catalogs import COMMIT_SCHEMA, COMMIT_SNAPSHOT, CREATE_TABLE, LOAD_TABLE
from stack.producer import framed
from stack.proxy import ANY_REQUEST
from stack.waiting import prolong_outage

MEBIBYTE = 1 << 20


def start_behind_proxy(scenario, *arguments):
    """Returns the proxy and a connector that has made its first commit through it."""
    proxy = scenario.proxy_catalog()
    scenario.create_topic(2)
    scenario.produce(20)
    connector = scenario.start(None, *arguments)
    scenario.await_each_once()
    return proxy, connector


def test_conflicts_and_then_an_outage_need_no_operator(scenario):
    proxy, connector = start_behind_proxy(scenario)
    conflicts = proxy.refuse(COMMIT_SNAPSHOT, 409, times=3)
    outage = proxy.refuse(lambda _: conflicts.hits == 3, 503)

    scenario.produce(20)
    outage.await_hits(3)
    blocked = connector.await_waiting_for("catalog")["connector"]
    assert blocked["state"] == "RUNNING"
    assert "catalog" in blocked["trace"]
    scenario.produce(20)
    prolong_outage(120)
    outage.lift()

    scenario.prove_recovery()
    assert "trace" not in connector.await_healthy()["connector"]


def test_a_connector_that_starts_during_an_outage_waits_for_the_catalog(scenario):
    outage = scenario.proxy_catalog().drop(ANY_REQUEST)
    scenario.create_topic()
    scenario.produce(20)

    connector = scenario.start()
    connector.await_waiting_for("catalog")
    outage.await_hits(3)
    outage.lift()

    scenario.await_each_once()


def test_an_endless_outage_holds_the_offsets_and_bounds_the_memory(scenario):
    proxy, connector = start_behind_proxy(scenario, "--memory", "256MiB")
    scenario.wait_for("the floor", lambda: scenario.floor() == {0: 10, 1: 10})
    outage = proxy.refuse(ANY_REQUEST, 503)
    schema_id = scenario.producer.register(f"{scenario.topic}-value", EVENT).schema_id
    bulky = {"id": -1, "note": random.Random(0).randbytes(MEBIBYTE // 32).hex()}

    # A backlog of 320 MiB.
    scenario.producer.send_raw(scenario.topic, [framed(schema_id, encode(EVENT, bulky))] * 5120)
    outage.await_hits(outage.hits + 2)

    connector.await_waiting_for("catalog")
    assert connector.worker.request("POST", f"{connector.path}/commit").status_code == 503
    assert connector.worker.peak_bytes() < 256 * MEBIBYTE
    assert scenario.floor() == {0: 10, 1: 10}
    scenario.await_each_once()
    scenario.kafka.delete_topic(scenario.topic)


# A gateway that retries a commit which has landed gets 409 for it.
@pytest.mark.parametrize("status", [500, 503, 409, None], ids=lambda s: str(s or "dropped"))
@pytest.mark.parametrize(
    "step", [CREATE_TABLE, COMMIT_SCHEMA, COMMIT_SNAPSHOT], ids=["table", "schema", "snapshot"]
)
def test_a_change_that_landed_but_was_reported_as_failed_is_found(scenario, step, status):
    unclear = scenario.proxy_catalog().apply_then_fail(step, status)
    scenario.catalog.create_namespace(scenario.namespace)
    scenario.create_topic(2)
    scenario.produce(20)
    scenario.start()
    scenario.await_each_once()

    scenario.produce(20, tagged=True)

    table = scenario.prove_recovery()
    assert unclear.upstream_statuses == [200]
    assert table.schema().column_names == ["id", "note", "tag"]


def test_an_unclear_commit_is_not_resent_blindly_while_the_table_cannot_be_read(scenario):
    proxy, _ = start_behind_proxy(scenario)
    unclear = proxy.apply_then_fail(COMMIT_SNAPSHOT, 503)
    blindness = proxy.refuse(lambda request: unclear.hits > 0 and LOAD_TABLE(request), 503)

    scenario.produce(20)
    blindness.await_hits(3)
    blindness.lift()

    scenario.prove_recovery()


def test_a_commit_that_never_arrived_is_sent_again(scenario):
    proxy, _ = start_behind_proxy(scenario)
    lost = proxy.drop(COMMIT_SNAPSHOT, times=2)

    scenario.produce(20)

    scenario.await_each_once()
    assert lost.hits == 2


@on_both_catalogs
@pytest.mark.parametrize(
    "failpoint", ["data-file.before-sync", "writer.write"], ids=["failed-upload", "full-disk"]
)
def test_a_file_that_could_not_be_written_is_never_committed(scenario, failpoint):
    scenario.create_topic(2)
    scenario.produce(100)

    scenario.start({"tasks.max": "2"}, env={"FAILPOINTS": f"{failpoint}=2*return->off"})

    scenario.await_each_once()
    scenario.prove_recovery()


def test_storage_that_refuses_files_shows_in_the_status_until_it_is_mended(scenario, tmp_path):
    blocked = tmp_path / "volume"
    blocked.write_text("a file, where the folder should be")
    scenario.create_topic(2)
    scenario.produce(100)

    connector = scenario.start({"iceberg.tables.write-props.write.data.path": f"{blocked}/data"})

    connector.await_waiting_for(f"storage cannot create {blocked}")
    assert scenario.table().current_snapshot() is None
    blocked.unlink()
    scenario.prove_recovery()
    connector.await_healthy()


def test_a_partition_held_by_an_open_transaction_does_not_look_healthy(scenario):
    scenario.create_topic()
    producer = Producer(
        {"bootstrap.servers": scenario.kafka.bootstrap_servers, "transactional.id": scenario.name}
        | {"transaction.timeout.ms": 600_000}
    )
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(scenario.topic, b"never committed")
    producer.flush()
    scenario.produce(10)
    connector = scenario.start()

    connector.await_waiting_for("stays at offset 0")

    producer.abort_transaction()
    scenario.await_each_once()
    connector.await_healthy()


def test_storage_that_stalls_past_the_poll_limit_doubles_nothing(scenario):
    scenario.create_topic(2)
    scenario.produce(100)
    impatient = {"consumer.override.max.poll.interval.ms": "2000"}

    connector = scenario.start(impatient, env={"FAILPOINTS": "writer.write=1*sleep(6000)->off"})

    scenario.await_each_once()
    scenario.prove_recovery()
    connector.await_healthy()
