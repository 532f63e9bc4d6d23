"""A table with a sort order gets files that are sorted as a whole, and say so."""

import math
import random
from functools import partial

from pyiceberg.table.sorting import NullOrder, SortDirection
from pyiceberg.transforms import IdentityTransform

from scenario import NO_TIMED_COMMITS, on_both_catalogs
from schemas import event, logical, optional, record
from stack.tables import ids_in, live_files, read_rows_in_java, rows_in, sort_order_of

SORT_BY = "iceberg.tables.default-sort-by"
BY_NOTE, BY_ID_DESC = {SORT_BY: "note"}, {SORT_BY: "id desc"}
NOTE, ID_DESC = "identity(note) asc nulls-first", "identity(id) desc nulls-last"

PARCEL = record(
    "Parcel",
    # A catalog numbers `width` after all the columns, so its id changes when the table is created.
    box=optional(record("Box", width=optional("int"))),
    id="long",
    rank=optional("int"),
    label=optional("string"),
    ratio="double",
    at=logical("long", "timestamp-micros"),
)
# The last two are in the other order in UTF-16.
LABELS = [None, "", "B", "a", "a\x00", "ab", "p" * 40 + "a", "p" * 40 + "b", "é", "\uffee", "🧊"]
RATIOS = [-math.inf, -1.5, -0.0, 0.0, 1e-300, 2.0, math.inf, math.nan]
MICROS_PER_HOUR = 3_600_000_000

# Each value of the option, and the sort order that it stands for.
ORDERS = {
    "rank": ["identity(rank) asc nulls-first"],
    "rank desc": ["identity(rank) desc nulls-last"],
    "rank asc nulls last": ["identity(rank) asc nulls-last"],
    "rank desc nulls first": ["identity(rank) desc nulls-first"],
    "label": ["identity(label) asc nulls-first"],
    "label desc, rank": ["identity(label) desc nulls-last", "identity(rank) asc nulls-first"],
    "ratio": ["identity(ratio) asc nulls-first"],
    "box.width desc": ["identity(box.width) desc nulls-last"],
    "day(at), rank desc": ["day(at) asc nulls-first", "identity(rank) desc nulls-last"],
    "bucket(id, 4), id desc": ["bucket[4](id) asc nulls-first", ID_DESC],
}


def parcel(number):
    dice = random.Random(number)
    return {
        "box": dice.choice([None, {"width": None}, *({"width": n} for n in range(-2, 3))]),
        "id": number,
        "rank": dice.choice([None, -(2**31), -1, 0, 1, 256, 2**31 - 1]),
        "label": dice.choice(LABELS),
        "ratio": dice.choice(RATIOS),
        "at": dice.randrange(-60, 60) * MICROS_PER_HOUR,
    }


def in_order(table, rows):
    """The rows in the table's sort order, as PyIceberg has it. Equal keys stay as they came."""
    for field in reversed(table.sort_order().fields):
        is_descending = field.direction == SortDirection.DESC
        rows = sorted(rows, key=partial(sort_key, table.schema(), field), reverse=is_descending)
    return rows


def sort_key(schema, field, row):
    value = row
    for name in schema.find_column_name(field.source_id).split("."):
        value = None if value is None else value[name]
    if value is None:
        comes_first = field.null_order == NullOrder.NULLS_FIRST
        return (-1,) if comes_first == (field.direction == SortDirection.ASC) else (2,)
    if isinstance(value, float):
        return (1,) if math.isnan(value) else (0, value, math.copysign(1, value))
    return 0, field.transform.transform(schema.find_type(field.source_id))(value)


def check_new_events_are_sorted(scenario, fields):
    """Sends events, which must reach files in this sort order."""
    new = set(scenario.produce(120))
    table = scenario.await_each_once()
    assert sort_order_of(table) == fields
    files = [file for file in live_files(table) if new & set(ids_in(file))]
    assert max(file.record_count for file in files) > 1
    for file in files:
        assert (file.sort_order_id or 0) == table.sort_order().order_id
        assert rows_in(file) == in_order(table, [event(n) for n in sorted(ids_in(file))])


def await_sort_order(scenario, fields):
    scenario.wait_for(
        lambda: f"the sort order {fields}; it is {sort_order_of(scenario.table())}",
        lambda: sort_order_of(scenario.table()) == fields,
    )


