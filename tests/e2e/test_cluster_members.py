"""Which workers of a cluster run tasks, and what the status says of them."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import requests
from cluster import Cluster, on_both_protocols, speaking, worker_id
from offsets import alter, await_floor_at_end, positions, stop

from scenario import on_catalogs
from stack.metrics import Metrics
from stack.waiting import wait_for

pytestmark = on_catalogs("sqlite")

# Longer than any wait of a test, so nothing that a test sees comes from a time-out.
NEVER_MS = 120_000
PATIENT = {"session.timeout.ms": str(NEVER_MS)}


def placement(connector):
    """The worker of each task."""
    tasks = connector.status()["tasks"]
    assert [task["id"] for task in tasks] == list(range(len(tasks)))
    return sorted(task["worker_id"] for task in tasks)


def await_placement(cluster, *workers):
    """Waits until every worker reports one task for each time that a worker is named."""
    expected = sorted(map(worker_id, workers))
    for worker in cluster.workers:
        connector = worker.connector(cluster.scenario.name)
        wait_for(
            lambda c=connector: f"tasks on {expected}; saw {placement(c)}",
            lambda c=connector: placement(c) == expected,
        )


def await_live_workers(cluster):
    def counts():
        return {Metrics(worker).value("frazil_cluster_workers") for worker in cluster.workers}

    wait_for(lambda: f"all to agree; saw {counts()}", lambda: counts() == {len(cluster.workers)})


@contextmanager
def counting_tasks(cluster):
    """Yields the set of all numbers of tasks that any worker reports meanwhile."""
    counts, done = set(), threading.Event()

    def sample():
        while not done.wait(0.02):
            for worker in cluster.workers:
                with suppress(requests.RequestException, ChildProcessError):
                    answer = worker.request("GET", f"/connectors/{cluster.scenario.name}/status")
                    counts.add(len(answer.json().get("tasks", [])))

    with ThreadPoolExecutor(1) as background:
        sampling = background.submit(sample)
        try:
            yield counts
        finally:
            done.set()
        sampling.result()


def test_the_status_shows_each_task_with_its_worker_and_drops_a_dead_one(scenario):
    scenario.create_topic(4)
    cluster = Cluster(scenario)
    survivor, victim = cluster.start_many(2)
    connector = cluster.create()
    await_placement(cluster, survivor, survivor, victim, victim)
    await_live_workers(cluster)
    for task in cluster.await_tasks(2)["tasks"]:
        alone = victim.call("GET", f"{connector.path}/tasks/{task['id']}/status")
        assert (alone["id"], alone["worker_id"]) == (task["id"], task["worker_id"])
    assert len(victim.call("GET", f"{connector.path}/tasks")) == 4

    victim.kill()

    await_placement(cluster, *[survivor] * 4)
    await_live_workers(cluster)
    scenario.prove_recovery()


def test_a_worker_without_partitions_has_no_task(scenario):
    scenario.create_topic(1)
    cluster = Cluster(scenario)
    workers = cluster.start_many(2)
    connector = cluster.create({"tasks.max": "4"})
    wait_for("two members", lambda: sorted(scenario.kafka.group_members(scenario.group)) == [0, 1])
    scenario.prove_recovery()

    (owner,) = wait_for("one task", lambda: len(found := placement(connector)) == 1 and found)

    await_placement(cluster, *(worker for worker in workers if worker_id(worker) == owner))


def test_tasks_max_bounds_the_whole_cluster_while_workers_join_and_leave(scenario):
    scenario.create_topic(6)
    cluster = Cluster(scenario)
    cluster.start()
    cluster.create({"tasks.max": "3"})

    def settle():
        busy = min(len(cluster.workers), 3)
        await_live_workers(cluster)
        wait_for("three tasks", lambda: len(cluster.await_tasks(busy)["tasks"]) == 3)

    with scenario.streaming(), counting_tasks(cluster) as counts:
        settle()
        for joining in (1, 2):
            cluster.start_many(joining)
            settle()
        for leaving in (cluster.workers[:2], cluster.workers[2:3]):
            assert [worker.terminate() for worker in leaving] == [0] * len(leaving)
            settle()

    assert max(counts) == 3
    scenario.prove_recovery()


def test_a_standby_stays_out_of_the_group_until_it_takes_over(scenario):
    scenario.create_topic(2)
    cluster = Cluster(scenario)
    workers = {worker_id(worker): worker for worker in cluster.start_many(2)}
    await_live_workers(cluster)
    cluster.create({"tasks.max": "1"})
    (task,) = cluster.await_tasks(1)["tasks"]
    scenario.prove_recovery()
    active = workers.pop(task["worker_id"])
    (standby,) = workers.values()
    assert scenario.kafka.group_members(scenario.group) == [2]
    assert standby.connector(scenario.name).status()["connector"]["state"] == "RUNNING"

    active.kill()

    await_placement(cluster, standby)
    scenario.prove_recovery()


@on_both_protocols
def test_a_clean_leave_hands_over_without_waiting_for_a_time_out(scenario, protocol):
    scenario.create_topic(2)
    cluster = Cluster(scenario, PATIENT)
    stayer, leaver = cluster.start_many(2)
    cluster.create(speaking(scenario, protocol, NEVER_MS))
    cluster.await_tasks(2)

    with scenario.streaming():
        scenario.await_commit()
        assert leaver.terminate() == 0
        await_placement(cluster, stayer, stayer)

    scenario.prove_recovery()


def static_pair(scenario, protocol):
    scenario.create_topic(4)
    cluster = Cluster(scenario, PATIENT)
    workers = [cluster.start(None, "--instance-id", name) for name in ("a", "b")]
    await_live_workers(cluster)
    cluster.create(speaking(scenario, protocol, NEVER_MS))
    await_placement(cluster, *workers * 2)
    cluster.await_tasks(2)
    scenario.prove_recovery()
    return cluster, *workers


@on_both_protocols
def test_a_static_member_restarts_without_disturbing_the_others(scenario, protocol):
    cluster, steady, restarted = static_pair(scenario, protocol)
    owners = scenario.kafka.group_instances(scenario.group)

    def assignments():
        return re.findall(r"\breading\b.*partitions.*", steady.log())

    before, stored = assignments(), scenario.ids()

    assert restarted.terminate() == 0
    # One for each partition.
    new = scenario.produce(4)
    scenario.await_table(len(stored) + 2)
    assert len(set(new) & set(scenario.ids())) == 2
    restarted = cluster.start(None, "--instance-id", "b")

    scenario.prove_recovery()
    await_placement(cluster, steady, steady, restarted, restarted)
    assert len(owners) == 2
    assert scenario.kafka.group_instances(scenario.group) == owners
    assert assignments() == before != []


def test_static_members_give_their_places_up_at_a_stop_so_offsets_can_be_altered(scenario):
    cluster, *workers = static_pair(scenario, "classic")
    one, other = (worker.connector(scenario.name) for worker in workers)
    await_floor_at_end(scenario)
    kept = scenario.ids()

    stop(one)
    scenario.produce(4)
    ends = scenario.kafka.end_offsets(scenario.topic)
    alter(scenario, other, ends)

    assert positions(one) == ends
    other.resume()
    cluster.await_tasks(2)
    scenario.await_each_once(ids=kept + scenario.produce(4))
