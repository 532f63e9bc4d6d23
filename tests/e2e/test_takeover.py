"""Frazil continues in a table of the Apache or Tabular sink, unless that would lose records."""

import pytest
from offsets import EXISTING_ROWS, alter, await_floor_at_end, positions, read_on, reset, stop
from old_sinks import ApacheSink, TabularSink

from stack.catalogs import COMMIT_SNAPSHOT
from stack.connect import LOCAL_FILES, Connect
from stack.waiting import wait_for

ADOPT = {EXISTING_ROWS: "adopt"}
# Without a stored position, the Apache sink's coordinator starts at the control topic's end.
FROM_THE_START = {"iceberg.kafka.auto.offset.reset": "earliest"}


@pytest.fixture(scope="module")
def connect(kafka, tmp_path_factory):
    # An idle task answers its coordinator only between polls, which last up to this long.
    settings = {"offset.flush.interval.ms": "200"}
    with Connect(tmp_path_factory.mktemp("connect"), kafka.bootstrap_servers, settings) as worker:
        yield worker.await_ready()


@pytest.fixture
def catalog_proxy(scenario):
    return scenario.proxy_catalog()


@pytest.fixture
def apache(scenario, connect, catalog_proxy):
    return ApacheSink(scenario, connect, partitions=3)


def config_of(old, overrides=None):
    # That class only spares the tests' Apache sink the Hadoop libraries.
    return old.config(dict.fromkeys(LOCAL_FILES) | (overrides or {}))


def take_over(old, overrides=None, name=None):
    return old.scenario.start_worker().create(name or old.scenario.name, config_of(old, overrides))


def committed_by_tabular(scenario):
    tabular = TabularSink(scenario)
    tabular.announce(10)
    tabular.commit()
    return tabular


def strand_files(apache, catalog_proxy):
    """Leaves the stopped sink's group ahead of its table."""
    scenario = apache.scenario
    outage = catalog_proxy.refuse(COMMIT_SNAPSHOT, 403)
    scenario.produce(30)
    outage.await_hits()
    apache.stop()
    outage.lift()
    assert sum(scenario.floor().values()) > len(scenario.ids())


def assert_refused(old, connector, before):
    trace = connector.await_failure()
    for word in ("never committed", old.scenario.table_name, "pause"):
        assert word in trace
    assert old.traces() == before
    return trace


def test_a_table_changes_hands_three_times_with_each_record_once(scenario, apache):
    with scenario.streaming():
        apache.start()
        apache.await_rows(30)
        apache.drain()
    scenario.produce(len(scenario.ids()))

    frazil = take_over(apache)
    scenario.prove_recovery()
    with scenario.streaming():
        scenario.await_commit()
        stop(frazil)

    apache.resume()
    apache.await_rows(len(scenario.expected_ids))
    apache.drain()
    scenario.await_each_once()

    scenario.produce(30)
    frazil.resume()
    scenario.prove_recovery()


def test_the_apache_sink_fills_in_for_frazil_on_some_partitions_only(scenario, apache):
    scenario.produce(30)
    frazil = take_over(apache)
    await_floor_at_end(scenario)
    assert frazil.worker.terminate() == 0

    # The sink commits offsets only where it has read, so Frazil's floor stays on partition 2.
    scenario.produce(2)
    apache.start()
    apache.await_rows(32)
    apache.drain()

    scenario.restart()
    scenario.prove_recovery()


def test_stranded_files_stop_a_takeover_until_the_old_sink_has_committed_them(
    scenario, apache, catalog_proxy
):
    scenario.produce(30)
    apache.start()
    apache.await_rows(30)
    strand_files(apache, catalog_proxy)
    before = apache.traces()

    frazil = take_over(apache)

    assert_refused(apache, frazil, before)
    apache.resume()
    apache.drain()
    frazil.restart()
    scenario.prove_recovery()


def test_the_remedy_also_works_if_the_old_sink_never_made_a_commit(scenario, apache, catalog_proxy):
    apache.start()
    strand_files(apache, catalog_proxy)
    apache.forget(apache.coordinator)
    before = apache.traces()

    frazil = take_over(apache)

    assert "iceberg.kafka.auto.offset.reset" in assert_refused(apache, frazil, before)
    apache.connector.reconfigure(apache.config(FROM_THE_START))
    apache.resume()
    apache.drain()
    frazil.restart()
    scenario.prove_recovery()


def test_the_table_of_another_group_is_taken_only_with_adopt(scenario, apache):
    scenario.produce(30)
    apache.start()
    apache.await_rows(30)
    apache.drain()
    scenario.produce(30)
    before = apache.traces()

    frazil = take_over(apache, name=f"{scenario.name}-new")

    assert EXISTING_ROWS in frazil.await_failure()
    assert apache.traces() == before
    frazil.reconfigure(config_of(apache, ADOPT))
    scenario.prove_recovery()
    stop(frazil).resume()
    scenario.prove_recovery()


