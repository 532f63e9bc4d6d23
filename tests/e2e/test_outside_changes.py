"""When others change the topic or the table, the connector recovers, or stops and says why."""

import pyarrow.parquet as pq
import pytest
from offsets import alter, compact_and_expire, lose_offsets, reset, stop
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform, TruncateTransform
from pyiceberg.types import LongType, NestedField, StringType

from scenario import NO_TIMED_COMMITS, on_both_catalogs, on_catalogs
from schemas import EVENT_COLUMNS
from stack.kafka import Broker
from stack.tables import ids_in, live_files, local_path

while_running_or_not = pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])


def ingest(scenario, count, partitions=1):
    scenario.create_topic(partitions)
    scenario.produce(count)
    connector = scenario.start()
    scenario.await_each_once()
    connector.commit()
    return connector


def roll_back(scenario, snapshot):
    scenario.table().manage_snapshots().rollback_to_snapshot(snapshot.snapshot_id).commit()


@on_both_catalogs
def test_a_new_spec_sort_order_and_codec_are_picked_up_by_the_next_commit(scenario):
    connector = ingest(scenario, 10)
    scenario.table().update_spec().add_field("id", TruncateTransform(10)).commit()
    scenario.table().update_sort_order().desc("id", IdentityTransform()).commit()
    gzip = {"write.parquet.compression-codec": "gzip"}
    scenario.table().transaction().set_properties(gzip).commit_transaction()
    altered = scenario.table()
    scenario.produce(10)
    scenario.await_each_once()
    connector.commit()

    scenario.produce(20)

    table = scenario.await_each_once()
    files = [file for file in live_files(table) if max(ids_in(file)) >= 20]
    assert {file.partition[0] for file in files} == {20, 30}
    for file in files:
        assert file.spec_id == altered.spec().spec_id
        assert file.sort_order_id == altered.sort_order().order_id
        assert ids_in(file) == sorted(ids_in(file), reverse=True)
        footer = pq.read_metadata(local_path(file.file_path))
        assert footer.row_group(0).column(0).compression == "GZIP"
    assert table.sort_order() == altered.sort_order()
    reported = connector.tables()[scenario.table_name]["sort_order"]
    assert [(f["source-id"], f["direction"]) for f in reported["fields"]] == [(1, "desc")]


def test_a_column_that_another_engine_adds_is_filled_even_with_evolution_off(scenario):
    scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)
    scenario.create_topic()
    scenario.produce(1, tagged=True)
    connector = scenario.start({"iceberg.tables.evolve-schema-enabled": "false"})
    scenario.await_each_once()
    scenario.table().update_schema().add_column("tag", StringType()).commit()
    scenario.produce(1, tagged=True)
    scenario.await_each_once()
    connector.commit()

    scenario.produce(1, tagged=True)

    before, _, after = scenario.await_rows(3)
    assert (before["tag"], after["tag"]) == (None, "tag 2")


@on_both_catalogs
@while_running_or_not
def test_a_table_that_was_rolled_back_is_filled_again(scenario, running):
    connector = ingest(scenario, 20, partitions=2)
    good = scenario.table().current_snapshot()
    scenario.produce(20)
    scenario.await_each_once()
    connector.commit()
    if not running:
        assert connector.worker.terminate() == 0

    roll_back(scenario, good)
    if not running:
        scenario.restart()

    scenario.prove_recovery()


@on_both_catalogs
@pytest.mark.parametrize("failpoint", ["snapshot.before-commit", "snapshot.after-commit"])
def test_a_kill_during_the_replay_of_a_rollback_loses_nothing(scenario, failpoint):
    connector = ingest(scenario, 20, partitions=2)
    good = scenario.table().current_snapshot()
    scenario.produce(5000)
    scenario.await_each_once()
    # The first commit of the replay is then likely to cover only a part of it.
    connector.reconfigure(scenario.config({"iceberg.control.commit.interval-ms": "10"}))
    assert connector.worker.terminate() == 0
    roll_back(scenario, good)

    worker = scenario.start_worker(stop_at=failpoint)
    worker.await_suspended()
    worker.kill()
    scenario.restart()

    scenario.prove_recovery()


@on_both_catalogs
@while_running_or_not
def test_progress_survives_compaction_and_snapshot_expiry(scenario, running):
    connector = ingest(scenario, 500)
    if not running:
        assert connector.worker.terminate() == 0

    compact_and_expire(scenario)
    if not running:
        scenario.restart()

    scenario.prove_recovery()


def test_a_table_that_is_rolled_back_to_unknown_offsets_needs_all_of_them_set(scenario):
    connector = stop(ingest(scenario, 10, partitions=2))
    lose_offsets(scenario, connector)
    before = scenario.table().metadata_location

    refusal = alter(scenario, connector, {0: 5}, "keep", expect=400)

    assert f"{scenario.topic} partition 1 is unknown" in refusal
    assert scenario.table().metadata_location == before
    alter(scenario, connector, {0: 5, 1: 5}, "keep")
    connector.resume()
    scenario.prove_recovery()


