"""Change events: an operation field, Debezium's envelopes, and truncates."""

import re
from datetime import UTC, datetime

import pytest

from changes import (
    DEBEZIUM,
    ID_COLUMNS,
    TRANSFORM,
    UPSERT,
    VERSION_COLUMN,
    Feed,
    debezium,
    format_version,
    item,
    key,
    put,
    tombstone,
    tuples,
)
from schemas import described, optional, record
from stack.tables import history, read_rows

ON_TRUNCATE = "iceberg.tables.on-truncate"
APPLY = {ON_TRUNCATE: "apply"}
BY_FIELD = {"iceberg.tables.cdc-field": "meta.op", ID_COLUMNS: "id"}
FLAGGED = record(
    "Item", id=optional("long"), qty=optional("long"), meta=record("Meta", op=optional("string"))
)

by_format_and_by_transform = pytest.mark.parametrize(
    "config", [DEBEZIUM, TRANSFORM], ids=["format", "transform"]
)


def flagged(op, number=None, qty=None):
    return None, (FLAGGED, {"id": number, "qty": qty, "meta": {"op": op}})


def creates(*numbers, **source):
    return [debezium("c", item(number, 0), **source) for number in numbers]


def rows_before_truncates(table):
    """The ids under each tag, oldest first."""
    tags = sorted(name for name in table.refs() if name != "main")
    assert all(re.fullmatch(r"frazil-before-truncate-\d{13}", name) for name in tags)
    assert all(table.refs()[name].snapshot_ref_type == "tag" for name in tags)
    return [sorted(row["id"] for row in read_rows(table, name)) for name in tags]


def test_each_spelling_of_an_operation_is_understood_and_others_are_rejected(scenario):
    upserts = ["i", "INSERT", "c", "Create", "r", "read", "U", "update", "upsert"]
    feed = Feed(scenario, BY_FIELD | scenario.tolerant())
    feed.apply(*(flagged("i", number, 0) for number in range(12)))

    feed.apply(
        *(flagged(op, 11, 1) for op in ("merge", "", None)),
        *(flagged(op, number, 1) for number, op in enumerate(upserts)),
        flagged("d", 9),
        flagged("DELETE", 10),
    )

    updated = [(number, 1, {"op": op}) for number, op in enumerate(upserts)]
    assert feed.rows("id", "qty", "meta") == [*updated, (11, 0, {"op": "i"})]
    feed.assert_rejected(dict.fromkeys((12, 13, 14), "operation"))


@pytest.mark.parametrize(("version", "id_columns"), [(2, None), (3, "id")])
def test_envelopes_make_a_mirror_with_the_columns_of_their_rows(scenario, version, id_columns):
    feed = Feed(scenario, DEBEZIUM | format_version(version) | {ID_COLUMNS: id_columns})
    feed.apply(*creates(1, 2, 3, 4, 5, 6, 7))
    feed.apply(debezium("r", item(5, 0)))

    feed.apply(
        debezium("c", item(5, 2)),
        debezium("u", item(1, 1)),
        # A delete needs its key in one place, unless the Kafka key is the table's.
        (None if id_columns else key(2), debezium("d", before=item(2))[1]),
        (key(3), debezium("d")[1]),
        # A change of key as one event, and as Debezium sends it.
        debezium("u", item(14, 1), before=item(4, 0)),
        *(debezium("d", before=item(6)), tombstone(6), debezium("c", item(16, 1))),
        debezium("u", item(7, 1), before=item(7, 0)),
    )

    assert feed.rows(java=True) == [(1, 1), (5, 2), (7, 1), (14, 1), (16, 1)]
    assert scenario.table().schema().column_names == ["id", "qty", "depot"]
    assert scenario.table().schema().identifier_field_names() == {"id"}


@by_format_and_by_transform
def test_a_column_that_the_source_gains_reaches_the_mirror(scenario, config):
    wider = record("Item", id="long", qty=optional("long"), colour=optional("string"))
    feed = Feed(scenario, config)
    feed.apply(*creates(1, 2, 3))

    feed.apply_at_once(
        debezium("u", item(1, 1)),
        debezium("u", {"id": 1, "qty": 2, "colour": "red"}, row=wider),
        debezium("d", before={"id": 2}, row=wider),
    )

    assert feed.rows("id", "qty", "colour") == [(1, 2, "red"), (3, 0, None)]


