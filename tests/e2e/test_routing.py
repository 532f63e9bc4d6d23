"""Each record reaches the tables that the config names for it, or is rejected."""

import pytest
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField, StringType

from scenario import NO_TIMED_COMMITS, on_both_catalogs
from schemas import EVENT, event, optional, record
from stack.tables import local_path, spec_of

DYNAMIC = {
    "iceberg.tables": None,
    "iceberg.tables.dynamic-enabled": "true",
    "iceberg.tables.route-field": "kind",
}


def by_pattern(pattern):
    return {"iceberg.tables": None, "iceberg.tables.name-pattern": pattern}


def rejected_offsets(scenario, count):
    return [letter["offset"] for letter in scenario.await_letters(count)]


def table_names(scenario):
    return {name[-1] for name in scenario.catalog.client.list_tables(scenario.namespace)}


def test_a_record_goes_to_each_listed_table_whose_regex_matches_its_whole_field(scenario):
    low, even, bare = (f"{scenario.namespace}.{name}" for name in ("low", "even", "bare"))
    schema = record("R", id="long", meta=optional(record("Meta", code=optional("int"))))
    metas = [{"code": 1}, {"code": 2}, {"code": 8}, {"code": 12}, {"code": None}, None]
    scenario.create_topic()
    scenario.producer.send(
        scenario.topic, schema, [{"id": n, "meta": m} for n, m in enumerate(metas)]
    )
    scenario.produce(1)
    routes = {
        "iceberg.tables": f"{low},{even},{bare}",
        "iceberg.tables.route-field": "meta.code",
        f"iceberg.table.{low}.route-regex": "1|2|3",
        f"iceberg.table.{even}.route-regex": "[2468]",
    }

    scenario.start(routes | scenario.tolerant())

    scenario.await_each_once(low, ids=[0, 1])
    scenario.await_each_once(even, ids=[1, 2])
    assert rejected_offsets(scenario, 4) == [3, 4, 5, 6]
    assert scenario.ids(bare) == []


@on_both_catalogs
def test_a_dynamic_field_names_the_table_in_lower_case_and_its_namespace_is_created(scenario):
    sale, refund = f"{scenario.namespace}.sale", f"{scenario.namespace}_back.refund"
    scenario.create_topic(2)
    sales = scenario.produce_orders(sale, sale.upper())
    scenario.start(DYNAMIC | {"tasks.max": "2"})
    scenario.await_each_once(sale, ids=sales)

    refunds = scenario.produce_orders(refund)

    scenario.await_each_once(refund, ids=refunds)
    assert [row["kind"] for row in scenario.await_rows(4, sale)] == [sale] * 2 + [sale.upper()] * 2


def test_records_for_a_missing_table_or_for_none_are_rejected(scenario):
    sale, refund = f"{scenario.namespace}.sale", f"{scenario.namespace}.refund"
    columns = Schema(NestedField(1, "id", LongType()), NestedField(2, "kind", StringType()))
    scenario.catalog.create_table(sale, columns)
    scenario.create_topic()
    scenario.produce_orders(sale, refund, None)
    no_creation = {"iceberg.tables.auto-create-enabled": "false"}

    connector = scenario.start(DYNAMIC | no_creation | scenario.tolerant())

    scenario.await_each_once(sale, ids=[0])
    missing, unnamed = scenario.await_letters(2)
    assert (missing["offset"], unnamed["offset"]) == (1, 2)
    assert refund in missing["reason"]
    assert "kind" in unnamed["reason"]
    assert table_names(scenario) == {"sale", "dead_letters"}
    connector.await_skipped(rejected=2)


def test_an_unroutable_record_stops_a_connector_that_tolerates_no_errors(scenario):
    scenario.create_topic()
    scenario.produce_orders("sale", None, "sale")

    trace = scenario.start(scenario.by_kind()).await_failure()

    assert "offset 1" in trace
    assert scenario.ids(f"{scenario.namespace}.sale") == [0]


@pytest.mark.parametrize("mode", ["pattern", "dynamic"])
def test_a_name_from_data_cannot_leave_its_namespace_or_the_warehouse(scenario, mode):
    paths = ["../x", "..", "a/b", "a\\b", "%2e%2e%2fx", f"{scenario.folder}/outside"]
    names = [*paths, "", "a b", "a'b", "nul\x00", "x" * 256, "dead_letters"]
    if mode == "pattern":
        routing, good, bad = scenario.by_kind(), "Fine_name-1", [*names, "other.sale"]
    else:
        routing, good = DYNAMIC, f"{scenario.namespace}.fine_name-1"
        bad = [*(f"{scenario.namespace}.{name}" for name in names), "../x.sale", ".sale"]
    table_name = good.rpartition(".")[2]
    scenario.create_topic()
    scenario.produce_orders(*bad)
    accepted = scenario.produce_orders(good)

    scenario.start(routing | scenario.tolerant())

    table = scenario.await_each_once(f"{scenario.namespace}.{table_name}", ids=accepted)
    assert rejected_offsets(scenario, len(bad)) == list(range(len(bad)))
    assert scenario.catalog.client.list_namespaces() == [(scenario.namespace,)]
    assert table_names(scenario) == {table_name, "dead_letters"}
    letters = scenario.catalog.load(scenario.dead_letter_table)
    written = {path.parent.parent for path in scenario.folder.rglob("*.metadata.json")}
    assert written == {local_path(table.location()), local_path(letters.location())}