@pytest.mark.parametrize("legacy", [False, True], ids=["current", "legacy"])
def test_tabulars_sink_is_checked_and_continued_from_its_control_group(scenario, legacy):
    tabular = TabularSink(scenario, legacy=legacy)
    tabular.announce(10)
    tabular.commit()
    # Connect's own group gets the offsets later, if at all.
    scenario.kafka.set_group_offsets(scenario.group, scenario.topic, {0: 4})
    tabular.announce(10)
    before = tabular.traces()

    frazil = take_over(tabular)

    assert_refused(tabular, frazil, before)
    tabular.commit()
    frazil.restart()
    scenario.prove_recovery()
    stop(frazil).resume()
    scenario.prove_recovery()


def test_a_control_group_can_be_named_and_need_be_the_only_one_with_offsets(scenario):
    tabular = TabularSink(scenario, group=f"{scenario.name}-named")
    tabular.announce(10)
    tabular.commit()

    take_over(tabular, {"iceberg.control.group-id": tabular.group})

    scenario.prove_recovery()


def test_events_that_strand_nothing_do_not_stop_a_takeover(scenario):
    tabular = committed_by_tabular(scenario)
    tabular.announce(10)
    tabular.commit(store_position=False)
    tabular.tell_of_file(5, group="connect-another")
    tabular.tell_of_file(5, abort=True)
    tabular.tell_of_file(0)

    take_over(tabular)

    scenario.prove_recovery()


def test_another_connectors_open_transaction_does_not_hide_stranded_files(scenario):
    tabular = committed_by_tabular(scenario)
    bystander = tabular.new_producer()
    bystander.begin_transaction()
    bystander.send_raw(tabular.control_topic, [tabular.data_written(5, "connect-another")])
    tabular.announce(10)
    before = tabular.traces()

    frazil = take_over(tabular)

    wait_for("the check to be held up", lambda: "waiting_for" in frazil.status()["connector"])
    bystander.commit_transaction()
    assert_refused(tabular, frazil, before)


def test_adopt_checks_the_other_groups_events_too(scenario):
    old = TabularSink(scenario)
    old.announce(10)
    old.commit()
    old.announce(10)
    before = old.traces()

    frazil = take_over(old, ADOPT, name=f"{scenario.name}-new")

    assert_refused(old, frazil, before)
    old.commit()
    frazil.restart()
    scenario.prove_recovery()


def test_without_the_check_stranded_records_are_passed_over(scenario):
    tabular = committed_by_tabular(scenario)
    tabular.announce(10)

    take_over(tabular, {"iceberg.takeover.check": "false"})

    scenario.expected_ids -= set(range(10, 20))
    scenario.prove_recovery()


def test_a_control_topic_that_is_gone_vouches_for_nothing(scenario):
    tabular = committed_by_tabular(scenario)
    tabular.announce(10)
    scenario.kafka.delete_topic(tabular.control_topic)

    trace = take_over(tabular).await_failure()

    assert "it does not exist" in trace
    assert "iceberg.takeover.check" in trace


def test_a_rewind_after_a_takeover_counts_the_old_sinks_rows(scenario):
    frazil = take_over(committed_by_tabular(scenario))
    await_floor_at_end(scenario)
    assert "existing_rows" in reset(stop(frazil), expect=400)
    frazil.resume()
    scenario.prove_recovery()
    assert "from its start" in alter(scenario, stop(frazil), {0: 10}, "replace", expect=400)

    reset(frazil, "keep")
    reset(frazil, "replace")

    read_on(scenario, frazil)
    assert scenario.ids() == sorted(scenario.expected_ids)


def test_a_rollback_to_before_a_takeover_waits_for_the_operator(scenario):
    tabular = committed_by_tabular(scenario)
    first = scenario.table().current_snapshot()
    tabular.announce(10)
    tabular.commit()
    frazil = take_over(tabular)
    scenario.prove_recovery()
    stop(frazil)
    scenario.table().manage_snapshots().rollback_to_snapshot(first.snapshot_id).commit()

    frazil.worker.call("PUT", f"{frazil.path}/resume", expect=202)

    assert "alter the offsets again" in frazil.await_failure()
    alter(scenario, stop(frazil), {0: 10})
    assert positions(frazil) == {0: 10}
    frazil.resume()
    scenario.await_table(len(scenario.expected_ids))
    assert scenario.ids() == sorted(scenario.expected_ids)


@pytest.mark.parametrize("is_named", [False, True], ids=["listed", "named by records"])
def test_a_new_name_is_asked_about_the_rows_of_a_group_that_has_expired(scenario, is_named):
    tabular = committed_by_tabular(scenario)
    tabular.forget(tabular.group)
    routing = {"iceberg.tables": None, "iceberg.tables.name-pattern": scenario.table_name}
    overrides = routing if is_named else {}

    frazil = take_over(tabular, overrides, name=f"{scenario.name}-new")

    assert EXISTING_ROWS in frazil.await_failure()
    scenario.produce(5)
    frazil.reconfigure(config_of(tabular, overrides | {EXISTING_ROWS: "replace"}))
    scenario.wait_for("each record once", lambda: scenario.ids() == list(range(15)))