@by_format_and_by_transform
def test_what_is_no_change_event_is_rejected(scenario, config):
    feed = Feed(scenario, config | scenario.tolerant())

    feed.apply(
        *creates(1),
        debezium("x", item(1, 1)),
        debezium("m"),
        put(1, 2),
        (key(1), debezium("u")[1]),
        debezium("d"),
        *creates(2),
    )

    assert feed.rows() == [(1, 0), (2, 0)]
    feed.assert_rejected({1: "op", 2: "op", 3: "", 4: "", 5: ""})


@pytest.mark.parametrize("mirror_is_default", [True, False], ids=["log-opts-out", "mirror-opts-in"])
def test_one_connector_writes_a_change_log_and_its_mirror(scenario, mirror_is_default):
    mirror, log = scenario.table_name, f"{scenario.namespace}.log"
    config = {f"iceberg.table.{mirror}.cdc-format": "debezium"}
    if mirror_is_default:
        config = DEBEZIUM | UPSERT | {f"iceberg.table.{log}.upsert-mode-enabled": "false"}
    config |= {"iceberg.tables": f"{log},{mirror}", f"iceberg.table.{mirror}.on-truncate": "apply"}
    feed = Feed(scenario, config)
    feed.apply(*creates(9), debezium("t"), *creates(1, 2))
    feed.stop()
    feed.send(debezium("u", item(1, 1)), debezium("d", before=item(2)), tombstone(2))
    feed.restart(stop_at="snapshot.after-commit")
    feed.kill_at_failpoint()

    feed.restart()
    feed.apply(*creates(3))

    assert feed.rows() == [(1, 1), (3, 0)]
    assert [op for (op,) in feed.rows("op", name=log)] == sorted("ctccudc")
    table = scenario.catalog.load(log)
    assert [f.name for f in table.schema().fields] == ["before", "after", "source", "op", "ts_ms"]
    assert {snapshot.summary.operation.value for snapshot in history(table)} == {"append"}


def test_the_transform_flattens_envelopes_and_describes_each_change(scenario):
    apache = "org.apache.iceberg.connect.transforms.DebeziumTransform"
    feed = Feed(scenario, {"transforms": "cdc", "transforms.cdc.type": apache})

    feed.apply(
        debezium("r", item(1, 0)),
        debezium("c", item(2, 0), schema=None),
        debezium("u", item(1, 1), before=item(1, 0)),
        debezium("d", before=item(2, 0)),
        tombstone(2),
        debezium("t"),
    )

    rows = [row | row.pop("_cdc") for row in read_rows(scenario.table())]
    assert tuples(rows, "offset", "op", "id", "qty", "key", "source") == [
        (0, "I", 1, 0, {"id": 1}, "public.items"),
        (1, "I", 2, 0, {"id": 2}, "shop.items"),
        (2, "U", 1, 1, {"id": 1}, "public.items"),
        (3, "D", 2, 0, {"id": 2}, "public.items"),
        (5, "T", None, None, None, "public.items"),
    ]
    assert all(row["target"] == row["source"] for row in rows)
    assert {row["ts"] for row in rows} == {datetime(2026, 1, 1, 0, 0, 0, 123000, UTC)}
    feed.connector.await_skipped(tombstones=1)


def test_the_transforms_target_routes_changes_and_tombstones_are_skipped(scenario):
    routed = {
        "transforms.cdc.cdc.target.pattern": f"{scenario.namespace}.{{db}}_{{table}}",
        "iceberg.tables": None,
        "iceberg.tables.dynamic-enabled": "true",
        "iceberg.tables.route-field": "_cdc.target",
    }
    feed = Feed(scenario, TRANSFORM | APPLY | routed)
    feed.apply(*(change for table in "abc" for change in creates(1, 2, table=table)))

    feed.apply(
        debezium("d", before=item(1), table="a"),
        tombstone(1),
        debezium("u", item(2, 1), table="b"),
        debezium("t", table="c"),
    )

    mirrors = [feed.rows(name=f"{scenario.namespace}.public_{table}") for table in "abc"]
    assert mirrors == [[(2, 0)], [(1, 0), (2, 1)], []]


