"""A connector under a new name meets a table that already holds its topic."""

import copy

import pytest
from offsets import (
    EXISTING_ROWS,
    alter,
    audited_ids,
    await_floor_at_end,
    ingest,
    lose_offsets,
    positions,
    read_on,
    replaced_ids,
    stop,
    two_tables,
)
from watermarks import Timed, assert_sound, iso

from changes import Feed, put
from scenario import on_both_catalogs, on_catalogs

KEEP, REPLACE, ADOPT = ({EXISTING_ROWS: word} for word in ("keep", "replace", "adopt"))


def renamed(scenario, suffix="new"):
    """The same topic, tables and events, for a connector with another name."""
    other = copy.copy(scenario)
    other.name = f"{scenario.name}-{suffix}"
    other.group = f"connect-{other.name}"
    return other


def succeed(scenario, old, config=None, suffix="new"):
    """Creates a connector under a new name beside `old`. Returns its scenario and itself."""
    other = renamed(scenario, suffix)
    return other, old.worker.create(other.name, other.config(config))


def run_again(connector):
    connector.worker.call("PUT", f"{connector.path}/resume", expect=202)


def test_it_fails_and_touches_nothing_until_it_is_told_to_keep_the_rows(scenario):
    old = ingest(scenario, 10, partitions=2)
    old.delete()
    before = scenario.table().metadata_location

    new, connector = succeed(scenario, old)

    trace = connector.await_failure()
    for word in (EXISTING_ROWS, scenario.table_name, "keep", "replace", "adopt"):
        assert word in trace
    assert scenario.table().metadata_location == before
    wrong = new.config({EXISTING_ROWS: "drop"})
    refusal = old.worker.call("PUT", f"{connector.path}/config", wrong, expect=400)
    assert EXISTING_ROWS in refusal["message"]

    connector.reconfigure(new.config(KEEP))
    read_on(new)
    assert audited_ids(scenario) == sorted([*range(10), *range(12)])

    # The table now knows the name, so the key has done its job.
    connector.reconfigure(new.config())
    read_on(new)
    assert audited_ids(scenario) == sorted([*range(10), *range(14)])


def test_offsets_that_a_rollback_has_lost_are_neither_adopted_nor_taken_over(scenario):
    old = ingest(scenario, 10, partitions=2)
    lose_offsets(scenario, old)
    old.delete()
    before = scenario.table().metadata_location

    new, connector = succeed(scenario, old, ADOPT)

    assert "it is unknown how much" in connector.await_failure()
    assert "it is unknown how much" in alter(new, stop(connector), {0: 6, 1: 6}, expect=400)
    assert scenario.table().metadata_location == before
    alter(new, connector, {0: 5, 1: 5}, "keep")
    read_on(new, connector)
    assert audited_ids(scenario) == list(range(14))


def test_another_topic_or_another_table_raises_no_question(scenario):
    old = ingest(scenario, 10, scenario.tolerant())
    scenario.producer.send_raw(scenario.topic, [b"bad"])
    read_on(scenario, old)
    elsewhere, more = f"{scenario.namespace}.elsewhere", f"{scenario.name}-more"
    scenario.kafka.create_topic(more)

    new, _ = succeed(scenario, old, {"iceberg.tables": elsewhere, **scenario.tolerant()})
    new.await_each_once(elsewhere)
    scenario.produce(5, topic=more)
    succeed(scenario, old, {"topics": more}, suffix="more")

    scenario.await_each_once()
    assert {letter["connector"] for letter in scenario.await_letters(2)} == {old.name, new.name}


def test_a_keyed_table_raises_no_question(scenario):
    feed = Feed(scenario)
    feed.apply(put(1, 1), put(2, 1), put(1, 2))
    feed.connector.delete()
    feed.send(put(3, 1))

    new, _ = succeed(scenario, feed.connector, {"iceberg.tables.upsert-mode-enabled": "true"})

    await_floor_at_end(new)
    assert feed.rows() == [(1, 2), (2, 1), (3, 1)]


def test_a_table_that_records_name_is_checked_when_it_is_met(scenario):
    scenario.create_topic()
    scenario.produce_orders("sale", "sale")
    old = scenario.start(scenario.by_kind())
    scenario.await_orders("sale")
    old.delete()

    _, connector = succeed(scenario, old, scenario.by_kind())

    assert EXISTING_ROWS in connector.await_failure()
    scenario.await_orders("sale")


