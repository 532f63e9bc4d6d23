"""Producers change their schemas, old and new ones mix, and the table follows."""

import json
import re
from decimal import Decimal

from pyiceberg.schema import Schema
from pyiceberg.types import IntegerType, LongType, NestedField, StringType

from scenario import NO_TIMED_COMMITS, on_both_catalogs
from schemas import array, decimal, described, logical, map_of, optional, record
from stack.tables import live_files, read_rows_in_java

NEW_COLUMN = {"iceberg.tables.on-incompatible-change": "new-column"}
IGNORE_CASE = {"iceberg.tables.schema-case-insensitive": "true"}

ONE_BRANCH = record("R", id="long", x=["null", "string"])
TWO_BRANCHES = record("R", id="long", x=["null", "string", "long"])


def ingest(scenario, steps, config=None):
    scenario.create_topic()
    scenario.start(config)
    return scenario.send_in_turn(*steps)


def ingest_branches(scenario, steps):
    """Sends each `x` in turn. The name of its branch may come with it, in a tuple."""
    scenario.create_topic()
    scenario.start()
    for number, (schema, value) in enumerate(steps):
        payload = scenario.payload(schema, {"id": number, "x": value})
        scenario.producer.send_raw(scenario.topic, [payload])
        scenario.await_table(number + 1)


def types(table):
    return {field.name: str(field.field_type) for field in table.schema().fields}


def test_a_removed_field_stays_as_an_optional_column(scenario):
    full = record("R", id="long", tags=array("string"), qty="int")
    values = [{"id": n, "tags": ["a"], "qty": n} for n in range(3)]
    steps = [(full, values[0]), (record("R", id="long"), {"id": 1}), (full, values[2])]

    assert ingest(scenario, steps) == [values[0], {"id": 1, "tags": None, "qty": None}, values[2]]
    assert [field.required for field in scenario.table().schema().fields] == [True, False, False]


def test_an_old_writer_narrows_nothing_and_restores_no_doc(scenario):
    old = described(record("R", id="int", a="float", b=decimal(4, 1)), "id", doc="old")
    new = described(record("R", b=decimal(9, 1), id="long", a="double"), "id", doc="new")
    steps = [(old, 0), (new, 5_000_000_000), (old, 1)]

    rows = ingest(scenario, [(s, {"id": n, "a": 0.5, "b": Decimal("1.5")}) for s, n in steps])

    assert [(row["id"], row["a"], str(row["b"])) for row in rows] == [
        (n, 0.5, "1.5") for n in (0, 1, 5_000_000_000)
    ]
    assert types(scenario.table()) == {"id": "long", "a": "double", "b": "decimal(9, 1)"}
    assert scenario.table().schema().find_field("id").doc == "new"


@on_both_catalogs
def test_members_of_structs_lists_and_maps_are_added_widened_and_renamed(scenario):
    def parcel(item):
        box, line, slot = (item | {"name": name} for name in ("Box", "Line", "Slot"))
        return record("Parcel", id="long", box=box, lines=array(line), slots=map_of(slot))

    def value(number, **item):
        return {"id": number, "box": item, "lines": [item, item], "slots": {"k": item}}

    old = parcel(record("Item", qty="int", sku="string"))
    item = record("Item", lot="string", code="string", qty="long")
    new = parcel(described(item, "code", aliases=["sku"]))
    ingest(scenario, [(old, value(0, qty=1, sku="a"))])
    before = scenario.table().schema()

    scenario.send_in_turn(
        (new, value(1, qty=2**40, code="b", lot="L")), (old, value(2, qty=3, sku="c"))
    )

    rows = read_rows_in_java(scenario.catalog, scenario.table_name)
    assert sorted(rows, key=lambda row: row["id"]) == [
        value(0, qty=1, code="a", lot=None),
        value(1, qty=2**40, code="b", lot="L"),
        value(2, qty=3, code="c", lot=None),
    ]
    after = scenario.table().schema()
    for parent in ("box", "lines.element", "slots.value"):
        qty, code, lot = after.find_type(parent).fields
        assert (qty.field_type, lot.name, lot.required) == (LongType(), "lot", False)
        assert code.field_id == before.find_field(f"{parent}.sku").field_id


