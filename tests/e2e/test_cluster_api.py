"""Any worker of a cluster answers any request, and a request acts on all of them."""

from concurrent.futures import ThreadPoolExecutor

from cluster import Cluster
from offsets import alter, await_floor_at_end, positions, reset, stop

from scenario import NO_TIMED_COMMITS, on_catalogs
from stack.waiting import wait_for

pytestmark = on_catalogs("sqlite")


def running_pair(scenario, overrides=None):
    """Returns a cluster of two workers with a partition each, and the connector on each."""
    scenario.create_topic(2)
    cluster = Cluster(scenario)
    workers = cluster.start_many(2)
    cluster.create(overrides)
    cluster.await_tasks(2)
    return cluster, *(worker.connector(scenario.name) for worker in workers)


def stopped(scenario, name, overrides=None):
    return {"name": name, "config": scenario.config(overrides), "initial_state": "STOPPED"}


def at_once(work, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(work, items))


def test_a_write_on_one_worker_is_seen_by_the_next_read_on_each(scenario):
    workers = Cluster(scenario).start_many(3)

    def assert_everywhere(route, expected):
        assert [worker.call("GET", route) for worker in workers] == [expected] * 3

    for turn in range(6):
        creator, patcher, deleter = (workers[(turn + step) % 3] for step in range(3))
        body = stopped(scenario, "orders", {"errors.retry.timeout": str(turn)})
        config = body["config"] | {"name": "orders"}

        creator.call("POST", "/connectors", body, expect=201)
        assert_everywhere("/connectors/orders/config", config)

        patcher.call("PATCH", "/connectors/orders/config", {"tasks.max": "3"})
        assert_everywhere("/connectors/orders/config", config | {"tasks.max": "3"})

        deleter.call("DELETE", "/connectors/orders", expect=204)
        assert_everywhere("/connectors", [])


def test_concurrent_creates_have_one_winner(scenario):
    workers = Cluster(scenario).start_many(3)
    rivals = list(enumerate(workers * 2, 1))

    for name in (f"orders-{turn}" for turn in range(5)):

        def create(rival, name=name):
            body = stopped(scenario, name, {"tasks.max": str(rival[0])})
            return rival[1].request("POST", "/connectors", body).status_code

        codes = at_once(create, rivals)

        assert sorted(codes) == [201] + [409] * 5
        stored = {w.call("GET", f"/connectors/{name}/config")["tasks.max"] for w in workers}
        assert stored == {str(codes.index(201) + 1)}


def test_concurrent_patches_of_different_keys_all_hold(scenario):
    workers = Cluster(scenario).start_many(3)
    workers[0].call("POST", "/connectors", stopped(scenario, "orders"), expect=201)
    patches = [{f"iceberg.tables.auto-create-props.p{n}": str(n)} for n in range(12)]

    def patch(number):
        workers[number % 3].call("PATCH", "/connectors/orders/config", patches[number])

    at_once(patch, range(12))

    for worker in workers:
        config = worker.call("GET", "/connectors/orders/config")
        assert [patch for patch in patches if not patch.items() <= config.items()] == []


def test_pause_stop_resume_and_delete_reach_every_worker(scenario):
    cluster, one, other = running_pair(scenario)
    scenario.prove_recovery()

    one.pause()
    wait_for("both tasks", lambda: len(other.await_state("PAUSED")["tasks"]) == 2)
    before = scenario.ids()
    scenario.produce(10)
    stop(other)
    assert one.await_state("STOPPED")["tasks"] == []
    wait_for("an empty group", lambda: scenario.kafka.group_members(scenario.group) == [])
    assert scenario.ids() == before

    one.resume()
    cluster.await_tasks(2)
    scenario.prove_recovery()

    other.delete()
    one.worker.call("GET", f"{one.path}/status", expect=404)
    wait_for("an empty group", lambda: scenario.kafka.group_members(scenario.group) == [])


def test_a_new_config_reaches_every_worker(scenario):
    cluster, one, _ = running_pair(scenario)
    scenario.prove_recovery()
    copy = f"{scenario.namespace}.copy"

    tables = {"iceberg.tables": f"{scenario.table_name},{copy}"}
    one.worker.call("PATCH", f"{one.path}/config", tables)

    def from_both_partitions():
        scenario.produce(2)
        return {number % 2 for number in scenario.ids(copy)} == {0, 1}

    scenario.wait_for("rows of both partitions in the new table", from_both_partitions)
    cluster.await_tasks(2)
    scenario.prove_recovery()


