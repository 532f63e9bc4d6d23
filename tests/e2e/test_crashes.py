"""A worker that is killed, at a chosen step or at any moment, loses and doubles nothing."""

import os
import random
import re
import time
from pathlib import Path

import pytest
from offsets import ORDER_FAILPOINTS
from repartition import REPARTITION_FAILPOINTS
from upkeep import UPKEEP_FAILPOINTS

from changes import Feed, format_version, put, tombstone, versioned
from scenario import on_both_catalogs
from schemas import EVENT_COLUMNS
from sinks import FILE_FAILPOINTS, ROUND_FAILPOINTS
from stack.tables import spec_of

# The failpoints on both sides of each durable step, by when the step is taken.
STORING_THE_CONNECTOR = ["connector.before-save", "connector.after-save"]
BEFORE_THE_FIRST_COMMIT = [
    "table.before-create",
    "table.after-create",
    "known-tables.before-save",
    "known-tables.after-save",
    "floor.before-pin",
    "floor.after-pin",
]
IN_EVERY_COMMIT = [
    "writer.write",
    "data-file.before-sync",
    "data-file.after-sync",
    "manifest.before-write",
    "manifest.after-write",
    "snapshot.before-commit",
    "snapshot.after-commit",
    "floor.before-advance",
    "floor.after-advance",
]
IN_A_SCHEMA_CHANGE = ["schema.before-commit", "schema.after-commit"]
IN_A_SPEC_CHANGE = ["spec.before-commit", "spec.after-commit"]
FOR_THE_DEAD_LETTER_TOPIC = ["dead-letters.before-flush", "dead-letters.after-flush"]
FOR_A_KEYED_TABLE = [
    "deletes.before-write",
    "deletes.after-write",
    "key-index.mid-write",
    "key-index.before-update",
]
# A REST catalog writes the metadata file itself.
IN_THE_SQL_CATALOG = ["metadata-file.before-write", "metadata-file.after-write"]
# These need a backlog beyond the memory budget, so `test_spill.py` has their tests.
WHILE_SPILLING = ["spill.write", "spill.before-merge", "spill.mid-merge"]

TWO_TASKS = {"tasks.max": "2"}


def at_failpoints(failpoints):
    cases = [(catalog, name) for catalog in ("embedded", "rest") for name in failpoints]
    cases += [("embedded", name) for name in IN_THE_SQL_CATALOG]
    return pytest.mark.parametrize(("scenario", "failpoint"), cases, indirect=["scenario"])


def ingest_and_stop(scenario):
    scenario.create_topic(3)
    scenario.produce(30)
    worker = scenario.start(TWO_TASKS).worker
    scenario.await_each_once()
    assert worker.terminate() == 0


def restart_and_kill_at(scenario, failpoint):
    worker = scenario.start_worker(stop_at=failpoint)
    worker.await_suspended()
    worker.kill()


def test_every_failpoint_in_the_sources_is_exercised():
    root = Path(__file__).parents[2]
    sources = [
        path
        for top in ("connectors", "host", "rest-api", "sinks")
        for path in (root / top).rglob("*.rs")
    ]
    pattern = re.compile(r'fail_point!\(\s*"([^"]+)"')
    declared = {name for source in sources for name in pattern.findall(source.read_text())}

    assert declared == {
        *STORING_THE_CONNECTOR,
        *BEFORE_THE_FIRST_COMMIT,
        *IN_EVERY_COMMIT,
        *IN_A_SCHEMA_CHANGE,
        *IN_A_SPEC_CHANGE,
        *FOR_THE_DEAD_LETTER_TOPIC,
        *FOR_A_KEYED_TABLE,
        *IN_THE_SQL_CATALOG,
        *WHILE_SPILLING,
        *UPKEEP_FAILPOINTS,
        *(name.partition("@")[0] for name in ORDER_FAILPOINTS),
        *FILE_FAILPOINTS,
        *ROUND_FAILPOINTS,
        *REPARTITION_FAILPOINTS,
    }


@on_both_catalogs
@pytest.mark.parametrize("failpoint", STORING_THE_CONNECTOR)
def test_a_connector_is_stored_whole_or_not_at_all(scenario, failpoint):
    scenario.create_topic(3)
    scenario.produce(30)
    scenario.start_until(failpoint).kill()

    worker = scenario.start_worker()

    if failpoint == "connector.before-save":
        assert worker.call("GET", "/connectors") == []
        worker.create(scenario.name, scenario.config())
    scenario.prove_recovery()


