"""`frazil verify` on tables without keys, and the command itself."""

import os
import pty
import subprocess

import pyarrow as pa
import pytest
import requests
from confluent_kafka import Producer
from offsets import alter, await_floor_at_end, ingest, read_on, stop, two_tables
from repartition import Hop
from verification import LETTERS, faults, of_table, report, said, verify

from changes import BY_ID
from scenario import NO_TIMED_COMMITS, on_both_catalogs, on_catalogs
from schemas import EVENT, array, event, map_of, optional, record
from stack.proxy import ANY_REQUEST, matching
from stack.tables import live_files, local_path
from stack.waiting import PATIENCE_SECONDS


def append(scenario, *rows, name=None):
    table = scenario.catalog.load(name or scenario.table_name)
    table.append(pa.Table.from_pylist(list(rows), table.schema().as_arrow()))


def filled(scenario, count=20, config=None, partitions=2):
    scenario.create_topic(partitions)
    scenario.produce(count)
    connector = scenario.start(config)
    await_floor_at_end(scenario)
    return connector


@on_both_catalogs
def test_a_table_equals_its_topic_through_evolution_transforms_and_compaction(scenario):
    masked = {
        "transforms": "mask",
        "transforms.mask.type": "org.apache.kafka.connect.transforms.MaskField$Value",
        "transforms.mask.fields": "note",
        "iceberg.maintenance.quiet-ms": "0",
    }
    connector = filled(scenario, config=masked)
    scenario.produce(10, tagged=True)
    scenario.producer.send_raw(scenario.topic, [None])
    await_floor_at_end(scenario)
    connector.worker.call("POST", f"{connector.path}/upkeep")
    before = scenario.table().metadata_location

    finding = of_table(scenario, connector, "equal")

    assert (finding["counts"]["records"], finding["counts"]["rows"]) == (30, 30)
    assert scenario.table().metadata_location == before


def test_missing_doubled_and_changed_rows_are_told_apart_and_placed(scenario):
    connector = ingest(scenario, 20)
    scenario.table().delete("id in (3, 4, 7)")
    append(scenario, event(5), event(7) | {"note": "forged"})

    finding = of_table(scenario, connector, "different")

    assert faults(finding) == {"missing": 2, "doubled": 1, "changed": 1}
    place = f"topic {scenario.topic} partition 0 offset"
    for words in ("3 has no row", "4 has no row", "5 has 2 rows", "7 differs in note from row"):
        assert f"{place} {words}" in said(finding, "examples")


def test_a_change_deep_in_a_nested_value_is_found(scenario):
    inner = record("Inner", tags=array(optional("string")), sizes=map_of("double"))
    schema = record("Outer", id="long", inner=optional(inner))
    values = [{"tags": ["a", None], "sizes": {"x": 1.5}}, {"tags": [], "sizes": {}}, None]
    rows = [{"id": number, "inner": value} for number, value in enumerate(values)]
    scenario.create_topic()
    scenario.producer.send(scenario.topic, schema, rows)
    connector = scenario.start()
    await_floor_at_end(scenario)
    verify(scenario, connector, "equal")

    scenario.table().delete("id = 0")
    append(scenario, {"id": 0, "inner": {"tags": ["a", ""], "sizes": {"x": 1.5}}})

    finding = of_table(scenario, connector, "different")
    assert faults(finding) == {"changed": 1}
    assert "differs in inner" in said(finding, "examples")


def test_equal_records_must_have_a_row_each(scenario):
    scenario.create_topic()
    scenario.producer.send(scenario.topic, EVENT, [event(1)] * 3)
    connector = scenario.start()
    await_floor_at_end(scenario)
    verify(scenario, connector, "equal")

    scenario.table().delete("id = 1")
    append(scenario, event(1))

    assert faults(of_table(scenario, connector, "different")) == {"missing": 2}


