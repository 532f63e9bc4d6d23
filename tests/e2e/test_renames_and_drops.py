"""A column keeps its id through renames, and an old writer undoes neither a rename nor a drop."""

import json

import pytest
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import StringType

from scenario import on_both_catalogs
from schemas import described, optional, record

DROP_UNUSED = {"iceberg.tables.drop-unused-columns": "true"}


def version(*fields, name="R", **aliases):
    """A record of an id and text fields. A keyword gives the aliases of that field."""
    schema = record(name, id="long", **dict.fromkeys(fields, "string"))
    for field, former_names in aliases.items():
        schema = described(schema, field, aliases=former_names)
    return schema


def step(schema, number):
    """A record of a version, in which each field holds its own name and the id, such as `a0`."""
    names = [field["name"] for field in schema["fields"]]
    return schema, {name: f"{name}{number}" for name in names} | {"id": number}


def start(scenario, versions, overrides=None):
    """Starts the connector. The versions are given oldest first."""
    scenario.create_topic()
    scenario.register(*versions)
    return scenario.start(overrides)


def send(scenario, *versions):
    """Commits a record of each version in turn, and returns each column but `id` as a list."""
    first = len(scenario.ids())
    rows = scenario.send_in_turn(*(step(v, n) for n, v in enumerate(versions, first)))
    return {name: [row[name] for row in rows] for name in rows[0] if name != "id"}


def restart(scenario, connector):
    """Leaves the table as the only memory of the versions seen so far."""
    assert connector.worker.terminate() == 0
    return scenario.restart()


def field_id(scenario, column):
    return scenario.table().schema().find_field(column).field_id


A, B_ONCE_A = version("a"), version("b", b=["a"])


@on_both_catalogs
def test_an_alias_renames_the_column_and_the_old_writer_follows_it(scenario):
    connector = start(scenario, [A, B_ONCE_A])
    send(scenario, A)
    original = field_id(scenario, "a")

    send(scenario, B_ONCE_A, A)
    restart(scenario, connector)

    assert send(scenario, A, B_ONCE_A) == {"b": ["a0", "b1", "a2", "a3", "b4"]}
    assert field_id(scenario, "b") == original


def test_an_old_writer_that_is_seen_last_gets_no_column_of_its_own(scenario):
    connector = start(scenario, [A, B_ONCE_A])
    send(scenario, B_ONCE_A)
    restart(scenario, connector)

    assert send(scenario, A, B_ONCE_A) == {"b": ["b0", "a1", "b2"]}


def test_a_name_that_is_used_again_gets_a_new_column(scenario):
    reuse = version("b", "a")
    connector = start(scenario, [A, B_ONCE_A, reuse])
    send(scenario, A, B_ONCE_A, reuse)
    restart(scenario, connector)

    assert send(scenario, A, reuse) == {
        "b": ["a0", "b1", "b2", "a3", "b4"],
        "a": [None, None, "a2", None, "a4"],
    }


def test_the_newest_version_may_rename_a_column_back(scenario):
    back = version("a", a=["b"])
    start(scenario, [A, B_ONCE_A, back])

    assert send(scenario, A, B_ONCE_A, back, B_ONCE_A, A) == {"a": ["a0", "b1", "a2", "b3", "a4"]}


def test_aliases_never_merge_two_columns(scenario):
    both, own, merged = version("a", "b"), version("b", b=["a"]), version("c", c=["a", "b"])
    start(scenario, [both], scenario.tolerant())
    send(scenario, both)

    schema, value = step(merged, 99)
    scenario.producer.send(scenario.topic, schema, [value])

    assert [letter["offset"] for letter in scenario.await_letters(1)] == [1]
    assert send(scenario, own) == {"a": ["a0", None], "b": ["b0", "b1"]}


def test_a_column_that_another_engine_renames_is_fed_until_its_name_is_taken(scenario):
    connector = start(scenario, [A])
    send(scenario, A)

    scenario.table().update_schema().rename_column("a", "label").commit()
    send(scenario, A)
    connector = restart(scenario, connector)
    assert send(scenario, A) == {"label": ["a0", "a1", "a2"]}

    scenario.table().update_schema().add_column("a", StringType()).commit()
    restart(scenario, connector)
    assert send(scenario, A) == {"label": ["a0", "a1", "a2", None], "a": [None, None, None, "a3"]}


