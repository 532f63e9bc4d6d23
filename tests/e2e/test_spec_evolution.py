"""A changed `partition-by` evolves the table, and each file keeps the spec it was written under."""

import pytest
from pyiceberg.transforms import IdentityTransform, TruncateTransform

from scenario import NO_TIMED_COMMITS, on_catalogs
from schemas import EVENT_COLUMNS, logical, record
from stack.tables import ids_in, live_files, read_rows, read_rows_in_java, spec_of

PARTITION_BY = "iceberg.tables.default-partition-by"
BY_TENS, BY_BUCKET = {PARTITION_BY: "truncate(id, 10)"}, {PARTITION_BY: "bucket(id, 4)"}
TENS, BUCKET = ("truncate[10]", "id"), ("bucket[4]", "id")


def ingest(scenario, overrides):
    scenario.create_topic()
    scenario.produce(20)
    connector = scenario.start(overrides)
    scenario.await_each_once()
    return connector


def await_spec(scenario, fields):
    scenario.wait_for(
        lambda: f"the spec {fields}; it is {spec_of(scenario.table())}",
        lambda: spec_of(scenario.table()) == fields,
    )


def spec_ids(table):
    """The spec of each row's file, by the row's id. Checks the file's partition under that spec."""
    found = {}
    for file in live_files(table):
        for number in ids_in(file):
            found[number] = file.spec_id
            for position, field in enumerate(table.specs()[file.spec_id].fields):
                source = table.schema().find_field(field.source_id)
                assert source.name == "id"
                expected = field.transform.transform(source.field_type)(number)
                assert file.partition[position] == expected, field
    return found


@pytest.mark.parametrize(
    ("scenario", "version"), [("embedded", 1), ("embedded", 2), ("rest", 2)], indirect=["scenario"]
)
def test_a_changed_option_evolves_the_live_table(scenario, version):
    versioned = {"iceberg.tables.auto-create-props.format-version": str(version)}
    connector = ingest(scenario, BY_TENS | versioned)

    connector.reconfigure(scenario.config(BY_BUCKET | versioned))

    await_spec(scenario, [("void", "id"), BUCKET] if version == 1 else [BUCKET])
    scenario.produce(20)
    table = scenario.await_each_once()
    assert spec_ids(table) == {number: number // 20 for number in range(40)}
    assert table.spec().fields[-1].field_id == 1001
    assert f"frazil.partition-by.{scenario.name}" in table.properties
    for number in (7, 27):
        assert [row["id"] for row in read_rows(table, row_filter=f"id = {number}")] == [number]
    rows = read_rows_in_java(scenario.catalog, scenario.table_name)
    assert sorted(row["id"] for row in rows) == list(range(40))


def test_removing_the_option_makes_the_table_unpartitioned(scenario):
    connector = ingest(scenario, BY_TENS)

    connector.reconfigure(scenario.config())

    await_spec(scenario, [])
    scenario.produce(20)
    assert spec_ids(scenario.await_each_once()) == {number: number // 20 for number in range(40)}


def test_a_spec_that_somebody_altered_stays_until_the_option_has_a_new_value(scenario):
    connector = ingest(scenario, BY_TENS)
    scenario.table().update_spec().add_field("id", TruncateTransform(5), "five").commit()
    altered = [TENS, ("truncate[5]", "id")]

    assert connector.worker.terminate() == 0
    connector = scenario.restart()
    assert spec_of(scenario.prove_recovery()) == altered

    connector.reconfigure(scenario.config())
    assert connector.worker.terminate() == 0
    connector = scenario.restart()
    assert spec_of(scenario.prove_recovery()) == altered

    connector.reconfigure(scenario.config(BY_BUCKET))
    await_spec(scenario, [BUCKET])
    assert set(spec_ids(scenario.prove_recovery()).values()) == {0, 1, 2}


@on_catalogs("rest")
@pytest.mark.parametrize(
    ("connector_class", "fields"),
    [("iceberg", [BUCKET]), ("org.apache.iceberg.connect.IcebergSinkConnector", [])],
    ids=["own-name", "apache-name"],
)
def test_an_existing_table_takes_the_option_except_under_the_apache_name(
    scenario, connector_class, fields
):
    scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)

    ingest(scenario, BY_BUCKET | {"connector.class": connector_class})

    table = scenario.table()
    assert spec_of(table) == fields
    assert set(spec_ids(table).values()) == {table.spec().spec_id}


def test_a_misspelt_column_fails_the_connector_and_leaves_the_spec(scenario):
    connector = ingest(scenario, BY_TENS)
    connector.pause()
    connector.reconfigure(scenario.config({PARTITION_BY: "day(att)"}))
    scenario.produce(1)

    connector.worker.call("PUT", f"{connector.path}/resume", expect=202)

    assert "att" in connector.await_failure()
    assert spec_of(scenario.table()) == [TENS]
    assert scenario.ids() == list(range(20))


@on_catalogs("rest")
def test_files_that_are_uncommitted_when_the_spec_changes_keep_the_old_one(scenario):
    def commit_everything():
        scenario.wait_for("a commit", lambda: [*connector.commit().values()] == [produced()])

    def produced():
        return len(scenario.expected_ids)

    scenario.create_topic()
    scenario.produce(20)
    connector = scenario.start(BY_TENS | NO_TIMED_COMMITS)
    early = scenario.await_read()

    scenario.table().update_spec().add_field("id", IdentityTransform(), "id").commit()
    commit_everything()
    late = scenario.produce(5)
    commit_everything()

    specs = spec_ids(scenario.await_each_once())
    assert ({specs[n] for n in early}, {specs[n] for n in late}) == ({0}, {1})


@on_catalogs("rest")
def test_the_manifests_of_two_workers_hold_the_hour_of_each_file(scenario):
    schema = record("Tick", id="long", at=logical("long", "timestamp-millis"))
    hours = {number: 490_896 + number % 3 for number in scenario.expect(12)}
    scenario.create_topic(2)
    for name in ("first", "second"):
        scenario.start({PARTITION_BY: "hour(at)"}, data_dir=name)
    scenario.await_members(2)

    ticks = [{"id": number, "at": hour * 3_600_000 + number} for number, hour in hours.items()]
    scenario.producer.send(scenario.topic, schema, ticks, scenario.partitions)

    table = scenario.await_each_once()
    assert {n: file.partition[0] for file in live_files(table) for n in ids_in(file)} == hours
    assert len(table.specs()) == 1