def test_a_row_of_another_writer_is_not_passed(scenario):
    connector = filled(scenario)
    append(scenario, event(1000))

    finding = of_table(scenario, connector, "unknown")

    assert faults(finding) == {"unexplained": 1}
    assert "others may have written it" in said(finding, "unchecked")


def test_retention_limits_the_check_but_hides_no_fault_in_the_rest(scenario):
    connector = filled(scenario, partitions=1)
    scenario.kafka.delete_records(scenario.topic, 0, 8)

    finding = of_table(scenario, connector, "unknown")
    assert "retention has deleted: 8" in said(finding, "unchecked")
    assert (finding["counts"]["records"], faults(finding)) == (12, {"unexplained": 8})

    append(scenario, event(15))
    assert faults(of_table(scenario, connector, "different"))["doubled"] == 1


@pytest.mark.parametrize(("policy", "verdict"), [("delete", "equal"), ("compact", "unknown")])
def test_gaps_of_transactions_are_in_doubt_only_on_a_compacted_topic(scenario, policy, verdict):
    scenario.create_topic(config={"cleanup.policy": policy})
    producer = scenario.new_producer({"transactional.id": scenario.name})
    for number, end in enumerate([producer.abort_transaction, producer.commit_transaction]):
        producer.begin_transaction()
        producer.send_raw(scenario.topic, [scenario.payload(EVENT, event(number))], key=b"k")
        end()
    connector = scenario.start()
    scenario.await_each_once(ids=[1])

    finding = of_table(scenario, connector, verdict)

    assert (finding["counts"]["records"], faults(finding)) == (1, {})


def test_each_routed_table_is_held_to_its_own_records(scenario):
    scenario.create_topic(2)
    scenario.produce_orders("a", "b", "a")
    connector = scenario.start(scenario.by_kind())
    await_floor_at_end(scenario)
    a, b = (f"{scenario.namespace}.{kind}" for kind in "ab")
    findings = verify(scenario, connector, "equal")
    assert {name: own["counts"]["records"] for name, own in findings.items()} == {a: 4, b: 2}

    scenario.catalog.load(b).delete(f"id = {scenario.ids_by_kind['b'][0]}")

    findings = verify(scenario, connector, "different")
    assert (findings[a]["verdict"], faults(findings[b])) == ("equal", {"missing": 1})


def test_every_rejected_record_must_have_its_letters(scenario):
    connector = filled(scenario, config=scenario.tolerant(topic=True))
    scenario.producer.send_raw(scenario.topic, [b"bad", b"bad", b"worse"])
    read_on(scenario)
    letters = verify(scenario, connector, "equal")[LETTERS]
    assert letters["counts"]["rejected"] == 3

    scenario.kafka.delete_records(scenario.dead_letter_topic, 0, 1)
    letters = verify(scenario, connector, "unknown")[LETTERS]
    assert "the dead-letter topic lacks: 1; retention" in said(letters, "unchecked")

    scenario.catalog.load(scenario.dead_letter_table).delete("offset = 12")
    letters = verify(scenario, connector, "different")[LETTERS]
    assert "the dead-letter table lacks: 1" in said(letters, "differences")
    assert "partition 0 offset 12 is rejected" in said(letters, "examples")


@on_catalogs("rest")
def test_a_letter_that_a_delete_file_hides_is_missing(scenario, spark):
    connector = filled(scenario, config=scenario.tolerant())
    scenario.producer.send_raw(scenario.topic, [b"bad", b"worse"])
    read_on(scenario)
    name = scenario.dead_letter_table
    spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('write.update.mode'='merge-on-read')")

    spark.sql(f"UPDATE {name} SET reason = 'seen' WHERE offset = 10")
    verify(scenario, connector, "equal")

    spark.sql(f"UPDATE {name} SET connector = 'other' WHERE offset = 10")
    assert verify(scenario, connector, "different")[LETTERS]["counts"]["missing"] == 1