def test_list_elements_and_map_values_are_widened_and_made_optional(scenario):
    old = record("R", id="long", counts=array("int"), rates=map_of("float"))
    new = record("R", id="long", counts=array(optional("long")), rates=map_of(optional("double")))
    values = [
        {"id": 0, "counts": [1], "rates": {"a": 0.5}},
        {"id": 1, "counts": [2**40, None], "rates": {"a": 0.1, "b": None}},
    ]
    scenario.create_topic()
    scenario.start()

    for count, (schema, value) in enumerate(zip([old, new], values, strict=True), 1):
        scenario.producer.send(scenario.topic, schema, [value])
        scenario.await_table(count)

    rows = read_rows_in_java(scenario.catalog, scenario.table_name)
    assert sorted(rows, key=lambda row: row["id"]) == values


def test_a_nested_field_gets_its_column_while_its_parent_is_null_or_empty(scenario):
    def parcel(box, line):
        box, line = record("Box", w="int", **box), record("Line", sku="string", **line)
        return record("Parcel", id="long", box=optional(box), lines=array(line))

    old, new = parcel({}, {}), parcel({"h": optional("int")}, {"lot": optional("string")})
    hollow = [{"id": number, "box": None, "lines": []} for number in range(2)]
    filled = {"id": 2, "box": {"w": 1, "h": 2}, "lines": [{"sku": "a", "lot": "L"}]}

    ingest(scenario, [(old, hollow[0]), (new, hollow[1])])

    columns = scenario.table().schema()
    assert columns.find_type("box.h") == IntegerType()
    assert columns.find_type("lines.element.lot") == StringType()
    assert scenario.send_in_turn((new, filled)) == [*hollow, filled]


def test_two_tasks_take_alternating_versions_inside_one_commit(scenario):
    old = record("R", id="int", a="string")
    new = record("R", id="long", b=optional("string"), a="string")
    scenario.create_topic(2)
    expected = []
    for start in range(0, 10, 2):
        olds = [{"id": n, "a": f"old {n}"} for n in (start, start + 1)]
        news = [{"id": 5_000_000_000 + n, "b": "b", "a": f"new {n}"} for n in (start, start + 1)]
        scenario.producer.send(scenario.topic, old, olds, scenario.partitions)
        scenario.producer.send(scenario.topic, new, news, scenario.partitions)
        expected += [*(row | {"b": None} for row in olds), *news]

    table = scenario.commit_to_the_end(scenario.start(NO_TIMED_COMMITS | {"tasks.max": "2"}))

    assert len(table.snapshots()) == 1
    assert scenario.await_rows(20) == sorted(expected, key=lambda row: row["id"])
    assert types(scenario.table()) == {"id": "long", "a": "string", "b": "string"}


def test_old_and_new_versions_share_a_file(scenario):
    scenario.create_topic()
    tagged = []
    for _ in range(5):
        tagged += scenario.produce(2, tagged=True)
        scenario.produce(2)
    connector = scenario.start(NO_TIMED_COMMITS)
    scenario.await_read()

    connector.commit()

    assert len(live_files(scenario.table())) == 1
    rows = scenario.await_rows(20)
    assert {row["id"]: row["tag"] for row in rows if row["tag"]} == {n: f"tag {n}" for n in tagged}


def test_enum_symbols_are_stored_by_name_whatever_their_position(scenario):
    def graded(*symbols):
        return record("R", id="long", grade={"type": "enum", "name": "G", "symbols": [*symbols]})

    old, new = graded("LOW", "HIGH"), graded("NONE", "LOW", "MID", "HIGH")
    steps = [(old, "HIGH"), (new, "MID"), (new, "LOW"), (old, "LOW")]

    rows = ingest(scenario, [(s, {"id": n, "grade": v}) for n, (s, v) in enumerate(steps)])

    assert [row["grade"] for row in rows] == ["HIGH", "MID", "LOW", "LOW"]
    assert len(scenario.table().schemas()) == 1


def test_an_optional_field_that_grows_into_a_union_keeps_its_column(scenario):
    steps = [(ONE_BRANCH, "a"), (TWO_BRANCHES, 7), (TWO_BRANCHES, "b"), (ONE_BRANCH, "c")]

    rows = ingest(scenario, [(s, {"id": n, "x": v}) for n, (s, v) in enumerate(steps)])

    assert [row["x"] for row in rows] == ["a", None, "b", "c"]
    assert [row["x_long"] for row in rows] == [None, 7, None, None]


