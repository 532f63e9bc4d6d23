"""The offsets routes as an operator uses them, and what a table records of a change.

Offsets are given by partition, for the scenario's topic. Of `produce(n)` on two partitions, the
even ids go to partition 0 and the odd ones to partition 1.
"""

import json
from collections.abc import Mapping
from typing import Any

from pyiceberg.table import Table

from scenario import Config, Scenario
from stack.tables import file_faults, history, summary_faults
from stack.worker import Connector

EXISTING_ROWS = "iceberg.tables.existing-rows"
TAG_PREFIX = "frazil-before-replace-"
ORDER_FAILPOINTS = [
    "known-tables.before-save",
    "known-tables.after-save",
    "snapshot.after-commit",
    "known-tables.after-save@2",
    "floor.before-order",
]

Offsets = Mapping[int, int | None]


def stop(connector: Connector) -> Connector:
    connector.worker.call("PUT", f"{connector.path}/stop", expect=204)
    connector.await_state("STOPPED")
    return connector


def await_floor_at_end(scenario: Scenario) -> None:
    """Waits until every table has committed all that the topic holds."""
    ends = scenario.kafka.end_offsets(scenario.topic)
    scenario.wait_for(
        lambda: f"a floor of {ends}, not {scenario.floor()}", lambda: scenario.floor() == ends
    )


def ingest(
    scenario: Scenario, count: int, config: Config | None = None, partitions: int = 1
) -> Connector:
    """Makes a topic of `count` events, and returns the stopped connector that has read them."""
    scenario.create_topic(partitions)
    scenario.produce(count)
    connector = scenario.start(config)
    await_floor_at_end(scenario)
    return stop(connector)


def read_on(scenario: Scenario, connector: Connector | None = None) -> list[int]:
    """Resumes, and waits behind a new event on each partition. Returns the ids of those."""
    ids = scenario.produce(len(scenario.partitions))
    if connector:
        connector.resume()
    await_floor_at_end(scenario)
    return ids


def compact_and_expire(scenario: Scenario) -> None:
    """Rewrites the table as another engine would, and leaves only that engine's last snapshot."""
    table = scenario.table()
    table.overwrite(table.scan().to_arrow())
    older = [snapshot.snapshot_id for snapshot in history(table)[:-1]]
    table.maintenance.expire_snapshots().by_ids(older).commit()
    assert len(scenario.table().snapshots()) == 1


def lose_offsets(scenario: Scenario, connector: Connector) -> None:
    """Has a stopped connector read on, and rolls back to a snapshot whose ancestors are gone."""
    compact_and_expire(scenario)
    without_offsets = history(scenario.table())[-1].snapshot_id
    read_on(scenario, connector)
    stop(connector)
    scenario.table().manage_snapshots().rollback_to_snapshot(without_offsets).commit()


def two_tables(scenario: Scenario) -> tuple[list[str], Config]:
    """Two names, and the overrides that send every record to both."""
    names = [scenario.table_name, f"{scenario.namespace}.copy"]
    return names, {"iceberg.tables": ",".join(names)}


def positions(connector: Connector) -> dict[int, int]:
    entries = connector.worker.call("GET", f"{connector.path}/offsets")["offsets"]
    return {e["partition"]["kafka_partition"]: e["offset"]["kafka_offset"] for e in entries}


def alter(
    scenario: Scenario,
    connector: Connector,
    offsets: Offsets,
    existing_rows: str | None = None,
    expect: int = 200,
    topic: str | None = None,
) -> str:
    """Sends PATCH, and returns the answer's message."""
    entries = [
        {
            "partition": {"kafka_topic": topic or scenario.topic, "kafka_partition": partition},
            "offset": None if offset is None else {"kafka_offset": offset},
        }
        for partition, offset in offsets.items()
    ]
    route = _route(connector, existing_rows)
    return connector.worker.call("PATCH", route, {"offsets": entries}, expect)["message"]


def reset(connector: Connector, existing_rows: str | None = None, expect: int = 200) -> str:
    """Sends DELETE, and returns the answer's message."""
    route = _route(connector, existing_rows)
    return connector.worker.call("DELETE", route, expect=expect)["message"]


def _route(connector: Connector, existing_rows: str | None) -> str:
    query = f"?existing_rows={existing_rows}" if existing_rows else ""
    return f"{connector.path}/offsets{query}"


def checkpoint(scenario: Scenario, name: str | None = None) -> dict[str, Any]:
    """The connector's checkpoint at the table's head. The table's property must agree."""
    table, key = scenario.catalog.load(name or scenario.table_name), "frazil.offsets"
    stored = history(table)[-1].summary[f"{key}.{scenario.name}"]
    assert table.properties[f"{key}.{scenario.name}"] == stored
    return json.loads(stored)


def changes(scenario: Scenario, name: str | None = None) -> list[tuple[int | None, ...]]:
    """The epoch, partition, `from` and `to` of each change that the table has taken."""
    taken = checkpoint(scenario, name)["topics"][scenario.topic].get("changes", [])
    return [(c["epoch"], c["partition"], c["from"], c["to"]) for c in taken]


def audited_ids(scenario: Scenario, name: str | None = None) -> list[int]:
    """As `Scenario.ids`, for a table whose files and totals must be in order."""
    table = scenario.catalog.load(name or scenario.table_name)
    assert file_faults(table) + summary_faults(table) == []
    return scenario.ids(name)


def replaced_ids(table: Table) -> list[list[int]]:
    """The ids under each tag that a `replace` has left, oldest first."""
    found = []
    for snapshot in history(table):
        if tag := table.refs().get(f"{TAG_PREFIX}{snapshot.snapshot_id}"):
            assert (tag.snapshot_ref_type, tag.snapshot_id) == ("tag", snapshot.snapshot_id)
            rows = table.scan(snapshot_id=tag.snapshot_id).to_arrow()
            found.append(sorted(rows["id"].to_pylist()))
    assert len(found) == sum(name.startswith(TAG_PREFIX) for name in table.refs())
    return found