@on_both_catalogs
def test_each_kind_of_key_sorts_the_whole_file_and_keeps_ties_in_arrival_order(scenario):
    names = {text: f"{scenario.namespace}.sorted_{n}" for n, text in enumerate(ORDERS)}
    options = {f"iceberg.table.{name}.sort-by": text for text, name in names.items()}
    options["iceberg.tables"] = ",".join(names.values())
    parcels = [parcel(number) for number in scenario.expect(300)]
    scenario.create_topic()
    connector = scenario.start(NO_TIMED_COMMITS | options)
    # Sorting batch by batch would not be enough.
    for first in range(0, 300, 100):
        scenario.producer.send(scenario.topic, PARCEL, parcels[first : first + 100])
        scenario.await_end(connector)

    connector.commit()

    columns = ("box", "id", "rank", "label")
    for text, name in names.items():
        table = scenario.await_table(300, name)
        assert sort_order_of(table) == ORDERS[text]
        (file,) = live_files(table)
        assert file.sort_order_id == table.sort_order().order_id != 0
        expected = [{column: row[column] for column in columns} for row in in_order(table, parcels)]
        assert rows_in(file, *columns) == expected, text


def test_each_partitions_file_is_sorted_across_tasks_and_schema_versions(scenario):
    options = {"tasks.max": "2", "iceberg.tables.default-partition-by": "bucket(id, 3)"}
    scenario.create_topic(2)
    tagged = []
    for _ in range(3):
        tagged += scenario.produce(20, tagged=True)
        scenario.produce(20)

    scenario.commit_to_the_end(scenario.start(NO_TIMED_COMMITS | BY_ID_DESC | options))

    files = live_files(scenario.await_each_once())
    assert sorted(file.partition[0] for file in files) == [0, 1, 2]
    for file in files:
        assert rows_in(file) == [
            event(n) | {"tag": f"tag {n}" if n in tagged else None}
            for n in sorted(ids_in(file), reverse=True)
        ]


@on_both_catalogs
def test_a_changed_option_sorts_new_files_and_leaves_the_old_ones_their_order(scenario):
    scenario.create_topic()
    connector = scenario.start(BY_NOTE)
    check_new_events_are_sorted(scenario, [NOTE])

    for options, fields in [(BY_ID_DESC, [ID_DESC]), (None, [])]:
        connector.reconfigure(scenario.config(options))
        await_sort_order(scenario, fields)
        if options:
            assert f"frazil.sort-by.{scenario.name}" in scenario.table().properties
        check_new_events_are_sorted(scenario, fields)

    files = live_files(scenario.table())
    orders = {number: file.sort_order_id or 0 for file in files for number in ids_in(file)}
    assert orders == {number: [1, 2, 0][number // 120] for number in range(360)}
    rows = read_rows_in_java(scenario.catalog, scenario.table_name)
    assert sorted(row["id"] for row in rows) == list(range(360))


def test_another_engines_order_is_followed_until_the_option_has_a_new_value(scenario):
    scenario.create_topic()
    connector = scenario.start(BY_NOTE)
    check_new_events_are_sorted(scenario, [NOTE])
    scenario.table().update_sort_order().desc("id", IdentityTransform()).commit()

    assert connector.worker.terminate() == 0
    connector = scenario.restart()
    check_new_events_are_sorted(scenario, [ID_DESC])

    # Without the option, an order that is not the connector's own stays too.
    connector.reconfigure(scenario.config())
    assert connector.worker.terminate() == 0
    connector = scenario.restart()
    check_new_events_are_sorted(scenario, [ID_DESC])

    connector.reconfigure(scenario.config({SORT_BY: "note desc"}))
    await_sort_order(scenario, ["identity(note) desc nulls-last"])
    check_new_events_are_sorted(scenario, ["identity(note) desc nulls-last"])


def test_a_misspelt_column_fails_the_connector_and_creates_no_table(scenario):
    scenario.create_topic()
    scenario.produce(1)

    trace = scenario.start({SORT_BY: "id, nott desc"}).await_failure()

    assert "nott" in trace
    assert scenario.catalog.find(scenario.table_name) is None