def test_a_record_keeps_its_column_when_a_lookalike_joins_the_union_ahead_of_it(scenario):
    card, bank = record("Card", id="long"), record("Bank", id="long")
    old = record("R", id="long", x=["null", card])
    new = record("R", id="long", x=["null", bank, card])
    steps = [(old, "Card"), (new, "Bank"), (new, "Card"), (old, "Card")]

    ingest_branches(scenario, [(s, (name, {"id": 10 + n})) for n, (s, name) in enumerate(steps)])

    rows = scenario.await_rows(4)
    assert [row["x"] for row in rows] == [{"id": 10}, None, {"id": 12}, {"id": 13}]
    assert [row["x_Bank"] for row in rows] == [None, {"id": 11}, None, None]


def test_strings_keep_their_column_when_an_enum_joins_the_union_ahead_of_them(scenario):
    grade = {"type": "enum", "name": "Grade", "symbols": ["LOW", "HIGH"]}
    new = record("R", id="long", x=["null", grade, "string"])

    ingest_branches(scenario, [(ONE_BRANCH, "a"), (new, ("Grade", "LOW")), (new, ("string", "b"))])

    rows = scenario.await_rows(3)
    assert [(row["x"], row["x_Grade"]) for row in rows] == [("a", None), (None, "LOW"), ("b", None)]


def test_a_list_whose_items_grow_into_a_union_goes_to_a_sibling_unasked(scenario):
    old = record("R", id="long", x=array("string"))
    new = record("R", id="long", x=array(["string", "long"]))

    ingest_branches(scenario, [(old, ["a"]), (new, ["b", 7]), (old, ["c"])])

    rows = read_rows_in_java(scenario.catalog, scenario.table_name)
    items = [{"string": "b", "long": None}, {"string": None, "long": 7}]
    assert sorted(rows, key=lambda row: row["id"]) == [
        {"id": 0, "x": ["a"], "x_list_struct": None},
        {"id": 1, "x": None, "x_list_struct": items},
        {"id": 2, "x": ["c"], "x_list_struct": None},
    ]


def test_an_old_writers_int_goes_into_the_unions_long_member(scenario):
    old = record("R", id="long", x=["null", "int"])
    new = record("R", id="long", x=["null", "long", "string"])
    scenario.register(old, new)

    ingest_branches(scenario, [(new, "a"), (old, 7), (old, None)])

    assert scenario.await_rows(3) == [
        {"id": 0, "x": {"long": None, "string": "a"}},
        {"id": 1, "x": {"long": 7, "string": None}},
        {"id": 2, "x": None},
    ]


def test_an_old_writers_plain_value_goes_into_the_unions_member(scenario):
    scenario.register(ONE_BRANCH, TWO_BRANCHES)
    steps = [(TWO_BRANCHES, 7), (ONE_BRANCH, "a"), (ONE_BRANCH, None)]

    rows = ingest(scenario, [(s, {"id": n, "x": v}) for n, (s, v) in enumerate(steps)])

    assert rows == [
        {"id": 0, "x": {"string": None, "long": 7}},
        {"id": 1, "x": {"string": "a", "long": None}},
        {"id": 2, "x": None},
    ]


def test_a_new_union_branch_shifts_no_value(scenario):
    old = record("R", id="long", reading=["null", "boolean", "double", "string"])
    new = record("R", id="long", reading=["null", "boolean", "long", "double", "string"])
    steps = [(old, "a"), (old, 0.5), (new, 7), (new, 1.5), (new, "b"), (old, True), (old, None)]

    rows = ingest(scenario, [(s, {"id": n, "reading": v}) for n, (s, v) in enumerate(steps)])

    assert rows.pop()["reading"] is None
    assert [{k: v for k, v in row["reading"].items() if v is not None} for row in rows] == [
        {"string": "a"},
        {"double": 0.5},
        {"long": 7},
        {"double": 1.5},
        {"string": "b"},
        {"boolean": True},
    ]


def test_an_empty_record_gets_its_column_with_its_first_field(scenario):
    old = record("R", id="long", ping=optional(record("Ping")))
    new = record("R", id="long", ping=optional(record("Ping", seq=optional("int"))))

    rows = ingest(scenario, [(old, {"id": 0, "ping": {}}), (new, {"id": 1, "ping": {"seq": 4}})])

    assert [row["ping"] for row in rows] == [None, {"seq": 4}]