@on_both_catalogs
def test_the_table_property_alone_is_enough_to_resume_from(scenario):
    scenario.create_topic()
    scenario.produce(500)
    # The floor stays at the start, and expiry then takes the summaries.
    scenario.start_until("snapshot.after-commit").kill()

    compact_and_expire(scenario)
    scenario.restart()

    scenario.prove_recovery()


@while_running_or_not
@pytest.mark.parametrize("refill", [10, 2000], ids=["shorter", "longer"])
def test_a_recreated_topic_stops_the_connector_until_it_is_reset(scenario, running, refill):
    connector = ingest(scenario, 1000)
    if not running:
        assert connector.worker.terminate() == 0

    scenario.kafka.delete_topic(scenario.topic)
    scenario.create_topic()
    scenario.producer = scenario.new_producer()
    scenario.produce(refill)
    if not running:
        connector = scenario.restart()

    trace = connector.await_failure()
    assert scenario.topic in trace
    assert "reset its offsets" in trace
    assert scenario.ids() == list(range(1000))

    reset(stop(connector))
    connector.resume()
    scenario.wait_for("both topics", lambda: scenario.ids() == sorted(scenario.expected_ids))


def test_a_recreated_cluster_stops_the_connector_until_it_is_reset(scenario):
    assert ingest(scenario, 1000).worker.terminate() == 0

    broker = scenario.resources.enter_context(Broker(scenario.folder / "kafka"))
    scenario.kafka = broker.await_ready()
    scenario.producer = scenario.new_producer()
    scenario.create_topic()
    # The new topic is longer, so the stored offset looks plausible.
    scenario.produce(2000)
    connector = scenario.restart()

    trace = connector.await_failure()
    assert f"topic {scenario.topic} was recreated" in trace
    assert "reset its offsets" in trace
    assert scenario.ids() == list(range(1000))

    reset(stop(connector))
    connector.resume()
    scenario.wait_for("both topics", lambda: scenario.ids() == sorted(scenario.expected_ids))


@on_both_catalogs
@pytest.mark.parametrize("recreated", [True, False], ids=["recreated", "dropped"])
def test_a_table_that_is_dropped_under_uncommitted_records_stops_the_connector(scenario, recreated):
    scenario.create_topic()
    scenario.produce(10)
    connector = scenario.start(NO_TIMED_COMMITS)
    scenario.await_read()
    (committed,) = connector.commit().values()
    scenario.produce(100)
    scenario.await_read()

    scenario.catalog.client.drop_table(scenario.table_name)
    if recreated:
        swapped = Schema(NestedField(1, "note", StringType()), NestedField(2, "id", LongType()))
        scenario.catalog.create_table(scenario.table_name, swapped)

    assert not connector.worker.request("POST", f"{connector.path}/commit").ok
    assert scenario.table_name in connector.await_failure()
    assert connector.worker.terminate() == 0
    assert scenario.table_name in scenario.restart().await_failure()
    table = scenario.catalog.find(scenario.table_name)
    assert (table.snapshots() == []) if recreated else (table is None)
    assert scenario.floor() == {0: committed}


def test_retention_that_passes_the_resume_offset_stops_the_connector(scenario):
    assert ingest(scenario, 100).worker.terminate() == 0
    scenario.produce(100)
    scenario.kafka.delete_records(scenario.topic, 0, before=150)

    trace = scenario.restart().await_failure()

    assert scenario.topic in trace
    assert "100" in trace
    assert scenario.ids() == list(range(100))


def test_retention_right_up_to_the_resume_offset_is_no_loss(scenario):
    assert ingest(scenario, 100).worker.terminate() == 0
    scenario.kafka.delete_records(scenario.topic, 0, before=100)

    scenario.restart()

    scenario.prove_recovery()


def test_a_data_dir_that_was_lost_with_its_tables_stops_the_connector(scenario):
    assert ingest(scenario, 100).worker.terminate() == 0
    scenario.produce(10)

    trace = scenario.start(data_dir="empty").await_failure()

    assert scenario.topic in trace
    assert not list((scenario.folder / "empty").rglob("*.parquet"))
    assert scenario.floor() == {0: 100}


@on_catalogs("rest")
def test_a_lost_data_dir_is_rebuilt_from_tables_that_survived(scenario):
    ingest(scenario, 100).worker.kill()

    scenario.start(data_dir="empty")

    scenario.prove_recovery()


def test_a_changed_target_stops_the_connector_until_it_is_changed_back(scenario):
    connector = ingest(scenario, 100)
    elsewhere = f"{scenario.namespace}.elsewhere"

    connector.reconfigure(scenario.config({"iceberg.tables": elsewhere}))
    scenario.produce(10)

    assert scenario.topic in connector.await_failure()
    table = scenario.catalog.find(elsewhere)
    assert table is None or table.snapshots() == []

    connector.reconfigure(scenario.config())
    connector.await_state("RUNNING")
    scenario.await_each_once()
