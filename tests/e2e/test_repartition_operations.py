"""An operator turns the hop on and off, moves offsets, and makes mistakes."""

import pytest
from offsets import EXISTING_ROWS, alter, audited_ids, positions, replaced_ids, reset, stop
from repartition import MODE, ORIGIN, Hop

from scenario import NO_TIMED_COMMITS, on_catalogs
from schemas import EVENT, event
from sinks import config_errors
from stack.tables import history

TOPIC = "repartition.topic"
DRAIN = "repartition.drain"


def ingest(scenario, config=None):
    """Returns the hop, and a running connector that has brought 20 events through it."""
    hop = Hop(scenario)
    scenario.create_topic(2)
    scenario.produce(20)
    connector = scenario.start(hop.config(config))
    hop.await_each_once()
    return hop, connector


def run(scenario, connector, config):
    """Gives a connector this config and lets it run, without waiting for it to."""
    connector.reconfigure(scenario.config(config))
    connector.worker.call("PUT", f"{connector.path}/resume", expect=202)


def leave_under_way(scenario, config=None):
    """Returns the hop and a stopped connector, of whose 40 events some are in the topic alone.

    A second worker forwards the last 20, and dies before its commit.
    """
    hop, connector = ingest(scenario, config)
    hop.await_purged()
    stop(connector)
    scenario.produce(20)
    untimed = hop.config(NO_TIMED_COMMITS | (config or {}))
    doomed = scenario.start(untimed, data_dir="doomed").worker
    hop.await_records(20)
    doomed.kill()
    scenario.wait_for("an empty group", lambda: not scenario.kafka.group_members(scenario.group))
    return hop, connector


def test_a_table_that_has_rows_joins_the_hop_and_leaves_it_when_nothing_is_under_way(scenario):
    hop = Hop(scenario)
    direct = hop.config({TOPIC: None})
    scenario.create_topic(2)
    scenario.produce(20)
    connector = scenario.start(direct)
    scenario.await_each_once()

    connector.reconfigure(scenario.config(hop.config()))
    scenario.produce(20)
    hop.await_drained()
    assert sum(scenario.kafka.end_offsets(hop.topic).values()) >= 20
    assert scenario.ids() == list(range(40))

    connector.reconfigure(scenario.config(direct))
    scenario.produce(20)
    scenario.await_table(60)
    assert audited_ids(scenario) == list(range(60))


@on_catalogs("sqlite")
def test_leaving_the_hop_with_records_under_way_fails_until_they_are_drained(scenario):
    direct = f"{scenario.namespace}.direct"
    tables = {
        "iceberg.tables": f"{scenario.table_name},{direct}",
        f"iceberg.table.{direct}.distribution-mode": "forward",
    }
    hop, connector = leave_under_way(scenario, tables)
    changes = [
        {MODE: "forward"},
        {TOPIC: None},
        {TOPIC: f"{hop.topic}-renamed"},
        {"iceberg.tables": direct},
    ]

    for change in changes:
        # A timed commit could come before the first record of the repartition topic is read.
        run(scenario, connector, hop.config(tables | change | NO_TIMED_COMMITS))
        assert DRAIN in connector.await_failure(), change
        assert scenario.ids() == list(range(20))
        stop(connector)

    def drain():
        run(scenario, connector, hop.config(tables | {DRAIN: "true"}))
        connector.await_waiting_for(DRAIN)
        scenario.wait_for("a drain", lambda: hop.topic not in {t for t, _ in hop.unconsumed()})

    scenario.produce(10)
    drain()
    assert scenario.ids() == list(range(40))

    # After a crash, the source's offsets must also be committed under the old config.
    run(scenario, connector, hop.config(tables))
    hop.await_each_once()
    drain()
    scenario.produce(2)
    run(scenario, connector, hop.config(tables | {TOPIC: None}))
    scenario.await_table(52)
    assert audited_ids(scenario) == list(range(52))
    scenario.await_each_once(direct)


@on_catalogs("sqlite")
def test_more_partitions_wait_until_the_topic_is_drained(scenario):
    hop, connector = leave_under_way(scenario)
    scenario.kafka.grow_topic(hop.topic, hop.partitions + 2)

    run(scenario, connector, hop.config())

    assert DRAIN in connector.await_failure()
    run(scenario, stop(connector), hop.config({DRAIN: "true"}))
    scenario.wait_for("a drain", lambda: hop.topic not in {t for t, _ in hop.unconsumed()})
    run(scenario, connector, hop.config())
    scenario.produce(20)
    hop.await_drained()
    assert audited_ids(scenario) == list(range(60))