def test_an_incompatible_type_is_rejected_with_the_column_and_both_types(scenario):
    columns, row = {"code": "int", "label": "string"}, {"id": 0, "code": 7, "label": "a"}
    # Avro's own rules allow the last two, but Iceberg has no such promotion.
    changes = [("code", "string", "K7"), ("code", "double", 0.5), ("label", "bytes", b"\xff")]
    original = record("R", id="long", **columns)
    ingest(scenario, [(original, row)], scenario.tolerant())

    for column, kind, value in changes:
        changed = record("R", id="long", **(columns | {column: kind}))
        scenario.producer.send(scenario.topic, changed, [row | {column: value}])

    for letter, (column, kind, _) in zip(scenario.await_letters(3), changes, strict=True):
        words = re.findall(r"\w+", letter["reason"].replace("binary", "bytes"))
        assert {column, columns[column], kind} <= set(words), letter["reason"]
    assert scenario.send_in_turn((original, row | {"id": 1})) == [row, row | {"id": 1}]
    assert len(scenario.table().schemas()) == 1


def test_a_new_field_with_a_partition_fields_name_is_rejected_and_the_table_goes_on(scenario):
    columns = {"id": "long", "at": logical("long", "timestamp-micros")}
    plain, clashing = record("R", **columns), record("R", **columns, at_day=optional("string"))
    daily = {"iceberg.tables.default-partition-by": "day(at)"}
    ingest(scenario, [(plain, {"id": 0, "at": 0})], daily | scenario.tolerant())

    scenario.producer.send(scenario.topic, clashing, [{"id": 1, "at": 0, "at_day": "Thursday"}])

    (letter,) = scenario.await_letters(1)
    assert letter["offset"] == 1
    assert "at_day" in letter["reason"]
    assert [row["id"] for row in scenario.send_in_turn((plain, {"id": 2, "at": 0}))] == [0, 2]
    assert scenario.table().schema().column_names == ["id", "at"]


def test_an_incompatible_type_goes_to_a_sibling_column_on_request(scenario):
    steps = [("int", 1), ("string", "K7"), ("double", 0.5), ("int", 2), ("string", "K8")]
    steps = [(record("R", id="long", code=kind), value) for kind, value in steps]

    rows = ingest(
        scenario, [(s, {"id": n, "code": v}) for n, (s, v) in enumerate(steps)], NEW_COLUMN
    )

    assert [(row["code"], row["code_string"], row["code_double"]) for row in rows] == [
        (1, None, None),
        (None, "K7", None),
        (None, None, 0.5),
        (2, None, None),
        (None, "K8", None),
    ]


def test_case_is_ignored_on_request_unless_that_is_ambiguous(scenario):
    key = NestedField(1, "id", LongType(), required=True)
    columns = Schema(key, NestedField(2, "qty", IntegerType()), identifier_field_ids=[1])
    mapping = [{"field-id": 1, "names": ["id"]}, {"field-id": 2, "names": ["qty"]}]
    properties = {"schema.name-mapping.default": json.dumps(mapping)}
    scenario.catalog.create_table(scenario.table_name, columns, properties=properties)
    scenario.create_topic()
    scenario.producer.send(scenario.topic, record("R", Id="long", QTY="int"), [{"Id": 1, "QTY": 2}])
    twice = record("R", Id="long", qty="int", QTY="int")
    scenario.producer.send(scenario.topic, twice, [{"Id": 2, "qty": 3, "QTY": 4}])

    trace = scenario.start(IGNORE_CASE).await_failure()

    assert "field QTY is ambiguous" in trace
    assert read_rows_in_java(scenario.catalog, scenario.table_name) == [{"id": 1, "qty": 2}]
    assert scenario.table().schema() == columns


def test_force_optional_spares_identifiers_and_map_keys(scenario):
    schema = record("R", id="long", name="string", counts=map_of("int"))
    config = {
        "iceberg.tables.schema-force-optional": "true",
        "iceberg.tables.default-id-columns": "id",
    }

    ingest(scenario, [(schema, {"id": 0, "name": "a", "counts": {}})], config)

    columns = scenario.table().schema()
    assert [field.required for field in columns.fields] == [True, False, False]
    assert not columns.find_type("counts").value_required
    assert columns.find_type("counts").key_type == StringType()
