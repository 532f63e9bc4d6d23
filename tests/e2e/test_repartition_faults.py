"""Each record crosses the repartition topic once, whatever happens to the workers."""

import pytest
from cluster import Cluster
from repartition import REPARTITION_FAILPOINTS, Hop, origin

from scenario import NO_TIMED_COMMITS, on_catalogs
from sinks import ROUND_FAILPOINTS


@pytest.mark.parametrize(
    "failpoint", [*REPARTITION_FAILPOINTS, *ROUND_FAILPOINTS, "snapshot.after-commit"]
)
def test_a_kill_on_the_way_to_the_first_commit_and_in_a_later_one(scenario, failpoint):
    hop = Hop(scenario)
    direct = f"{scenario.namespace}.direct"
    tables = {
        "iceberg.tables": f"{scenario.table_name},{direct}",
        f"iceberg.table.{direct}.distribution-mode": "forward",
        "tasks.max": "2",
    }
    scenario.create_topic(3)
    scenario.produce(60)
    scenario.start_until(failpoint, hop.config(tables)).kill()
    worker = scenario.restart().worker
    hop.prove_recovery()
    assert worker.terminate() == 0

    scenario.produce(60)
    doomed = scenario.start_worker(stop_at=failpoint)
    doomed.await_suspended()
    doomed.kill()
    scenario.restart()

    hop.prove_recovery()
    scenario.await_each_once(direct)


def test_records_that_are_read_again_are_not_forwarded_again(scenario):
    hop = Hop(scenario)
    scenario.create_topic(2)
    scenario.produce(20)
    worker = scenario.start(hop.config(NO_TIMED_COMMITS)).worker
    hop.await_records(20)
    worker.kill()
    scenario.produce(2)

    connector = scenario.restart()

    def both_are_there():
        origins = [origin(copy) for copy in hop.records()]
        return {(0, 10), (1, 10)} <= set(origins) and origins

    origins = scenario.wait_for("the new records to be forwarded", both_are_there)
    assert sorted(origins) == [(partition, at) for partition in (0, 1) for at in range(11)]
    hop.await_drained(connector)
    hop.await_each_once()


@on_catalogs("rest")
@pytest.mark.parametrize("transaction", ["open", "timed-out"])
def test_a_worker_that_wakes_in_its_transaction_after_its_partitions_have_moved(
    scenario, transaction
):
    hop = Hop(scenario)
    patience = {"repartition.transaction.timeout.ms": "120000"} if transaction == "open" else {}
    scenario.create_topic(2)
    scenario.produce(100)
    former = scenario.start_until("repartition.before-commit", hop.config(patience))
    scenario.produce(50)
    successor = scenario.start(hop.config(), data_dir="successor").worker
    if transaction == "open":
        # The open transaction hides what the successor forwards, except from such a reader.
        last = {(0, 74), (1, 74)}
        scenario.wait_for("the successor to forward", lambda: last <= hop.sent_origins())
    else:
        hop.await_each_once()

    former.wake()

    hop.await_members(2)
    hop.prove_recovery()
    assert successor.terminate() == 0
    hop.prove_recovery()


@on_catalogs("rest")
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_three_workers_under_load_join_leave_die_freeze_and_restart(scenario, protocol):
    hop, cluster = Hop(scenario, partitions=6), Cluster(scenario)
    scenario.create_topic(6)
    if protocol == "consumer":
        quick = {"consumer.session.timeout.ms": "3000", "consumer.heartbeat.interval.ms": "300"}
        scenario.kafka.configure_group(scenario.group, quick)
    first = cluster.start()
    cluster.create(hop.config({"tasks.max": "3", "consumer.override.group.protocol": protocol}))

    def carry_on(workers):
        cluster.await_tasks(workers)
        rows = len(scenario.ids())
        scenario.wait_for("more rows", lambda: len(scenario.ids()) > rows)

    with scenario.streaming():
        carry_on(1)
        assert scenario.kafka.group_protocol(scenario.group) == protocol
        second, third = cluster.start("second"), cluster.start("third")
        carry_on(3)

        assert first.terminate() == 0
        carry_on(2)
        cluster.start()
        carry_on(3)

        second.kill()
        carry_on(2)
        cluster.start("second")
        carry_on(3)

        third.suspend()
        carry_on(2)
        third.wake()
        carry_on(3)

        assert third.terminate() == 0
        cluster.start("third")
        carry_on(3)

    hop.prove_recovery()
    hop.await_purged()