@on_catalogs("sqlite")
def test_the_topic_cannot_be_renamed_after_a_crash_before_the_first_commit(scenario):
    hop = Hop(scenario)
    scenario.create_topic(2)
    scenario.produce(20)
    doomed = scenario.start(hop.config(NO_TIMED_COMMITS)).worker
    hop.await_records(20)
    doomed.kill()

    connector = scenario.start(hop.config({TOPIC: f"{hop.topic}-renamed"}), data_dir="new")

    assert f"forwarded records to topic {hop.topic};" in connector.await_failure()
    run(scenario, connector, hop.config())
    scenario.await_table(20)
    assert audited_ids(scenario) == list(range(20))


def test_offsets_are_the_sources_and_can_be_moved_both_ways(scenario):
    hop, connector = ingest(scenario)
    entries = connector.worker.call("GET", f"{connector.path}/offsets")["offsets"]
    assert {entry["partition"]["kafka_topic"] for entry in entries} == {scenario.topic}
    assert positions(stop(connector)) == {0: 10, 1: 10}
    scenario.produce(10)

    alter(scenario, connector, {0: 0}, "keep", expect=400, topic=hop.topic)
    assert "existing_rows" in alter(scenario, connector, {1: 8}, expect=400)
    assert "reset all" in alter(scenario, connector, {0: 0, 1: 0}, "replace", expect=400)
    alter(scenario, connector, {0: 15, 1: 8}, "keep")

    assert positions(connector) == {0: 15, 1: 8}
    connector.resume()
    hop.await_drained()
    assert audited_ids(scenario) == sorted([*range(20), *range(17, 30, 2)])
    assert positions(connector) == {0: 15, 1: 15}


@on_catalogs("sqlite")
def test_offsets_cannot_be_altered_after_a_crash_until_the_connector_has_run(scenario):
    hop, connector = leave_under_way(scenario)
    before = scenario.table().metadata_location

    assert "resume the connector" in alter(scenario, connector, {0: 20}, expect=400)

    assert scenario.table().metadata_location == before
    connector.resume()
    hop.await_each_once()
    stop(connector)
    skipped = scenario.produce(4)[::2]
    alter(scenario, connector, {0: 22})
    connector.resume()
    hop.await_each_once(ids=scenario.expected_ids - set(skipped))


def test_a_skip_leaves_the_records_that_are_under_way(scenario):
    hop, connector = ingest(scenario)
    # The stop forwards what has been read, and need not wait for it to come back.
    with scenario.streaming():
        scenario.await_commit()
        stop(connector)
    scenario.produce(4)
    read, ends = positions(connector), scenario.kafka.end_offsets(scenario.topic)

    alter(scenario, connector, ends)

    connector.resume()
    new = scenario.produce(4)
    hop.await_drained()
    kept = [2 * offset + partition for partition in (0, 1) for offset in range(read[partition])]
    assert audited_ids(scenario) == sorted(kept + new)


@on_catalogs("sqlite")
@pytest.mark.parametrize("existing_rows", ["keep", "replace"])
def test_a_reset_drops_what_is_under_way_and_reads_the_source_again(scenario, existing_rows):
    hop, connector = leave_under_way(scenario)

    reset(connector, existing_rows)

    kept = list(range(20)) if existing_rows == "keep" else []
    assert (positions(connector), scenario.ids()) == ({}, kept)
    connector.resume()
    scenario.produce(2)
    hop.await_drained()
    assert audited_ids(scenario) == sorted([*kept, *range(42)])
    assert replaced_ids(scenario.table()) == ([] if kept else [list(range(20))])
    hop.await_purged()


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_a_rollback_stops_the_connector_until_the_table_is_replaced(scenario, running):
    hop, connector = ingest(scenario)
    good = history(scenario.table())[-1]
    hop.prove_recovery()
    if not running:
        stop(connector)

    scenario.table().manage_snapshots().rollback_to_snapshot(good.snapshot_id).commit()

    scenario.produce(4)
    connector.worker.call("PUT", f"{connector.path}/resume", expect=202)
    trace = connector.await_failure()
    assert scenario.table_name in trace
    assert "replace" in trace
    assert scenario.ids() == list(range(20))
    reset(stop(connector), "replace")
    connector.resume()
    hop.await_drained()
    assert audited_ids(scenario) == sorted(scenario.expected_ids)