@at_failpoints(BEFORE_THE_FIRST_COMMIT + IN_EVERY_COMMIT)
def test_a_kill_on_the_way_to_the_first_commit(scenario, failpoint):
    scenario.create_topic(3)
    scenario.produce(30)
    scenario.start_until(failpoint, TWO_TASKS).kill()

    scenario.restart()

    scenario.prove_recovery()


@at_failpoints(IN_EVERY_COMMIT)
def test_a_kill_during_a_later_commit(scenario, failpoint):
    ingest_and_stop(scenario)
    scenario.produce(30)
    restart_and_kill_at(scenario, failpoint)

    scenario.restart()

    scenario.prove_recovery()


@at_failpoints([*IN_A_SCHEMA_CHANGE, "snapshot.before-commit", "snapshot.after-commit"])
def test_a_kill_while_the_schema_changes(scenario, failpoint):
    ingest_and_stop(scenario)
    scenario.produce(15)
    tagged = scenario.produce(15, tagged=True)
    restart_and_kill_at(scenario, failpoint)

    scenario.restart()

    assert scenario.prove_recovery().schema().column_names == ["id", "note", "tag"]
    rows = scenario.await_rows(len(scenario.expected_ids))
    assert {row["id"]: row["tag"] for row in rows if row["tag"]} == {n: f"tag {n}" for n in tagged}


@pytest.mark.parametrize("failpoint", IN_A_SPEC_CHANGE)
def test_a_kill_while_the_partition_spec_changes(scenario, failpoint):
    scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)
    scenario.create_topic(3)
    scenario.produce(30)
    scenario.start_until(failpoint, {"iceberg.tables.default-partition-by": "bucket(id, 4)"}).kill()

    scenario.restart()

    table = scenario.prove_recovery()
    assert spec_of(table) == [("bucket[4]", "id")]
    assert len(table.specs()) == 2


@pytest.mark.parametrize("failpoint", FOR_THE_DEAD_LETTER_TOPIC)
def test_a_kill_while_dead_letters_are_sent(scenario, failpoint):
    scenario.create_topic()
    scenario.producer.send_raw(scenario.topic, [b"first", b"second"])
    scenario.produce(10)
    scenario.start_until(failpoint, scenario.tolerant(table=False, topic=True)).kill()
    assert scenario.floor().get(0, 0) == 0

    scenario.restart()

    scenario.prove_recovery()
    letters = scenario.kafka.read(scenario.dead_letter_topic)
    assert {letter.value() for letter in letters} == {b"first", b"second"}


@on_both_catalogs
@pytest.mark.parametrize("failpoint", ["snapshot.after-commit", "snapshot.before-commit@2"])
def test_a_kill_between_the_commits_of_two_tables(scenario, failpoint):
    copy = f"{scenario.namespace}.copy"
    scenario.create_topic(3)
    scenario.produce(30)
    scenario.start_until(failpoint, {"iceberg.tables": f"{scenario.table_name},{copy}"}).kill()

    scenario.restart()

    scenario.prove_recovery()
    scenario.await_each_once(copy)


@pytest.mark.parametrize(
    ("scenario", "version"), [("embedded", 2), ("rest", 3)], indirect=["scenario"]
)
@pytest.mark.parametrize(
    "failpoint", [*FOR_A_KEYED_TABLE, "snapshot.before-commit", "snapshot.after-commit"]
)
def test_a_kill_while_rows_are_replaced(scenario, version, failpoint):
    feed = Feed(scenario, versioned() | format_version(version))
    feed.apply(*(put(number, 10) for number in range(6)))
    feed.apply(put(0, 11))
    feed.stop()
    feed.send(put(1, 12), tombstone(2), put(6, 12))
    feed.restart(stop_at=failpoint)
    feed.kill_at_failpoint()

    feed.restart()
    feed.apply(put(1, 11), put(2, 9), put(3, 13), put(6, 13))

    assert feed.rows() == [(0, 11), (1, 12), (3, 13), (4, 10), (5, 10), (6, 13)]


@on_both_catalogs
def test_kills_at_random_moments(scenario):
    seed = int(os.environ.get("FRAZIL_SEED", "1"))
    print(f"FRAZIL_SEED={seed} repeats these delays")
    dice = random.Random(seed)
    scenario.create_topic(4)
    # With so short an interval, the worker is inside a commit for much of its life.
    worker = scenario.start({"tasks.max": "3", "iceberg.control.commit.interval-ms": "50"}).worker

    with scenario.streaming():
        for _ in range(6):
            scenario.await_commit()
            time.sleep(dice.uniform(0, 0.3))
            worker.kill()
            worker = scenario.start_worker()

    scenario.prove_recovery()
