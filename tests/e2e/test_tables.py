"""Creating tables, writing to existing ones, and what each commit leaves in them."""

import json

import pyarrow as pa
import pytest
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation
from pyiceberg.types import IntegerType, LongType, NestedField, StringType

from scenario import NO_TIMED_COMMITS, on_both_catalogs, on_catalogs
from schemas import EVENT_COLUMNS, array, event, logical, optional, record, tagged_event
from stack.tables import history, live_files, read_rows, read_rows_in_java, stored_offsets


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


@on_both_catalogs
@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_new_table_of_each_format_version_opens_in_python_and_java(scenario, version):
    scenario.create_topic(2)
    scenario.start(
        {
            "iceberg.tables.auto-create-props.format-version": str(version),
            "iceberg.tables.auto-create-props.owner-team": "ice",
        }
    )

    for _ in range(2):
        scenario.produce(10)
        table = scenario.await_each_once()

    assert table.format_version == version
    assert table.properties["owner-team"] == "ice"
    assert "format-version" not in table.properties
    events = [event(number) for number in range(20)]
    assert by_id(read_rows(table)) == events
    assert by_id(read_rows_in_java(scenario.catalog, scenario.table_name)) == events
    if version == 3:
        assert table.metadata.next_row_id == 20


@on_both_catalogs
def test_every_level_of_a_namespace_is_created(scenario):
    scenario.table_name = f"{scenario.namespace}.raw.events"
    scenario.create_topic()
    scenario.produce(10)

    scenario.start()

    scenario.await_each_once()
    assert scenario.catalog.client.list_namespaces(scenario.namespace) == [
        (scenario.namespace, "raw")
    ]


@pytest.mark.parametrize(
    ("scenario", "version"),
    # PyIceberg cannot write v3 metadata itself, so only the REST catalog can make such a table.
    [("embedded", 1), ("embedded", 2), ("rest", 1), ("rest", 2), ("rest", 3)],
    indirect=["scenario"],
)
def test_an_existing_table_is_written_by_field_name(scenario, version):
    columns = Schema(
        NestedField(1, "retired", IntegerType()),
        NestedField(2, "note", StringType()),
        NestedField(3, "unfed", StringType()),
        NestedField(4, "id", LongType()),
    )
    properties = {"format-version": str(version)}
    table = scenario.catalog.create_table(scenario.table_name, columns, properties=properties)
    table.update_schema().delete_column("retired").commit()
    scenario.create_topic()
    scenario.produce(10)

    scenario.start()

    assert scenario.await_rows(10) == [event(number) | {"unfed": None} for number in range(10)]
    assert scenario.table().schema() == table.schema()


@on_both_catalogs
def test_rows_that_another_engine_appends_are_kept(scenario):
    scenario.create_topic()
    scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)
    scenario.start()

    for _ in range(2):
        foreign = [event(number) for number in scenario.expect(3)]
        scenario.table().append(pa.Table.from_pylist(foreign))
        scenario.produce(10)
        scenario.await_each_once()


def test_an_existing_column_keeps_its_type_where_the_value_fits(scenario):
    columns = Schema(NestedField(1, "id", LongType()), NestedField(2, "at", LongType()))
    scenario.catalog.create_table(scenario.table_name, columns)
    scenario.create_topic()
    schema = record("Tick", id="int", at=logical("long", "timestamp-micros"))
    tick = {"id": 1, "at": 1767225600123456}
    scenario.producer.send(scenario.topic, schema, [tick])

    scenario.start()

    assert scenario.await_rows(1) == [tick]


def test_a_missing_table_is_not_created_when_creation_is_off(scenario):
    scenario.create_topic()
    scenario.produce(1)

    trace = scenario.start({"iceberg.tables.auto-create-enabled": "false"}).await_failure()

    assert scenario.table_name in trace
    assert scenario.catalog.find(scenario.table_name) is None


@on_both_catalogs
def test_a_new_optional_column_is_added_while_old_writers_go_on(scenario):
    scenario.create_topic(2)
    scenario.start({"tasks.max": "2"})
    scenario.produce(10)
    scenario.await_each_once()

    tagged = set()
    for _ in range(5):
        tagged.update(scenario.produce(4, tagged=True))
        scenario.produce(4)

    assert scenario.await_rows(50) == [
        tagged_event(number) if number in tagged else event(number) | {"tag": None}
        for number in range(50)
    ]
    assert len(scenario.table().schemas()) == 2