def test_another_connector_cannot_adopt_the_table(scenario):
    _, old = ingest(scenario)
    old.delete()
    before = scenario.table().metadata_location

    new = old.worker.create(f"{scenario.name}-new", scenario.config({EXISTING_ROWS: "adopt"}))

    assert "repartition" in new.await_failure()
    assert scenario.table().metadata_location == before


def test_wrong_settings_are_refused_by_name(scenario):
    hop, worker = Hop(scenario), scenario.start_worker()
    files = {
        **{key: None for key in scenario.config(hop.config()) if key.startswith("iceberg.")},
        "connector.class": "file",
        "file.path": str(scenario.folder / "files"),
    }
    mistakes = [
        ({TOPIC: scenario.topic}, TOPIC),
        ({TOPIC: "no spaces allowed"}, TOPIC),
        ({"repartition.partitions": "0"}, "repartition.partitions"),
        ({"repartition.partitions": "many"}, "repartition.partitions"),
        ({"repartition.replication.factor": "0"}, "repartition.replication.factor"),
        ({"repartition.transaction.timeout.ms": "-1"}, "repartition.transaction.timeout.ms"),
        ({DRAIN: "perhaps"}, DRAIN),
        ({"consumer.override.isolation.level": "read_uncommitted"}, "read_"),
        (
            {"iceberg.tables.cdc-format": "debezium", "iceberg.tables.on-truncate": "apply"},
            "truncate",
        ),
        (scenario.tolerant(), "errors.deadletterqueue.topic.name"),
        (files, TOPIC),
    ]
    assert config_errors(worker, scenario.config(hop.config({"name": scenario.name}))) == {}

    answers = {}
    for number, (mistake, word) in enumerate(mistakes):
        body = {"name": f"{scenario.name}-{number}", "config": scenario.config(hop.config(mistake))}
        response = worker.request("POST", "/connectors", body)
        if response.status_code != 400 or word not in response.text:
            answers[str(mistake)] = response.text

    assert answers == {}
    assert worker.call("GET", "/connectors") == []
    assert scenario.kafka.partitions(hop.topic) == []


@pytest.mark.parametrize(
    ("settings", "word"),
    [
        ({"retention.ms": "86400000"}, "retention.ms"),
        ({"retention.ms": "-1", "retention.bytes": "1000000"}, "retention.bytes"),
        ({"retention.ms": "-1", "cleanup.policy": "compact"}, "cleanup.policy"),
    ],
    ids=["by-age", "by-size", "compacted"],
)
def test_a_topic_that_could_lose_records_is_not_used(scenario, settings, word):
    hop = Hop(scenario)
    scenario.kafka.create_topic(hop.topic, 2, settings)
    scenario.create_topic()
    scenario.produce(10)

    connector = scenario.start(hop.config())

    trace = connector.await_failure()
    assert hop.topic in trace
    assert word in trace
    assert scenario.kafka.end_offsets(hop.topic) == {0: 0, 1: 0}

    # A topic that an operator has made well is used with the partitions that it has.
    hop.topic += "-kept"
    scenario.kafka.create_topic(hop.topic, 3, {"retention.ms": "-1"})
    connector.reconfigure(scenario.config(hop.config()))
    hop.await_each_once()
    assert len(scenario.kafka.partitions(hop.topic)) == 3


@pytest.mark.parametrize("header", ["missing", "garbled", "of-another-group"])
def test_a_foreign_record_stops_the_connector_and_is_neither_stored_nor_purged(scenario, header):
    hop = Hop(scenario)
    scenario.create_topic()
    scenario.produce(10)
    connector = scenario.start(hop.config(scenario.tolerant(topic=True)))
    hop.await_each_once()
    hop.await_purged()
    origins = {
        "missing": [],
        "garbled": [(ORIGIN, b"\xff 1")],
        "of-another-group": [
            (ORIGIN, f"1 0 99 {scenario.topic} others\n{scenario.table_name}@main")
        ],
    }
    foreign = scenario.payload(EVENT, event(99))

    scenario.producer.send_raw(hop.topic, [foreign], headers=origins[header])

    assert hop.topic in connector.await_failure()
    assert scenario.ids() == list(range(10))
    assert [record.value() for record in hop.records()] == [foreign]