def test_a_truncate_stops_the_connector_until_it_is_told_what_to_do(scenario):
    feed = Feed(scenario, DEBEZIUM | scenario.tolerant())
    feed.send(*creates(1, 2, 3), debezium("t"), *creates(4))

    trace = feed.connector.await_failure()
    assert "offset 3" in trace
    assert "on-truncate" in trace
    assert feed.rows("id") == [(1,), (2,), (3,)]

    feed.reconfigure({ON_TRUNCATE: "skip"})
    feed.commit()
    assert feed.rows("id") == [(1,), (2,), (3,), (4,)]
    counts = feed.report("changes")
    assert (counts["truncates"], counts["skipped_truncates"]) == (0, 1)
    assert feed.reasons() == {}


@pytest.mark.parametrize(
    ("scenario", "config"),
    [("embedded", DEBEZIUM), ("rest", DEBEZIUM | format_version(3)), ("embedded", TRANSFORM)],
    indirect=["scenario"],
    ids=["v2", "v3", "transform"],
)
def test_a_truncate_empties_the_table_and_tags_what_was_there(scenario, config):
    feed = Feed(scenario, config | APPLY | {"tasks.max": "2"})
    feed.apply(*creates(1, 2, 9))
    feed.apply(debezium("d", before=item(9)))

    feed.apply(*creates(3), debezium("t"), *creates(4, 5), debezium("t"), *creates(2, 6))
    feed.apply(debezium("u", item(1, 1)), debezium("u", item(2, 1)))

    assert feed.rows(java=config is not TRANSFORM) == [(1, 1), (2, 1), (6, 0)]
    assert rows_before_truncates(scenario.table()) == [[1, 2, 3], [4, 5]]
    assert feed.report("changes")["truncates"] == 2


def test_a_truncate_removes_what_was_read_before_it_from_any_partition(scenario):
    feed = Feed(scenario, BY_FIELD | APPLY | {"tasks.max": "2"}, partitions=2)
    feed.send(flagged("i", 1, 0), partition=1)
    feed.await_read(1)

    feed.apply(flagged("TRUNCATE"), flagged("i", 2, 0))
    feed.apply(flagged("i", 3, 0), partition=1)

    assert feed.rows() == [(2, 0), (3, 0)]


@pytest.mark.parametrize(
    "failpoint", ["snapshot.after-commit", "snapshot.before-commit@2", "snapshot.after-commit@2"]
)
def test_a_kill_around_a_truncate_applies_it_once(scenario, failpoint):
    feed = Feed(scenario, DEBEZIUM | APPLY | {"iceberg.control.commit.interval-ms": "1000"})
    feed.send(*creates(1, 2, 3), debezium("t"), *creates(4))
    scenario.start_until(failpoint, feed.config).kill()

    feed.restart()
    feed.apply(*creates(5))

    assert feed.rows() == [(4, 0), (5, 0)]
    assert rows_before_truncates(scenario.table()) == [[1, 2, 3]]


def test_a_truncate_with_a_version_spares_newer_rows_and_bars_older_changes(scenario):
    feed = Feed(scenario, DEBEZIUM | APPLY | {VERSION_COLUMN: "source.lsn"}, partitions=2)
    feed.apply(*creates(1, lsn=10), *creates(2, lsn=20), *creates(3, lsn=30), partition=1)

    feed.apply(debezium("t", lsn=20))
    feed.apply(*creates(4, lsn=15), *creates(5, lsn=25), partition=1)
    feed.lose_index()
    feed.apply(*creates(6, lsn=19), *creates(1, lsn=21), partition=1)

    assert feed.rows("id", "_version") == [(1, 21), (3, 30), (5, 25)]


@by_format_and_by_transform
def test_a_null_in_a_row_image_is_not_replaced_by_the_fields_default(scenario, config):
    grade = [{"type": "string", "connect.default": "basic"}, "null"]
    row = described(record("Item", id="long", grade=grade), "grade", default="basic")
    grades = [(1, None), (2, "basic"), (3, ""), (4, "gold")]
    feed = Feed(scenario, config)
    feed.apply(*(debezium("c", {"id": n, "grade": grade}, row=row) for n, grade in grades))

    feed.apply(debezium("u", {"id": 4, "grade": None}, row=row))

    assert feed.rows("id", "grade") == [(1, None), (2, "basic"), (3, ""), (4, None)]
