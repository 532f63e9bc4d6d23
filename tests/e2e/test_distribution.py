"""A table's distribution mode decides which rows share a file, and loses or doubles none."""

import random
from collections import Counter
from itertools import pairwise

import pytest
from pyiceberg.conversions import from_bytes

from scenario import NO_TIMED_COMMITS
from schemas import optional, record
from stack.tables import added_files, ids_in, live_files, rows_in, stored_offsets

MODE = "iceberg.tables.default-distribution-mode"
PARALLELISM = "iceberg.tables.default-write-parallelism"
PARTITION_BY = "iceberg.tables.default-partition-by"
SORT_BY = "iceberg.tables.default-sort-by"
TARGET_SIZE = "iceberg.tables.auto-create-props.write.target-file-size-bytes"

TWO_TASKS = NO_TIMED_COMMITS | {"tasks.max": "2"}
BY_TENS = {PARTITION_BY: "truncate(id, 10)"}
THREE_BUSY_TASKS = {"tasks.max": "3", PARTITION_BY: "bucket(id, 8)"}

READING = record("Reading", id="long", key="long", padding="string")
# It takes room in memory, and next to none in a file.
PADDING = "x" * 20_000


def by_decade(ids):
    return groups(ids, lambda number: number // 10)


def by_decade_and_task(ids):
    """Of two tasks, one reads the even ids and the other the odd ones."""
    return groups(ids, lambda number: (number // 10, number % 2))


def groups(ids, label):
    found = {}
    for number in ids:
        found.setdefault(label(number), []).append(number)
    return sorted(found.values())


def contents(files):
    return sorted(sorted(ids_in(file)) for file in files)


def send_readings(scenario, keys, padding=PADDING):
    ids = scenario.expect(len(keys))
    readings = [{"id": n, "key": key, "padding": padding} for n, key in zip(ids, keys, strict=True)]
    scenario.producer.send(scenario.topic, READING, readings, scenario.partitions)
    return ids


def distribution(scenario, connector):
    return connector.tables()[scenario.table_name]["distribution"]


@pytest.mark.parametrize(
    ("options", "layout"),
    [
        ({MODE: "forward"}, by_decade_and_task),
        ({MODE: "round-robin", PARALLELISM: "1"}, by_decade),
        ({MODE: "hash"}, by_decade),
        ({MODE: "range"}, by_decade),
        ({}, by_decade),
    ],
    ids=["forward", "round-robin", "hash", "range", "auto"],
)
def test_the_mode_decides_the_files_of_each_commit(scenario, options, layout):
    scenario.create_topic(2)
    connector = scenario.start(TWO_TASKS | BY_TENS | options)

    for _ in range(2):
        ids = scenario.produce(60)
        table = scenario.commit_to_the_end(connector)
        assert contents(added_files(table)) == layout(ids)

    assert len(scenario.await_each_once().snapshots()) == 2
    assert distribution(scenario, connector)["mode"] == options.get(MODE, "auto")


def test_tables_of_one_connector_each_have_their_mode_and_one_snapshot(scenario):
    modes = ["none", "round-robin", "hash", "range", "auto"]
    names = {mode: f"{scenario.namespace}.by_{mode.replace('-', '_')}" for mode in modes}
    options = {f"iceberg.table.{name}.distribution-mode": mode for mode, name in names.items()}
    options[f"iceberg.table.{names['round-robin']}.write-parallelism"] = "1"
    options["iceberg.tables"] = ",".join(names.values())
    scenario.create_topic(2)
    ids = scenario.produce(60)
    connector = scenario.start(TWO_TASKS | BY_TENS | options)
    scenario.await_end(connector)

    offsets = connector.commit()

    for mode, name in names.items():
        table = scenario.await_each_once(name)
        (snapshot,) = table.snapshots()
        assert stored_offsets(snapshot, scenario.name) == offsets
        layout = by_decade_and_task if mode == "none" else by_decade
        assert contents(live_files(table)) == layout(ids), mode


@pytest.mark.parametrize(
    ("partitions", "parallelism"), [(3, 2), (1, 3)], ids=["fewer-writers", "more-writers"]
)
def test_round_robin_uses_its_writers_whatever_the_topics_partitions(
    scenario, partitions, parallelism
):
    options = {"tasks.max": "3", MODE: "round-robin", PARALLELISM: str(parallelism)}
    scenario.create_topic(partitions)
    connector = scenario.start(NO_TIMED_COMMITS | options)
    for _ in range(6):
        scenario.produce(6)
        scenario.await_end(connector)

    scenario.commit_to_the_end(connector)

    assert len(live_files(scenario.await_each_once())) == parallelism


@pytest.mark.parametrize("mode", ["forward", "hash"])
def test_the_schema_evolves_under_uncommitted_rows(scenario, mode):
    scenario.create_topic(2)
    connector = scenario.start(TWO_TASKS | {MODE: mode, PARTITION_BY: "bucket(id, 4)"})
    scenario.produce(40)
    scenario.await_end(connector)
    tagged = scenario.produce(40, tagged=True)
    scenario.produce(40)

    scenario.commit_to_the_end(connector)

    assert scenario.await_each_once().schema().column_names == ["id", "note", "tag"]
    assert scenario.await_rows(120) == [
        {"id": n, "note": f"event {n}", "tag": f"tag {n}" if n in tagged else None}
        for n in range(120)
    ]


def test_hash_keeps_a_key_in_one_file_and_in_order_across_schema_versions(scenario):
    old = record("Change", id="long", key="long")
    new = record("Change", id="long", tag=optional("string"), key="long")
    scenario.register(old, new)
    scenario.create_topic(2)
    # Each key stays in one partition of the topic, where its versions alternate.
    for schema in [new, old] * 3:
        changes = [{"id": n, "key": n % 40, "tag": "new"} for n in scenario.expect(40)]
        scenario.producer.send(scenario.topic, schema, changes, scenario.partitions)
    keyed = {MODE: "hash", "iceberg.tables.default-id-columns": "key"}

    scenario.commit_to_the_end(scenario.start(TWO_TASKS | keyed))

    files = [rows_in(file) for file in live_files(scenario.await_each_once())]
    assert len(files) == 2
    for key in range(40):
        (rows,) = filter(None, ([row for row in file if row["key"] == key] for file in files))
        assert [row["id"] for row in rows] == list(range(key, 240, 40))
        assert [row["tag"] for row in rows] == ["new", None] * 3
    for rows in files:
        assert {row["id"] % 2 for row in rows} == {0, 1}, "the rows of both tasks were exchanged"


def test_range_splits_a_busy_table_into_files_with_disjoint_bounds(scenario):
    dice = random.Random(0)
    scenario.create_topic(2)
    options = {MODE: "range", SORT_BY: "key", TARGET_SIZE: str(8 << 20)}
    connector = scenario.start(TWO_TASKS | options)

    for _ in range(2):
        # Most keys are small, so the middle of their range would be a poor boundary.
        send_readings(scenario, [int(dice.paretovariate(1) * 100) for _ in range(1200)])
        table = scenario.commit_to_the_end(connector)
        files = added_files(table)
        ranges = sorted(bounds(file, table.schema().find_field("key")) for file in files)
        assert all(upper < lower for (_, upper), (lower, _) in pairwise(ranges)), ranges

    assert max(file.record_count for file in files) < 1.5 * 1200 / 2
    for file in files:
        keys = [row["key"] for row in rows_in(file, "key")]
        assert keys == sorted(keys)
        assert (keys[0], keys[-1]) in ranges
    scenario.await_each_once()


def bounds(file, field):
    stated = file.lower_bounds[field.field_id], file.upper_bounds[field.field_id]
    return tuple(from_bytes(field.field_type, bound) for bound in stated)


def test_auto_forwards_a_busy_partition_gathers_the_rest_and_says_so(scenario):
    scenario.create_topic(2)
    connector = scenario.start(TWO_TASKS | {PARTITION_BY: "key", TARGET_SIZE: str(2 << 20)})

    for _ in range(2):
        busy = send_readings(scenario, [0] * 400)
        send_readings(scenario, [1, 2, 3] * 4, padding="")
        table = scenario.commit_to_the_end(connector)

    files = added_files(table)
    forwarded = contents(file for file in files if file.partition[0] == 0)
    assert sorted(number for ids in forwarded for number in ids) == busy
    assert all(len({number % 2 for number in ids}) == 1 for ids in forwarded)
    assert Counter(file.partition[0] for file in files if file.partition[0]) == {1: 1, 2: 1, 3: 1}
    assert distribution(scenario, connector) == {
        "mode": "auto",
        "writers": 2,
        "forwarded_partitions": 1,
        "gathered_partitions": 3,
    }
    scenario.await_each_once()


def test_options_that_no_table_could_honour_are_refused(scenario):
    own = f"iceberg.table.{scenario.table_name}"
    cases = [
        ({MODE: "shuffle"}, "distribution-mode"),
        ({MODE: "hash", PARALLELISM: "3"}, "write-parallelism"),
        ({MODE: "hash", PARALLELISM: "0"}, "write-parallelism"),
        ({MODE: "forward", PARALLELISM: "2"}, "write-parallelism"),
        (
            {f"{own}.distribution-mode": "forward", f"{own}.write-parallelism": "1"},
            "write-parallelism",
        ),
        ({SORT_BY: "id sideways"}, "sort-by"),
        ({SORT_BY: "id desc nulls"}, "sort-by"),
        ({"iceberg.spill.codec": "nope"}, "iceberg.spill.codec"),
        ({"iceberg.spill.fan-in": "1"}, "iceberg.spill.fan-in"),
    ]
    worker = scenario.start_worker()

    for options, key in cases:
        body = {"name": scenario.name, "config": scenario.config(TWO_TASKS | options)}
        assert key in worker.call("POST", "/connectors", body, expect=400)["message"], options

    assert worker.call("GET", "/connectors") == []


@pytest.mark.parametrize(("mode", "remedy"), [("hash", "id-columns"), ("range", "sort-by")])
def test_a_mode_with_nothing_to_go_by_fails_the_connector_and_creates_no_table(
    scenario, mode, remedy
):
    scenario.create_topic(2)
    scenario.produce(10)
    connector = scenario.start({"tasks.max": "2", MODE: mode})

    trace = connector.await_failure()

    assert "distribution-mode" in trace
    assert remedy in trace
    assert scenario.catalog.find(scenario.table_name) is None

    mended = {"tasks.max": "2", MODE: mode, f"iceberg.tables.default-{remedy}": "id"}
    connector.reconfigure(scenario.config(mended))
    connector.await_state("RUNNING")
    scenario.await_each_once()


@pytest.mark.parametrize("mode", ["round-robin", "hash"])
def test_a_kill_with_rows_under_way_between_tasks(scenario, mode):
    scenario.create_topic(3)
    scenario.produce(600)
    worker = scenario.start(THREE_BUSY_TASKS | {MODE: mode}).worker
    scenario.await_each_once()

    with scenario.streaming():
        scenario.await_commit()
        worker.kill()
        worker = scenario.start_worker(stop_at="writer.write@5")
        worker.await_suspended()
        worker.kill()

    scenario.restart()
    scenario.prove_recovery()


def test_a_bad_record_leaves_exactly_the_rows_below_the_stored_offsets(scenario):
    options = THREE_BUSY_TASKS | {MODE: "hash"}
    scenario.create_topic(3)
    scenario.produce(600)
    scenario.producer.send_raw(scenario.topic, [b"not avro"], partition=1)
    scenario.produce(600)
    connector = scenario.start(options)

    assert "offset 200" in connector.await_failure()

    stored = stored_offsets(scenario.table().current_snapshot(), scenario.name)
    assert stored[scenario.topic, 1] == 200
    covered = [3 * offset + index for (_, index), end in stored.items() for offset in range(end)]
    assert scenario.ids() == sorted(covered)

    connector.reconfigure(scenario.config(options | scenario.tolerant()))
    connector.await_state("RUNNING")
    scenario.prove_recovery()
    assert [(row["partition"], row["offset"]) for row in scenario.await_letters(1)] == [(1, 200)]
