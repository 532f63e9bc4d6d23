"""A rejected record is kept whole, with its position and the reason. An outage rejects nothing."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from pyiceberg.schema import Schema
from pyiceberg.types import IntegerType, NestedField

from scenario import NO_TIMED_COMMITS, on_both_catalogs
from schemas import EVENT_COLUMNS, record
from stack.producer import framed
from stack.proxy import ANY_REQUEST
from stack.tables import read_rows_in_java, stored_offsets
from stack.waiting import prolong_outage

CONTEXT = "__connect.errors."
CONTEXT_HEADERS = {"errors.deadletterqueue.context.headers.enable": "true"}
STORM = "most records are being rejected"


def send_garbage(scenario, count=1, partition=0):
    scenario.producer.send_raw(scenario.topic, [b"not avro"] * count, partition)


def misfit(scenario):
    """An event whose `note` no text column can hold."""
    schema = record("Event", id="long", note=record("Note", text="string"))
    return scenario.payload(schema, {"id": -1, "note": {"text": "nested"}})


def positions(letters):
    return [(letter["partition"], letter["offset"]) for letter in letters]


def in_storm(connector):
    return any(STORM in warning for warning in connector.warnings())


@on_both_catalogs
def test_bad_records_of_each_stage_get_one_letter_through_a_restart(scenario):
    scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)
    scenario.create_topic()
    scenario.produce(30)
    bad = [misfit(scenario), b'{"id": 5}', framed(4040, b"\x00")]
    scenario.producer.send_raw(scenario.topic, bad[:2])
    scenario.produce(20)
    worker = scenario.start(scenario.tolerant(topic=True)).worker
    scenario.await_each_once()
    worker.kill()
    scenario.producer.send_raw(scenario.topic, bad[2:])
    scenario.produce(47)

    scenario.restart()

    scenario.await_each_once()
    letters = scenario.await_letters(3)
    assert [(letter["offset"], letter["value"], letter["stage"]) for letter in letters] == [
        (30, bad[0], "TASK_PUT"),
        (31, bad[1], "VALUE_CONVERTER"),
        (52, bad[2], "VALUE_CONVERTER"),
    ]
    assert "note" in letters[0]["reason"]
    assert letters[1]["reason"]
    assert "4040" in letters[2]["reason"]
    assert {each.value() for each in scenario.kafka.read(scenario.dead_letter_topic)} == set(bad)


@pytest.mark.parametrize("with_context", [True, False], ids=["context-headers", "plain"])
def test_a_letter_keeps_the_key_value_headers_and_timestamp(scenario, with_context):
    # Recent, since retention goes by a record's timestamp.
    sent_ms = (int(time.time()) - 3600) * 1000 + 123
    headers = [("trace", b"\x00\xff"), ("void", None), ("trace", b"again")]
    scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)
    scenario.create_topic(2)
    scenario.produce(4)
    value = misfit(scenario)
    scenario.producer.send_raw(
        scenario.topic, [value], 1, b"\xfekey", headers=headers, timestamp=sent_ms
    )
    scenario.produce(2)

    scenario.start(scenario.tolerant(topic=True) | (CONTEXT_HEADERS if with_context else {}))

    scenario.await_each_once()
    (row,) = scenario.await_letters(1)
    assert read_rows_in_java(scenario.catalog, scenario.dead_letter_table) == [row]
    assert abs(datetime.now(UTC) - row.pop("rejected_at")) < timedelta(minutes=5)
    assert "note" in row.pop("reason")
    assert row == {
        "connector": scenario.name,
        "topic": scenario.topic,
        "partition": 1,
        "offset": 2,
        "timestamp": datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=sent_ms),
        "key": b"\xfekey",
        "value": value,
        "headers": [{"key": key, "value": data} for key, data in headers],
        "stage": "TASK_PUT",
    }

    assert len(scenario.kafka.partitions(scenario.dead_letter_topic)) == 1
    letter = scenario.kafka.read(scenario.dead_letter_topic)[0]
    assert (letter.key(), letter.value(), letter.timestamp()[1]) == (b"\xfekey", value, sent_ms)
    assert letter.headers()[:3] == headers
    context = {key.removeprefix(CONTEXT): text.decode() for key, text in letter.headers()[3:]}
    if with_context:
        assert all(key.startswith(CONTEXT) for key, _ in letter.headers()[3:])
        assert "note" in context.pop("exception.message")
        for key in ("class.name", "exception.class.name", "exception.stacktrace"):
            assert context.pop(key)
        assert context == {
            "topic": scenario.topic,
            "partition": "1",
            "offset": "2",
            "connector.name": scenario.name,
            "task.id": "0",
            "stage": "TASK_PUT",
        }
    else:
        assert context == {}


@pytest.mark.parametrize(
    "failpoint",
    [
        "table.after-create",
        "snapshot.before-commit",
        "snapshot.after-commit",
        "floor.before-advance",
    ],
)
def test_the_table_holds_each_letter_once_through_a_kill(scenario, failpoint):
    def produce_round():
        for partition in scenario.partitions:
            send_garbage(scenario, partition=partition)
        scenario.produce(8)

    scenario.create_topic(2)
    produce_round()
    produce_round()
    scenario.start_until(failpoint, scenario.tolerant() | {"tasks.max": "2"}).kill()

    scenario.restart()
    produce_round()

    scenario.await_each_once()
    assert positions(scenario.await_letters(6)) == [(p, n) for p in (0, 1) for n in (0, 5, 10)]


@on_both_catalogs
def test_a_record_that_is_rejected_only_when_read_again_still_gets_its_letter(scenario):
    config = scenario.tolerant() | {"iceberg.tables.evolve-schema-enabled": "false"}
    scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)
    scenario.create_topic()
    scenario.produce(2)
    scenario.expected_ids.difference_update(scenario.produce(1, tagged=True))
    send_garbage(scenario)
    connector = scenario.start(config | NO_TIMED_COMMITS, stop_at="snapshot.after-commit")
    scenario.await_read()
    connector.commit_until_suspended()
    connector.worker.kill()
    # The dead-letter table has passed the tagged event, which the main table has yet to commit.
    assert positions(scenario.await_letters(1)) == [(0, 3)]
    assert scenario.ids() == []

    scenario.table().update_schema().add_column("tag", IntegerType()).commit()
    scenario.restart().reconfigure(scenario.config(config))

    scenario.prove_recovery()
    letters = scenario.await_letters(2)
    assert positions(letters) == [(0, 2), (0, 3)]
    assert "tag" in letters[0]["reason"]


def test_a_record_that_two_tables_reject_gets_one_letter_and_reaches_the_third(scenario):
    strict = [f"{scenario.namespace}.strict_{n}" for n in range(2)]
    for name in strict:
        columns = Schema(*EVENT_COLUMNS.fields, NestedField(3, "tag", IntegerType()))
        scenario.catalog.create_table(name, columns)
    scenario.create_topic()
    scenario.produce(1, tagged=True)
    plain = scenario.produce(2)

    tables = {"iceberg.tables": f"{strict[0]},{scenario.table_name},{strict[1]}"}
    scenario.start(tables | scenario.tolerant())

    scenario.await_each_once()
    for name in strict:
        scenario.await_each_once(name, ids=plain)
    assert positions(scenario.await_letters(1)) == [(0, 0)]


def test_a_listed_table_that_rejects_every_new_record_keeps_up_with_the_offsets(scenario):
    def offsets_of_strict():
        return stored_offsets(scenario.catalog.load(strict).current_snapshot(), scenario.name)

    strict = f"{scenario.namespace}.strict"
    columns = Schema(*EVENT_COLUMNS.fields, NestedField(3, "tag", IntegerType()))
    scenario.catalog.create_table(strict, columns)
    scenario.create_topic()
    plain = scenario.produce(2)
    scenario.start({"iceberg.tables": f"{scenario.table_name},{strict}"} | scenario.tolerant())
    scenario.await_each_once(strict)

    scenario.produce(3, tagged=True)

    scenario.await_each_once()
    scenario.wait_for("the offsets", lambda: offsets_of_strict() == {(scenario.topic, 0): 5})
    assert scenario.ids(strict) == plain
    assert positions(scenario.await_letters(3)) == [(0, 2), (0, 3), (0, 4)]


@pytest.mark.parametrize("service", ["registry", "catalog"])
def test_an_outage_as_a_new_schema_appears_makes_no_letter(scenario, service):
    proxies = {
        "registry": scenario.proxy(scenario.registry.url),
        "catalog": scenario.proxy_catalog(),
    }
    registry = {"value.converter.schema.registry.url": proxies["registry"].url}
    scenario.create_topic()
    scenario.produce(10)
    connector = scenario.start(registry | scenario.tolerant(topic=True))
    scenario.await_each_once()

    outage = proxies[service].refuse(ANY_REQUEST, 503)
    scenario.produce(10, tagged=True)
    outage.await_hits(4)
    connector.await_waiting_for(service)
    prolong_outage(60)
    outage.lift()

    scenario.await_each_once()
    assert scenario.catalog.load(scenario.dead_letter_table).snapshots() == []
    assert scenario.kafka.read(scenario.dead_letter_topic) == []
    assert "skipped" not in connector.status()["connector"]


def test_a_destination_alone_does_not_make_errors_tolerated(scenario):
    scenario.create_topic()
    scenario.produce(3)
    send_garbage(scenario)
    scenario.produce(3)

    trace = scenario.start(scenario.tolerant() | {"errors.tolerance": "none"}).await_failure()

    assert "offset 3" in trace
    assert scenario.ids() == [0, 1, 2]


def test_tolerance_without_a_destination_warns_counts_and_logs(scenario):
    scenario.create_topic()
    scenario.produce(3)
    send_garbage(scenario, 2)
    scenario.producer.send_raw(scenario.topic, [None], key=b"gone")
    scenario.produce(3)

    connector = scenario.start({"errors.tolerance": "all", "errors.log.enable": "true"})

    scenario.await_each_once()
    connector.await_skipped(tombstones=1, rejected=2)
    (warning,) = connector.warnings()
    assert warning.startswith("errors.tolerance is all, but no dead-letter")
    for offset in (3, 4):
        connector.worker.await_log(rf"offset[ =]{offset}\b")


def test_a_tombstone_gets_no_letter(scenario):
    scenario.create_topic()
    scenario.producer.send_raw(scenario.topic, [None], key=b"gone")
    send_garbage(scenario)
    scenario.produce(3)

    connector = scenario.start(scenario.tolerant())

    scenario.await_each_once()
    assert positions(scenario.await_letters(1)) == [(0, 1)]
    assert connector.warnings() == []


def test_a_storm_of_rejections_is_a_warning_for_as_long_as_it_lasts(scenario):
    scenario.create_topic()
    connector = scenario.start(scenario.tolerant() | {"errors.storm.window.ms": "1000"})

    def storm_shows():
        send_garbage(scenario, 12)
        return in_storm(connector)

    scenario.wait_for("the warning", storm_shows)

    with scenario.streaming():
        scenario.wait_for("the warning to end", lambda: not in_storm(connector))
    scenario.prove_recovery()
    connector.await_healthy()


def test_a_storm_pauses_the_connector_on_request_until_it_is_resumed(scenario):
    pausing = {"errors.storm.pause": "true", "errors.storm.window.ms": "5000"}
    scenario.create_topic()
    send_garbage(scenario, 10)

    connector = scenario.start(scenario.tolerant() | pausing)

    connector.await_state("PAUSED")
    assert in_storm(connector)
    scenario.produce(20)
    assert connector.worker.terminate() == 0
    connector = scenario.restart()
    connector.await_state("PAUSED")
    assert scenario.ids() == []

    connector.resume()
    scenario.await_each_once()
    assert positions(scenario.await_letters(10)) == [(0, offset) for offset in range(10)]
    assert connector.warnings() == []