def test_records_for_a_table_beyond_the_cap_are_rejected_even_after_a_restart(scenario):
    scenario.create_topic()
    scenario.produce_orders("a", "b")
    capped = {"iceberg.tables.max-count": "2"}
    worker = scenario.start(scenario.by_kind() | capped | scenario.tolerant()).worker
    scenario.await_orders("a", "b")
    assert worker.terminate() == 0

    scenario.produce_orders("c", "a", "d", "b")
    scenario.restart()

    scenario.await_orders("a", "b")
    letters = scenario.await_letters(2)
    assert [letter["offset"] for letter in letters] == [2, 4]
    assert "iceberg.tables.max-count" in letters[0]["reason"]
    assert table_names(scenario) == {"a", "b", "dead_letters"}


def test_a_dropped_table_stops_the_connector_until_it_is_retired(scenario):
    config, dropped = scenario.by_kind() | scenario.tolerant(), f"{scenario.namespace}.old_sale"
    scenario.create_topic()
    scenario.produce_orders("sale", "old_sale")
    worker = scenario.start(config).worker
    scenario.await_orders("sale", "old_sale")
    assert worker.terminate() == 0
    scenario.catalog.client.drop_table(dropped)

    connector = scenario.restart()
    trace = connector.await_failure()
    assert dropped in trace
    assert "iceberg.tables.retired" in trace

    retired = {"iceberg.tables.retired": f"{scenario.namespace}.old_*"}
    connector.reconfigure(scenario.config(config | retired))
    connector.await_state("RUNNING")
    scenario.produce_orders("old_sale", "sale")

    scenario.await_orders("sale")
    assert rejected_offsets(scenario, 1) == [2]
    assert scenario.catalog.find(dropped) is None
    assert dropped not in connector.tables()


def test_the_connector_goes_on_when_its_only_table_is_retired(scenario):
    only = f"{scenario.namespace}.old_sale"
    scenario.create_topic()
    scenario.produce_orders("old_sale")
    connector = scenario.start(scenario.by_kind())
    scenario.await_orders("old_sale")
    scenario.wait_for("the group's offset", lambda: scenario.floor() == {0: 1})

    connector.reconfigure(scenario.config(scenario.by_kind() | {"iceberg.tables.retired": only}))
    scenario.produce_orders("sale")

    scenario.await_orders("sale", "old_sale")
    connector.await_healthy()
    assert only not in connector.tables()


def test_a_record_type_without_the_default_partition_column_is_rejected_alone(scenario):
    sale, ping = record("Sale", id="long", region="string"), record("Ping", id="long")
    sales = [{"id": number, "region": "eu"} for number in (0, 2)]
    scenario.create_topic()
    for schema, value in [(sale, sales[0]), (ping, {"id": 1}), (sale, sales[1])]:
        scenario.producer.send(scenario.topic, schema, [value])
    by_type = by_pattern(f"{scenario.namespace}.{{record}}")
    by_region = {"iceberg.tables.default-partition-by": "region"}

    connector = scenario.start(by_type | by_region | scenario.tolerant())

    assert scenario.await_rows(2, f"{scenario.namespace}.Sale") == sales
    (letter,) = scenario.await_letters(1)
    assert letter["offset"] == 1
    assert "region" in letter["reason"]
    assert table_names(scenario) == {"Sale", "dead_letters"}
    connector.await_healthy()


@on_both_catalogs
def test_options_by_pattern_reach_tables_that_were_not_known_in_advance(scenario):
    prefix = f"iceberg.table.{scenario.namespace}.eu_*"
    options = {
        f"{prefix}.partition-by": "bucket(id, 4)",
        f"{prefix}.id-columns": "id",
        f"{prefix}.commit-branch": "audit",
    }
    scenario.create_topic(2)
    scenario.produce_orders("eu_sale", "us_sale")
    worker = scenario.start(scenario.by_kind() | options).worker
    scenario.await_orders("us_sale")
    worker.kill()

    scenario.produce_orders("eu_sale", "us_sale")
    connector = scenario.restart()

    name = f"{scenario.namespace}.eu_sale"
    matched = scenario.await_each_once(name, "audit", scenario.ids_by_kind["eu_sale"])
    assert matched.current_snapshot() is None
    assert spec_of(matched) == [("bucket[4]", "id")]
    assert matched.schema().identifier_field_names() == {"id"}
    assert connector.tables()[name]["branch"] == "audit"
    scenario.await_orders("us_sale")
    other = scenario.catalog.load(f"{scenario.namespace}.us_sale")
    assert (spec_of(other), other.schema().identifier_field_names()) == ([], set())