@pytest.mark.parametrize("proof", ["table", "headers"])
def test_another_connectors_letter_does_not_pass_a_lost_row(scenario, proof):
    config = scenario.tolerant(table=proof == "table", topic=True)
    headers = {"errors.deadletterqueue.context.headers.enable": str(proof == "headers")}
    connector = filled(scenario, 1, {**config, **headers}, partitions=1)
    (taken,) = scenario.kafka.read(scenario.topic)
    scenario.producer.send_raw(scenario.topic, [b"bad"])
    read_on(scenario)
    producer = Producer({"bootstrap.servers": scenario.kafka.bootstrap_servers})
    theirs = {"__connect.errors.connector.name": "other"}
    producer.produce(scenario.dead_letter_topic, taken.value(), taken.key(), headers=theirs)
    assert producer.flush(PATIENCE_SECONDS) == 0

    scenario.table().delete("id = 0")

    assert faults(of_table(scenario, connector, "different")) == {"missing": 1}


def test_records_that_were_dropped_are_not_passed(scenario):
    connector = filled(scenario, config=scenario.tolerant(table=False))
    scenario.producer.send_raw(scenario.topic, [b"bad"])
    read_on(scenario)

    assert "passed: 1; no dead-letter" in said(
        verify(scenario, connector, "unknown")[LETTERS], "unchecked"
    )


def test_records_from_before_the_tables_start_are_not_passed(scenario):
    scenario.create_topic()
    scenario.produce(5)
    wrong = {"value.converter": "org.apache.kafka.connect.json.JsonConverter"}
    connector = scenario.start(wrong | scenario.tolerant(table=False))
    await_floor_at_end(scenario)
    connector.reconfigure(scenario.config())
    read_on(scenario)

    findings = verify(scenario, connector, "unknown")

    assert "before the start of their tables: 5" in said(findings["earlier records"], "unchecked")
    assert findings[scenario.table_name]["verdict"] == "equal"


@pytest.mark.parametrize("keys", [{}, BY_ID], ids=["appends", "upserts"])
def test_records_from_before_their_own_tables_start_are_not_passed(scenario, keys):
    scenario.create_topic()
    scenario.produce_orders("a", "b", "a")
    a, b = (f"{scenario.namespace}.{kind}" for kind in "ab")
    config = keys | scenario.tolerant(table=False) | {"iceberg.tables.route-field": "kind"}
    only_a = {"iceberg.tables": a, f"iceberg.table.{a}.route-regex": "a"}
    connector = scenario.start(config | only_a)
    await_floor_at_end(scenario)
    both = only_a | {"iceberg.tables": f"{a},{b}", f"iceberg.table.{b}.route-regex": "b"}
    connector.reconfigure(scenario.config(config | both))
    scenario.produce_orders("b")
    await_floor_at_end(scenario)

    findings = verify(scenario, connector, "unknown")

    assert "before the start of their tables: 1" in said(findings["earlier records"], "unchecked")
    assert [findings[name]["counts"]["rows"] for name in (a, b)] == [2, 1]


def test_a_lost_row_is_not_likened_to_one_whose_record_retention_has_deleted(scenario):
    connector = filled(scenario, partitions=1)
    scenario.producer.send(scenario.topic, EVENT, [event(0) | {"id": 99}])
    await_floor_at_end(scenario)
    scenario.kafka.delete_records(scenario.topic, 0, 8)
    scenario.table().delete("id = 99")

    assert faults(of_table(scenario, connector, "different")) == {"missing": 1, "unexplained": 8}


def test_two_mismatches_that_can_be_explained_do_not_add_up_to_a_changed_row(scenario):
    connector = filled(scenario, config=scenario.tolerant(table=False))
    scenario.table().delete("id = 3")
    append(scenario, event(3) | {"id": 99})

    assert faults(of_table(scenario, connector, "unknown")) == {"missing": 1, "unexplained": 1}