def test_a_column_that_another_engine_drops_is_not_brought_back(scenario):
    writer = version("kept", "secret")
    connector = start(scenario, [writer])
    send(scenario, writer)

    scenario.table().update_schema().delete_column("secret").commit()
    send(scenario, writer)
    connector = restart(scenario, connector)

    assert send(scenario, writer) == {"kept": ["kept0", "kept1", "kept2"]}
    connector.worker.await_log("WARN.*secret")


def test_each_version_is_recorded_even_if_it_changes_no_column(scenario):
    first, second = version("a", "b"), version("b", "a")
    start(scenario, [first, second])

    send(scenario, first, second)

    table = scenario.table()
    assert len(table.schemas()) == 1
    for schema_id in scenario.register(first, second):
        stored = json.loads(table.properties[f"frazil.writer.R.{schema_id}"])
        assert (stored["v"], stored["columns"]) == (1, "1-3")


@pytest.mark.parametrize("newest_first", [False, True], ids=["oldest-first", "newest-first"])
def test_the_newest_version_alone_decides_which_columns_stay(scenario, newest_first):
    old, new = version("kept", "gone"), version("kept", "added")
    connector = start(scenario, [old, new], DROP_UNUSED)
    send(scenario, *([new, old] if newest_first else [old, new]))
    restart(scenario, connector)

    assert send(scenario, old) == {
        "kept": ["kept0", "kept1", "kept2"],
        "added": ["added0", None, None] if newest_first else [None, "added1", None],
    }


def test_a_dropped_name_that_comes_back_does_not_revive_old_values(scenario):
    first, without, again = version("a", "b"), version("a"), version("b", "a")
    start(scenario, [first, without, again], DROP_UNUSED)
    send(scenario, first)
    dropped = field_id(scenario, "b")

    assert send(scenario, without) == {"a": ["a0", "a1"]}
    assert send(scenario, again) == {"a": ["a0", "a1", "a2"], "b": [None, None, "b2"]}
    assert field_id(scenario, "b") > dropped


def test_an_unused_member_of_a_struct_is_dropped(scenario):
    old = record("R", id="long", box=record("Box", w="int", h=optional("int")))
    new = record("R", id="long", box=record("Box", w="int"))
    start(scenario, [old, new], DROP_UNUSED)

    rows = scenario.send_in_turn(
        (old, {"id": 0, "box": {"w": 1, "h": 2}}),
        (new, {"id": 1, "box": {"w": 3}}),
        (old, {"id": 2, "box": {"w": 5, "h": 6}}),
    )

    assert [row["box"] for row in rows] == [{"w": 1}, {"w": 3}, {"w": 5}]


def test_columns_that_something_else_needs_are_never_dropped(scenario):
    old, new = version("region", "rank", "shared", "unused"), version()
    other_type = version("shared", name="Other")
    partitioned = {"iceberg.tables.default-partition-by": "region"}
    start(scenario, [old, other_type, new], DROP_UNUSED | partitioned)
    send(scenario, old, other_type)
    scenario.table().update_sort_order().asc("rank", IdentityTransform()).commit()
    scenario.table().update_schema().add_column("foreign", StringType()).commit()

    assert send(scenario, new) == {
        "region": ["region0", None, None],
        "rank": ["rank0", None, None],
        "shared": ["shared0", "shared1", None],
        "foreign": [None, None, None],
    }


def test_a_version_without_the_identifier_is_rejected_and_drops_nothing(scenario):
    old, new = version("key", "a"), version("a")
    keyed = {"iceberg.tables.default-id-columns": "key"}
    start(scenario, [old, new], DROP_UNUSED | keyed | scenario.tolerant())
    send(scenario, old)

    scenario.producer.send(scenario.topic, new, [{"id": 99, "a": "keyless"}])

    (letter,) = scenario.await_letters(1)
    assert "key" in letter["reason"]
    assert send(scenario, old) == {"key": ["key0", "key1"], "a": ["a0", "a1"]}


def test_a_schema_that_is_known_only_by_its_guid_drops_nothing(scenario):
    old, new = version("a", "b"), version("a")
    start(scenario, [old, new], DROP_UNUSED)
    send(scenario, old)

    scenario.producer.send(scenario.topic, new, [{"id": 1, "a": "a1"}], guid_in_header=True)

    assert [row["b"] for row in scenario.await_rows(2)] == ["b0", None]