def test_each_pattern_gives_a_table(scenario):
    namespace = scenario.namespace
    scenario.create_topic()
    for number, tenant in enumerate([b"Acme", b"zeta", b"Acme", b"a.b", None]):
        headers = [("tenant", tenant)] if tenant else []
        payload = scenario.payload(EVENT, event(number))
        scenario.producer.send_raw(scenario.topic, [payload], headers=headers)
    patterns = by_pattern(f"{namespace}.for_{{header:tenant}}, {namespace}.all_{{record}}")

    scenario.start(patterns | scenario.tolerant())

    scenario.await_each_once(f"{namespace}.for_Acme", ids=[0, 2])
    scenario.await_each_once(f"{namespace}.for_zeta", ids=[1])
    assert rejected_offsets(scenario, 2) == [3, 4]
    scenario.await_each_once(f"{namespace}.all_Event", ids=range(5))


@pytest.mark.parametrize("in_one_union", [False, True], ids=["own-schemas", "one-union"])
def test_each_record_type_of_a_topic_gets_a_table_with_its_own_columns(scenario, in_one_union):
    # With no dot in the pattern, a record's full name is the table's.
    sale = record(f"{scenario.namespace}.Sale", id="long", price="double")
    refund = record(f"{scenario.namespace}.Refund", id="long", reason="string")
    sales, refunds = [{"id": n, "price": n / 2} for n in (0, 2)], [{"id": 1, "reason": "late"}]
    scenario.create_topic()
    for schema, value in [(sale, sales[0]), (refund, refunds[0]), (sale, sales[1])]:
        payload = scenario.payload([sale, refund] if in_one_union else schema, value)
        scenario.producer.send_raw(scenario.topic, [payload])

    scenario.start(by_pattern("{record}"))

    assert scenario.await_rows(2, sale["name"]) == sales
    assert scenario.await_rows(1, refund["name"]) == refunds


def test_a_topic_that_newly_matches_the_regex_gets_its_table(scenario):
    def fill(suffix):
        topic = f"{scenario.name}.shop.{suffix}"
        scenario.kafka.create_topic(topic)
        scenario.partitions = range(1)
        ids = scenario.produce(5, topic=topic)
        scenario.await_each_once(f"{scenario.namespace}.{scenario.name}_shop_{suffix}", ids=ids)

    topics = {
        "topics": None,
        "topics.regex": rf"{scenario.name}\.shop\..*",
        "consumer.override.metadata.max.age.ms": "500",
    }
    scenario.start(topics | by_pattern(f"{scenario.namespace}.{{topic}}"))

    fill("orders")
    fill("clicks")


def test_batches_for_known_tables_make_no_call_to_the_catalog(scenario):
    def commit_everything():
        ends = {(scenario.topic, 0): scenario.kafka.end_offsets(scenario.topic)[0]}
        scenario.wait_for("all to be committed", lambda: connector.commit() == ends)

    kinds = ("a", "b", "c")
    proxy = scenario.proxy_catalog()
    scenario.create_topic()
    scenario.produce_orders(*kinds)
    connector = scenario.start(scenario.by_kind() | NO_TIMED_COMMITS)
    commit_everything()
    calls = proxy.count()

    # The count of tombstones shows how far the task has read, so each round is a batch of its own.
    for count in range(1, 11):
        scenario.produce_orders(*kinds)
        scenario.producer.send_raw(scenario.topic, [None], key=b"marker")
        connector.await_skipped(tombstones=count)

    assert proxy.count() == calls
    scenario.produce_orders(*kinds)
    commit_everything()
    scenario.await_orders(*kinds)


def test_records_without_a_table_are_dropped_only_on_request_and_then_counted(scenario):
    sale, refund = f"{scenario.namespace}.sale", f"{scenario.namespace}.refund"
    columns = Schema(NestedField(1, "id", LongType()), NestedField(2, "kind", StringType()))
    scenario.catalog.create_table(sale, columns)
    scenario.create_topic()
    scenario.produce_orders(sale, refund, None, sale)
    config = DYNAMIC | {"iceberg.tables.auto-create-enabled": "false"}
    connector = scenario.start(config)

    trace = connector.await_failure()

    for part in (f"topic {scenario.topic}", "partition 0", "offset 1", refund):
        assert part in trace
    assert scenario.ids(sale) == [0]

    connector.reconfigure(scenario.config(config | {"errors.tolerance": "all"}))
    connector.await_state("RUNNING")

    scenario.await_each_once(sale, ids=[0, 3])
    connector.await_skipped(rejected=2)
    assert table_names(scenario) == {"sale"}