def test_one_restart_revives_the_tasks_that_failed_on_every_worker(scenario):
    cluster, one, other = running_pair(scenario)
    scenario.prove_recovery()
    names = [scenario.table_name, f"{scenario.namespace}.aside"]
    scenario.catalog.client.rename_table(*names)
    scenario.produce(10)

    def failed_workers(connector):
        tasks = connector.status()["tasks"]
        return {task["worker_id"] for task in tasks if task["state"] == "FAILED"}

    for connector in (one, other):
        wait_for("two failed workers", lambda c=connector: len(failed_workers(c)) == 2)
        assert scenario.table_name in connector.await_failure()
    scenario.catalog.client.rename_table(*reversed(names))

    one.restart()

    for connector in (one, other):
        connector.await_state("RUNNING")
    cluster.await_tasks(2)
    scenario.await_each_once()


def test_a_commit_waits_for_every_worker_and_returns_all_offsets(scenario):
    _, *connectors = running_pair(scenario, NO_TIMED_COMMITS)

    for connector in connectors:
        scenario.produce(10)
        read = scenario.await_read()

        offsets = connector.commit()

        ids = scenario.ids()
        assert read <= set(ids)
        assert offsets.keys() == {(scenario.topic, 0), (scenario.topic, 1)}
        assert sum(offsets.values()) == len(ids)


def test_offsets_are_altered_on_one_worker_after_a_stop_on_another(scenario):
    cluster, one, other = running_pair(scenario)
    kept = scenario.produce(10)
    await_floor_at_end(scenario)
    alter(scenario, other, {0: 0}, expect=400)

    stop(one)
    skipped = scenario.produce(4)
    alter(scenario, other, {0: 7, 1: 7})

    assert positions(one) == positions(other) == {0: 7, 1: 7}
    one.resume()
    cluster.await_tasks(2)
    kept += scenario.produce(4)
    scenario.await_each_once(ids=kept)

    stop(other)
    reset(one, "replace")
    other.resume()

    expected = sorted(kept + skipped)
    scenario.wait_for("the whole topic, once", lambda: scenario.ids() == expected)


def test_topics_are_tracked_and_reset_across_workers(scenario):
    _, one, other = running_pair(scenario)

    def await_topics(topics):
        expected = [{scenario.name: {"topics": topics}}] * 2

        def seen():
            return [c.worker.call("GET", f"{c.path}/topics") for c in (one, other)]

        wait_for(lambda: f"{expected}; saw {seen()}", lambda: seen() == expected)

    # Only one of the workers gets a record.
    scenario.produce(1)
    await_topics([scenario.topic])
    scenario.prove_recovery()

    one.worker.call("PUT", f"{one.path}/topics/reset", expect=202)

    await_topics([])


def test_a_log_level_is_set_on_one_worker_or_on_all(scenario):
    one, other = Cluster(scenario).start_many(2)

    def level(worker, name):
        return worker.request("GET", f"/admin/loggers/{name}").json().get("level")

    one.call("PUT", "/admin/loggers/here", {"level": "DEBUG"})
    one.call("PUT", "/admin/loggers/everywhere?scope=cluster", {"level": "ERROR"}, expect=204)

    for worker in (one, other):
        wait_for("the level", lambda w=worker: level(w, "everywhere") == "ERROR")
    assert (level(one, "here"), level(other, "here")) == ("DEBUG", None)


def test_the_embedded_catalog_is_refused_with_the_reason(scenario):
    worker = Cluster(scenario).start()
    embedded = dict.fromkeys(scenario.catalog.connector_config)

    refusal = worker.call("POST", "/connectors", stopped(scenario, "a", embedded), expect=400)

    assert "embedded catalog" in refusal["message"]
    assert "iceberg.catalog" in refusal["message"]
    assert worker.call("GET", "/connectors") == []

    worker.call("POST", "/connectors", stopped(scenario, "b"), expect=201)
    before = worker.call("GET", "/connectors/b/config")
    worker.call("PATCH", "/connectors/b/config", embedded, expect=400)
    assert worker.call("GET", "/connectors/b/config") == before
