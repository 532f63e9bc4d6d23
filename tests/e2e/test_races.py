"""Workers that share a table: through rebalances, as rival owners, and back from a pause."""

import itertools
import os
from contextlib import contextmanager

import pytest

from scenario import on_catalogs, on_shared_catalogs
from schemas import EVENT_COLUMNS, event, optional, record
from stack.catalogs import COMMIT_SNAPSHOT, CREATE_TABLE
from stack.tables import history, stored_offsets

REBALANCES = int(os.environ.get("FRAZIL_REBALANCES", "3"))


def in_own_group(scenario, suffix):
    """A worker with this config owns every partition, whatever the other workers do."""
    return {"consumer.override.group.id": f"{scenario.group}-{suffix}"}


@on_shared_catalogs
def test_two_workers_share_the_partitions_as_they_come_and_go(scenario):
    scenario.create_topic(6)
    first = scenario.start({"tasks.max": "2"}, data_dir="first").worker

    with scenario.streaming():
        scenario.await_commit()
        second = scenario.start({"tasks.max": "2"}, data_dir="second").worker
        scenario.await_members(2)
        scenario.await_commit()

        assert first.terminate() == 0
        scenario.await_members(1)
        scenario.restart(data_dir="first")
        scenario.await_members(2)
        scenario.await_commit()
        second.kill()

    scenario.prove_recovery()


@on_catalogs("sqlite")
def test_one_worker_compacts_while_both_commit(scenario):
    def has_compacted():
        return any(own.summary["deleted-data-files"] for own in history(scenario.table()))

    scenario.create_topic(2)
    for name in ("first", "second"):
        scenario.start({"iceberg.maintenance.interval-ms": "2000"}, data_dir=name)
    scenario.await_members(2)

    with scenario.streaming():
        scenario.await_commit()
        scenario.wait_for("a compaction", has_compacted)

    scenario.prove_recovery()


@on_shared_catalogs
def test_two_workers_that_both_own_everything_store_each_record_once(scenario):
    scenario.create_topic(3)
    eager = {"iceberg.control.commit.interval-ms": "50"}
    rivals = [scenario.start(eager | in_own_group(scenario, n), data_dir=n) for n in ("a", "b")]
    for rival in rivals:
        rival.await_healthy()

    # They also race to create the table, and then to add its column.
    for tagged in (False, True):
        scenario.produce(30, tagged=tagged)
        with scenario.streaming():
            for _ in range(8):
                scenario.await_commit()
    scenario.await_each_once()

    # Whichever lost most races must still be able to go on alone.
    for rival, other in (rivals, rivals[::-1]):
        other.pause()
        scenario.prove_recovery()
        rival.await_healthy()
        other.resume()
    assert scenario.table().schema().column_names == ["id", "note", "tag"]


@on_shared_catalogs
@pytest.mark.timeout(200 + 30 * REBALANCES)
def test_rebalances_in_the_middle_of_commits(scenario):
    scenario.create_topic(12)
    for name in ("first", "second"):
        scenario.start(data_dir=name)
    scenario.await_members(2)
    steps = ["data-file.after-sync", "snapshot.before-commit", "snapshot.after-commit"]

    with scenario.streaming():
        for number, failpoint in zip(range(REBALANCES), itertools.cycle(steps)):
            # The third worker joins, halts inside a commit, and loses its partitions meanwhile.
            third = scenario.start_until(failpoint, data_dir=f"third-{number}")
            scenario.await_members(2)
            scenario.await_commit()
            third.wake()
            scenario.await_members(3)
            scenario.await_commit()
            assert third.terminate() == 0

    scenario.prove_recovery()


@on_catalogs("rest")
@pytest.mark.parametrize("has_landed", [False, True], ids=["request-held", "answer-held"])
def test_a_worker_joins_and_leaves_while_another_waits_for_its_commit(
    scenario, rest_catalog_url, has_landed
):
    def offsets():
        return stored_offsets(scenario.table().current_snapshot(), scenario.name)

    def await_progress(partitions):
        before = offsets()
        scenario.wait_for(
            f"commits for {partitions} partitions",
            lambda: sum(at > before[key] for key, at in offsets().items()) >= partitions,
        )

    @contextmanager
    def commit_under_way():
        if has_landed:
            held = proxy.hold_success(COMMIT_SNAPSHOT)
            scenario.wait_for("a commit to land", lambda: 200 in held.upstream_statuses)
        else:
            held = proxy.hold(COMMIT_SNAPSHOT, times=None)
            held.await_hits()
        yield
        held.lift()

    proxy = scenario.proxy(rest_catalog_url)
    # It gives partitions up after half of its poll limit, even if their commit is unfinished.
    slow = {"iceberg.catalog.uri": proxy.url, "consumer.override.max.poll.interval.ms": "4000"}
    scenario.create_topic(12)
    scenario.start(slow, data_dir="slow")
    scenario.start(data_dir="second")
    scenario.await_members(2)
    scenario.prove_recovery()

    with scenario.streaming():
        with commit_under_way():
            third = scenario.start(data_dir="third").worker
            scenario.await_members(3)
            # Two of these are also in the commit that is held.
            await_progress(8)
        await_progress(12)

        with commit_under_way():
            third.terminate()
            scenario.await_members(2)
            await_progress(6)

    scenario.prove_recovery()