@on_both_catalogs
def test_new_optional_columns_are_added_inside_structs_and_lists(scenario):
    def parcel(**extra):
        box, line = record("Box", width="int", **extra), record("Line", sku="string", **extra)
        return record("Parcel", id="long", box=box, lines=array(line))

    def value(number, **extra):
        return {"id": number, "box": {"width": 1, **extra}, "lines": [{"sku": "a", **extra}]}

    scenario.create_topic()
    scenario.producer.send(scenario.topic, parcel(), [value(0)])
    scenario.start()
    scenario.await_table(1)

    scenario.producer.send(scenario.topic, parcel(lot=optional("string")), [value(1, lot="L")])

    assert scenario.await_rows(2) == [value(0, lot=None), value(1, lot="L")]


def test_the_schema_is_left_alone_when_evolution_is_off(scenario):
    scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)
    scenario.create_topic()
    scenario.produce(5, tagged=True)

    scenario.start({"iceberg.tables.evolve-schema-enabled": "false"})

    assert scenario.await_rows(5) == [event(number) for number in range(5)]


@on_both_catalogs
def test_commits_go_to_the_configured_branch_alone(scenario):
    scenario.create_topic(2)
    scenario.produce(10)
    worker = scenario.start({f"iceberg.table.{scenario.table_name}.commit-branch": "audit"}).worker
    scenario.await_each_once(branch="audit")

    worker.kill()
    scenario.restart()
    scenario.produce(10)

    assert scenario.await_each_once(branch="audit").current_snapshot() is None


def test_every_record_goes_to_every_listed_table(scenario):
    copy = f"{scenario.namespace}.copy"
    scenario.create_topic(2)
    scenario.produce(20)

    scenario.start({"iceberg.tables": f"{scenario.table_name}, {copy}"})

    scenario.await_each_once()
    scenario.await_each_once(copy)


@on_both_catalogs
def test_all_tasks_share_one_append_snapshot_for_each_commit(scenario):
    scenario.create_topic(4)
    scenario.produce(400)
    connector = scenario.start(NO_TIMED_COMMITS | {"tasks.max": "4"})
    read = scenario.await_read()
    assert scenario.ids() == []

    offsets = connector.commit()

    table = scenario.table()
    (snapshot,) = table.snapshots()
    ids = scenario.ids()
    assert read <= set(ids)
    assert snapshot.summary.operation == Operation.APPEND
    assert snapshot.summary["added-records"] == snapshot.summary["total-records"] == str(len(ids))
    assert snapshot.summary["added-data-files"] == str(len(live_files(table)))
    assert stored_offsets(snapshot, scenario.name) == offsets
    assert sum(offsets.values()) == len(ids)


def test_no_data_makes_no_snapshot(scenario):
    scenario.create_topic(2)
    scenario.produce(10)
    connector = scenario.start()
    before = scenario.await_each_once().metadata_location

    for _ in range(3):
        assert connector.commit() == {(scenario.topic, 0): 5, (scenario.topic, 1): 5}
    assert connector.worker.terminate() == 0
    restarted = scenario.restart()
    restarted.await_healthy()
    restarted.commit()

    assert scenario.table().metadata_location == before


@on_both_catalogs
def test_offsets_are_stored_in_the_summary_and_in_a_property(scenario):
    scenario.create_topic(2)
    scenario.start()
    for _ in range(2):
        scenario.produce(10)
        table = scenario.await_each_once()

    key = f"frazil.offsets.{scenario.name}"
    for stored in map(json.loads, [table.current_snapshot().summary[key], table.properties[key]]):
        assert (stored["v"], stored["epoch"]) == (1, 0)
        assert stored["topics"][scenario.topic]["id"]
        assert stored["topics"][scenario.topic]["next"] == {"0": 10, "1": 10}
    assert {snapshot.summary.operation for snapshot in history(table)} == {Operation.APPEND}


# PyIceberg cannot write v3 metadata itself, and only v3 has defaults.
@on_catalogs("rest")
def test_a_columns_write_default_fills_a_missing_field_but_not_a_null(scenario):
    v3 = {"format-version": "3"}
    table = scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS, properties=v3)
    table.update_schema().set_default_value("note", "basic").commit()
    noted = record("Event", id="long", note=optional("string"))
    scenario.create_topic()
    scenario.producer.send(scenario.topic, noted, [{"id": 0, "note": None}, {"id": 1, "note": ""}])
    scenario.producer.send(scenario.topic, record("Event", id="long"), [{"id": 2}])

    scenario.start()

    assert [row["note"] for row in scenario.await_rows(3)] == [None, "", "basic"]