@pytest.mark.parametrize("place", ["table", "topic", None])
def test_a_record_that_would_fit_today_is_accounted_for_by_its_letter(scenario, place):
    config = scenario.tolerant(table=place == "table", topic=place == "topic")
    connector = filled(scenario, config=config)
    scenario.producer.send(
        scenario.topic, record("Event", id="long", note="long"), [event(99) | {"note": 1}]
    )
    read_on(scenario)
    siblings = {"iceberg.tables.on-incompatible-change": "new-column"}
    connector.reconfigure(scenario.config({**config, **siblings}))
    scenario.producer.send(
        scenario.topic, record("Event", id="long", note="long"), [event(98) | {"note": 2}]
    )
    read_on(scenario)

    findings = verify(scenario, connector, "equal" if place else "unknown")

    counts = findings[scenario.table_name]["counts"]
    assert counts["records"] - counts["rows"] == 1
    if place:
        assert findings[LETTERS]["counts"]["rejected"] == 0
    else:
        assert "no letter tells" in said(findings[scenario.table_name], "unchecked")


@pytest.mark.parametrize(("to", "undecided"), [(6, 4), (13, 2)], ids=["back", "forward"])
def test_what_an_operator_has_ordered_is_no_fault(scenario, to, undecided):
    connector = ingest(scenario, 10)
    scenario.producer.send_raw(scenario.topic, [b"bad"] if to > 10 else [])
    scenario.produce(2)
    alter(scenario, connector, {0: to}, "keep")
    read_on(scenario, connector)

    assert faults(of_table(scenario, connector, "unknown")) == {"undecided": undecided}


def test_it_is_right_beside_a_connector_that_commits_and_compacts(scenario):
    upkeep = {"iceberg.maintenance.interval-ms": "200", "iceberg.maintenance.quiet-ms": "0"}
    connector = filled(scenario, config=upkeep)
    counts = []
    with scenario.streaming():
        for _ in range(3):
            scenario.await_commit()
            counts.append(of_table(scenario, connector, "equal")["counts"]["rows"])

    assert counts[0] < counts[-1]
    await_floor_at_end(scenario)
    assert scenario.ids() == sorted(scenario.expected_ids)


def test_a_table_behind_a_repartition_topic_is_judged_once_that_is_drained(scenario):
    hop = Hop(scenario)
    scenario.create_topic(2)
    scenario.produce(20)
    connector = scenario.start(hop.config(NO_TIMED_COMMITS))
    hop.await_drained(connector)
    verify(scenario, connector, "equal")
    scenario.table().delete("id = 3")
    assert faults(of_table(scenario, connector, "different")) == {"missing": 1}

    connector.pause()
    scenario.produce(1)
    assert "under way" in said(of_table(scenario, connector, "unknown"), "unchecked")


def test_records_that_wait_in_the_repartition_topic_are_not_missing(scenario):
    hop = Hop(scenario)
    scenario.create_topic()
    scenario.produce(5)
    connector = scenario.start(hop.config(NO_TIMED_COMMITS))
    hop.await_drained(connector)
    scenario.table().delete("id = 3")
    stop(connector)

    scenario.producer.send_raw(hop.topic, [b"unread"])

    assert "under way" in said(of_table(scenario, connector, "unknown"), "unchecked")


def test_a_letter_for_one_table_does_not_pass_a_row_that_another_has_lost(scenario):
    (strict, lenient), config = two_tables(scenario)
    keyed = {
        f"iceberg.table.{strict}.upsert-mode-enabled": "true",
        f"iceberg.table.{strict}.id-columns": "kind",
    }
    scenario.create_topic()
    _, keyless = scenario.produce_orders("a", None)
    connector = scenario.start({**config, **keyed, **scenario.tolerant()})
    await_floor_at_end(scenario)
    assert verify(scenario, connector, "equal")[LETTERS]["counts"]["rejected"] == 1

    scenario.catalog.load(lenient).delete(f"id = {keyless}")

    assert faults(verify(scenario, connector, "unknown")[lenient]) == {"undecided": 1}