@on_shared_catalogs
@pytest.mark.parametrize(
    "failpoint", ["manifest.before-write", "snapshot.before-commit", "floor.before-advance"]
)
def test_a_former_owner_that_wakes_up_mid_commit_doubles_nothing(scenario, failpoint):
    scenario.create_topic()
    scenario.produce(100)
    former = scenario.start_until(failpoint, data_dir="former")
    scenario.produce(50)
    successor = scenario.start(data_dir="successor").worker
    scenario.await_each_once()
    assert successor.terminate() == 0

    former.wake()

    scenario.prove_recovery()


@pytest.mark.parametrize("late_one_wins", [True, False], ids=["lands-first", "lands-second"])
def test_a_dead_workers_commit_that_arrives_late_doubles_nothing(scenario, late_one_wins):
    proxy = scenario.proxy_catalog()
    late = proxy.hold(COMMIT_SNAPSHOT)
    fresh = proxy.hold(COMMIT_SNAPSHOT)
    scenario.create_topic(2)
    scenario.produce(100)
    worker = scenario.start().worker
    late.await_hits()
    worker.kill()
    scenario.produce(50)
    scenario.restart()
    fresh.await_hits()

    winner, loser = (late, fresh) if late_one_wins else (fresh, late)
    winner.lift()
    assert winner.await_upstream_status() == 200
    loser.lift()
    assert loser.await_upstream_status() == 409

    scenario.prove_recovery()


def test_the_loser_of_a_race_to_create_the_table_writes_to_the_winners(scenario):
    proxy = scenario.proxy_catalog()
    slow = proxy.hold(CREATE_TABLE)
    scenario.create_topic()
    scenario.produce(10)
    scenario.start(in_own_group(scenario, "slow"), data_dir="slow")
    slow.await_hits()
    quick = scenario.start(in_own_group(scenario, "quick"), data_dir="quick").worker
    scenario.await_each_once()
    assert quick.terminate() == 0

    slow.lift()

    assert slow.await_upstream_status() == 409
    scenario.prove_recovery()


@on_shared_catalogs
@pytest.mark.parametrize("rivals_column", ["colour", "size"], ids=["same", "different"])
def test_the_loser_of_a_race_to_change_the_schema_uses_the_winners_ids(scenario, rivals_column):
    def send(sender, number, column):
        schema = record("Event", id="long", note="string", **{column: optional("string")})
        sender.create_topic()
        sender.producer.send(sender.topic, schema, [event(number) | {column: f"{column} {number}"}])

    rival = scenario.sibling()
    rival.table_name = scenario.table_name
    scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)
    send(scenario, 0, "colour")
    send(rival, 1, rivals_column)
    slow = scenario.start_until("schema.before-commit", data_dir="slow")
    rival.start(data_dir="quick")
    rival.await_table(1)

    slow.wake()

    blank = {"colour": None, rivals_column: None}
    assert scenario.await_rows(2) == [
        event(0) | blank | {"colour": "colour 0"},
        event(1) | blank | {rivals_column: f"{rivals_column} 1"},
    ]
    assert scenario.table().schema().find_field(rivals_column).field_id == 3


@on_shared_catalogs
def test_two_connectors_keep_their_own_offsets_in_one_table(scenario):
    other = scenario.sibling()
    other.table_name = scenario.table_name
    scenario.create_topic()
    other.create_topic()
    worker = scenario.start().worker
    worker.create(other.name, other.config())

    for _ in range(2):
        scenario.produce(20)
        scenario.produce(30, topic=other.topic)
        scenario.await_each_once()
        assert worker.terminate() == 0
        worker = scenario.start_worker()
