"""Routed tables each hold their records once, through crashes, hand-overs and a sick neighbour."""

import pytest

from scenario import on_catalogs, on_shared_catalogs
from stack.proxy import matching

KINDS = ("sale", "refund", "swap")


def ingest(scenario, **options):
    """Returns a connector that has committed to every table, and moved the group's offsets."""
    scenario.create_topic(2)
    scenario.produce_orders(*KINDS)
    connector = scenario.start(scenario.by_kind(), **options)
    scenario.await_orders(*KINDS)
    await_floor_at_the_end(scenario)
    return connector


def await_floor_at_the_end(scenario):
    ends = scenario.kafka.end_offsets(scenario.topic)
    scenario.wait_for(f"the group's offsets to be {ends}", lambda: scenario.floor() == ends)


def prove_recovery(scenario, kinds=KINDS):
    scenario.produce_orders(*kinds)
    scenario.await_orders(*kinds)


@pytest.mark.parametrize(
    ("scenario", "failpoint"),
    [
        ("embedded", "table.after-create@2"),
        ("embedded", "known-tables.before-save"),
        ("embedded", "snapshot.after-commit"),
        ("rest", "snapshot.before-commit@3"),
    ],
    indirect=["scenario"],
)
def test_a_kill_between_two_routed_tables(scenario, failpoint):
    scenario.create_topic(2)
    scenario.produce_orders(*KINDS * 10)
    scenario.start_until(failpoint, scenario.by_kind() | {"tasks.max": "2"}).kill()

    scenario.restart()

    prove_recovery(scenario)


@on_shared_catalogs
def test_workers_hand_over_tables_that_the_other_has_never_seen(scenario):
    scenario.create_topic(2)
    scenario.produce_orders(*["sale", "refund"] * 10)
    scenario.start_until("snapshot.after-commit", scenario.by_kind(), data_dir="first").kill()

    second = scenario.start(scenario.by_kind(), data_dir="second").worker
    prove_recovery(scenario, ["sale", "refund"])
    # The group's offsets now rest on a table that only the second worker knows.
    prove_recovery(scenario, ["swap"])
    assert second.terminate() == 0
    scenario.restart(data_dir="first")

    prove_recovery(scenario, ["sale"])
    prove_recovery(scenario)


def test_a_data_dir_that_was_lost_with_its_routed_tables_stops_the_connector(scenario):
    assert ingest(scenario).worker.terminate() == 0
    floor = scenario.floor()
    scenario.produce_orders(*KINDS)

    trace = scenario.start(scenario.by_kind(), data_dir="empty").await_failure()

    assert "no table that it names holds those records" in trace
    assert not list((scenario.folder / "empty").rglob("*.parquet"))
    assert scenario.floor() == floor


@on_catalogs("rest")
def test_a_lost_data_dir_is_rebuilt_from_routed_tables_that_survived(scenario):
    ingest(scenario).worker.kill()

    scenario.start(scenario.by_kind(), data_dir="empty")

    prove_recovery(scenario)


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_a_routed_table_that_was_rolled_back_is_filled_again_alone(scenario, running):
    name = f"{scenario.namespace}.refund"
    connector = ingest(scenario)
    good = scenario.catalog.load(name).current_snapshot()
    prove_recovery(scenario)
    await_floor_at_the_end(scenario)
    if not running:
        assert connector.worker.terminate() == 0

    scenario.catalog.load(name).manage_snapshots().rollback_to_snapshot(good.snapshot_id).commit()
    if not running:
        scenario.restart()

    prove_recovery(scenario)
    # Whatever the replay doubled in the other tables has been committed by now.
    prove_recovery(scenario)


@pytest.mark.parametrize(
    ("sick", "refused", "killed"),
    [
        ("refund", matching("POST", "/tables/refund$"), False),
        ("refund", matching("POST", "/tables/refund$"), True),
        ("gift", matching("POST", "/tables$", '"gift"'), False),
    ],
    ids=["commit", "commit-then-kill", "creation"],
)
def test_the_other_tables_go_on_while_one_has_an_outage(scenario, sick, refused, killed):
    name = f"{scenario.namespace}.{sick}"
    proxy = scenario.proxy_catalog()
    connector = ingest(scenario)
    floor, stored = scenario.floor(), scenario.ids(name)
    outage = proxy.refuse(refused, 503)

    for _ in range(3):
        scenario.produce_orders(sick, "sale", "swap")
        scenario.await_orders("sale", "swap")

    assert connector.await_waiting_for(name)["connector"]["state"] == "RUNNING"
    assert (scenario.floor(), scenario.ids(name)) == (floor, stored)
    tables = connector.tables()
    assert tables[name]["last_error"].keys() == {"message", "time"}
    assert tables[f"{scenario.namespace}.sale"]["last_error"] is None

    if killed:
        connector.worker.kill()
    outage.lift()
    if killed:
        connector = scenario.restart()

    scenario.await_orders(sick)
    prove_recovery(scenario, [sick, "sale", "swap"])
    connector.await_healthy()
    await_floor_at_the_end(scenario)


def test_a_table_with_an_unusable_write_property_waits_alone_even_after_a_restart(scenario):
    def set_codec(codec):
        properties = {"write.parquet.compression-codec": codec}
        scenario.catalog.load(name).transaction().set_properties(properties).commit_transaction()

    def is_named():
        # The property is noticed in a commit round, and matters once the table has rows to take.
        prove_recovery(scenario, ["sale"])
        scenario.produce_orders("refund")
        return any(name in why for why in connector.status()["connector"].get("waiting_for", []))

    name = f"{scenario.namespace}.refund"
    connector = ingest(scenario)
    set_codec("nope")

    scenario.wait_for("the status to name the table", is_named)
    prove_recovery(scenario, ["sale", "swap"])
    stored = scenario.ids(name)

    connector.worker.kill()
    connector = scenario.restart()
    scenario.produce_orders("refund")
    prove_recovery(scenario, ["sale", "swap"])
    assert connector.await_waiting_for(name)["connector"]["state"] == "RUNNING"
    assert "nope" in connector.tables()[name]["last_error"]["message"]
    assert scenario.ids(name) == stored

    set_codec("zstd")
    prove_recovery(scenario)
    connector.await_healthy()
    await_floor_at_the_end(scenario)