@on_both_catalogs
def test_replace_empties_the_table_once_and_shuts_out_the_old_connector(scenario):
    old = ingest(scenario, 10, partitions=2)

    new, connector = succeed(scenario, old, REPLACE)

    read_on(new)
    read_on(new, stop(connector))
    run_again(old)
    assert "taken over" in old.await_failure()
    assert audited_ids(scenario) == list(range(14))
    assert replaced_ids(scenario.table()) == [list(range(10))]


def test_replace_does_not_remove_the_rows_of_a_topic_that_is_not_read_again(scenario):
    more = f"{scenario.name}-more"
    scenario.kafka.create_topic(more)
    old = ingest(scenario, 10, {"topics": f"{scenario.topic},{more}"})
    scenario.produce(5, topic=more)
    old.resume()
    scenario.await_each_once()
    old.delete()

    _, connector = succeed(scenario, old, REPLACE)

    assert "replace" in connector.await_failure()
    assert audited_ids(scenario) == list(range(15))


@on_both_catalogs
def test_adopt_goes_on_from_the_old_offsets_through_several_names(scenario):
    first = ingest(scenario, 20, partitions=2)
    scenario.produce(10)
    scenario.kafka.delete_records(scenario.topic, 0, before=10)

    second, connector = succeed(scenario, first, ADOPT, "second")

    read_on(second)
    read_on(second, stop(connector))
    assert positions(connector) == {0: 17, 1: 17}
    connector.delete()
    third, _ = succeed(scenario, first, ADOPT, "third")
    read_on(third)
    run_again(first)
    assert "taken over" in first.await_failure()
    assert audited_ids(scenario) == list(range(36))


def test_adopt_fences_an_old_connector_that_still_runs(scenario):
    scenario.create_topic(2)
    old = scenario.start()

    with scenario.streaming():
        scenario.await_commit()
        new, _ = succeed(scenario, old, ADOPT)
        assert "taken over" in old.await_failure()

    read_on(new)
    new.await_each_once()


@on_catalogs("rest")
@pytest.mark.parametrize("config", [ADOPT, REPLACE], ids=["adopt", "replace"])
def test_an_old_connector_that_wakes_up_mid_commit_doubles_nothing(scenario, config):
    assert ingest(scenario, 10).worker.terminate() == 0
    scenario.produce(10)
    frozen = scenario.start_until("snapshot.before-commit", data_dir="frozen")
    new = renamed(scenario)
    new.start(config, data_dir="new")
    read_on(new)

    frozen.wake()

    assert "taken over" in frozen.connector(scenario.name).await_failure()
    assert audited_ids(scenario) == list(range(21))


@pytest.mark.parametrize("config", [ADOPT, REPLACE], ids=["adopt", "replace"])
def test_a_kill_between_two_tables_leaves_each_record_once_in_both(scenario, config):
    names, tables = two_tables(scenario)
    old = ingest(scenario, 10, tables)
    old.delete()
    assert old.worker.terminate() == 0
    scenario.produce(10)
    new = renamed(scenario)

    new.start_until("snapshot.after-commit", {**tables, **config}).kill()

    new.restart()
    read_on(new)
    assert [audited_ids(scenario, name) for name in names] == [list(range(21))] * 2


def test_adopt_takes_each_routed_table_from_its_own_offsets(scenario):
    scenario.create_topic()
    old = scenario.start(scenario.by_kind())
    for kinds in (["quiet"], ["busy"] * 3):
        scenario.produce_orders(*kinds)
        await_floor_at_end(scenario)
    old.delete()
    scenario.produce_orders("busy", "late", "quiet")

    new, _ = succeed(scenario, old, {**scenario.by_kind(), **ADOPT})

    await_floor_at_end(new)
    new.await_orders("quiet", "busy", "late")


def test_the_watermark_neither_falls_nor_waits_for_the_adopted_connector(scenario):
    feed = Timed(scenario)
    feed.add("09:00")
    feed.add("10:00")
    feed.connector.delete()
    heir = copy.copy(feed)
    heir.scenario, heir.config = renamed(scenario), feed.config | ADOPT

    heir.start_beside(feed)

    heir.add("11:00")
    assert heir.watermark() == iso("11:00")
    assert_sound(heir.scenario.await_each_once())