def test_a_table_that_was_added_later_is_not_owed_the_earlier_records(scenario):
    connector = filled(scenario)
    (_, added), config = two_tables(scenario)
    connector.reconfigure(scenario.config(config))
    findings = verify(scenario, connector, "unknown")
    assert findings[scenario.table_name]["verdict"] == "equal"
    assert f"{added}: does not exist" in said(findings["other tables"], "examples")

    read_on(scenario)

    assert verify(scenario, connector, "equal")[added]["counts"]["rows"] == 2


def test_a_record_keeps_its_letter_through_an_outage_of_the_catalog(scenario):
    catalog = scenario.proxy_catalog()
    config = {**scenario.by_kind(), **scenario.tolerant(table=False, topic=True)}
    scenario.create_topic()
    scenario.produce_orders("a")
    connector = scenario.start(config)
    await_floor_at_end(scenario)
    connector.reconfigure(scenario.config(config | {"iceberg.tables.auto-create-enabled": "false"}))
    scenario.produce_orders("absent", "a")
    await_floor_at_end(scenario)
    stop(connector)
    outage = catalog.refuse(matching("GET", "/tables/absent"), 503, times=2)

    letters = verify(scenario, connector, "equal")[LETTERS]

    assert (outage.hits, letters["counts"]["rejected"]) == (2, 1)


def test_hashes_beyond_the_memory_go_to_the_disk_within_its_cap(scenario):
    scenario.create_topic()
    scenario.produce(30_000)
    connector = scenario.start(None, "--memory", "64MiB")
    await_floor_at_end(scenario)
    assert of_table(scenario, connector, "equal")["counts"]["rows"] == 30_000

    assert connector.worker.terminate() == 0
    cramped = scenario.start_worker("--memory", "64MiB", "--disk", "1MiB").connector(scenario.name)
    assert "raise --disk" in report(scenario, cramped)["error"]


def test_whatever_keeps_it_from_looking_ends_with_2_and_a_reason(scenario):
    scenario.create_topic()
    connector = scenario.start()
    assert "no table yet" in report(scenario, connector)["error"]
    assert "not found" in report(scenario, connector.worker.connector("a/b?c"))["error"]

    scenario.produce(3)
    local_path(live_files(scenario.await_each_once())[0].file_path).write_bytes(b"PAR1")
    assert "cannot read" in report(scenario, connector)["error"]

    connector.worker.kill()
    assert "is not answering" in report(scenario, connector)["error"]


def test_a_table_that_cannot_take_rows_is_not_left_out(scenario):
    (_, broken), config = two_tables(scenario)
    connector = stop(filled(scenario, config=config))
    with scenario.catalog.load(broken).transaction() as change:
        change.set_properties({"write.parquet.compression-codec": "lzo"})

    answer = report(scenario, connector)

    assert answer["verdict"] == "unknown"
    assert broken in answer["error"]


def test_a_terminal_sees_progress_and_words_and_a_client_that_leaves_ends_the_work(scenario):
    registry = scenario.proxy(scenario.registry.url)
    connector = filled(scenario, config={"value.converter.schema.registry.url": registry.url})
    command = [os.environ["FRAZIL_BIN"], "verify", scenario.name, "--url", connector.worker.url]
    outage = registry.drop(ANY_REQUEST)
    screen, terminal = pty.openpty()
    with subprocess.Popen(command, stderr=terminal) as first:
        os.close(terminal)
        shown = b""
        while b"] reading records: 0 of 20" not in shown:
            shown += os.read(screen, 1000)
        assert "verifying a connector already" in report(scenario, connector)["error"]
        first.kill()
    os.close(screen)

    def is_free():
        with requests.post(f"{connector.worker.url}{connector.path}/verify", stream=True) as reply:
            return reply.ok

    scenario.wait_for("the work to end", is_free, timeout=20)
    outage.lift()
    scenario.wait_for("a verdict", lambda: report(scenario, connector)["verdict"] == "equal")
    words = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (words.stdout.splitlines(), words.stderr) == (
        [f"{scenario.table_name}: equal, 20 records, 20 rows", f"connector {scenario.name}: equal"],
        "",
    )
