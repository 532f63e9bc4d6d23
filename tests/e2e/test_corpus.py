"""Public Avro files that other programs wrote come back from a table as fastavro reads them."""

import io
import json
import os
from pathlib import Path

import fastavro
import pytest

from avro_model import assert_same_rows, expected_rows, split_container
from changes import DEBEZIUM, TRANSFORM, Feed, format_version
from scenario import on_both_catalogs, on_shared_catalogs
from schemas import encode
from stack.producer import framed
from stack.tables import read_rows, read_rows_in_java

CORPUS = Path(os.environ["FRAZIL_CORPUS"])

CONTAINERS = sorted(CORPUS.glob("*/*.avro"))


def send(scenario, schema, datums):
    """Sends encoded records, or None for a tombstone, and returns the rows that they should be."""
    schema_id = scenario.producer.register(f"{scenario.topic}-value", schema).schema_id
    payloads = [None if datum is None else framed(schema_id, datum) for datum in datums]
    scenario.producer.send_raw(scenario.topic, payloads)
    return list(expected_rows(schema, [datum for datum in datums if datum is not None]))


def ingest_and_compare(scenario, schema, datums):
    scenario.create_topic()
    expected = send(scenario, schema, datums)
    scenario.start()

    assert expected
    assert_same_rows(read_rows(scenario.await_table(len(expected))), expected)
    return expected


@on_both_catalogs
@pytest.mark.parametrize("path", CONTAINERS, ids=lambda path: path.stem)
def test_a_container_file_comes_back_equal(scenario, path):
    ingest_and_compare(scenario, *split_container(path))


@on_shared_catalogs
@pytest.mark.parametrize("path", CONTAINERS, ids=lambda path: path.stem)
def test_a_container_file_survives_a_kill_and_a_rival(scenario, path):
    def in_group(name):
        return {"consumer.override.group.id": f"{scenario.name}-{name}"}

    scenario.create_topic()
    contents = split_container(path)
    expected = send(scenario, *contents)
    # Both have written the same records. One is killed just after its commit, and one wakes late.
    late = scenario.start_until("snapshot.before-commit", in_group("late"), data_dir="late")
    scenario.start_until("snapshot.after-commit", in_group("killed"), data_dir="killed").kill()
    late.wake()
    rivals = [late, scenario.restart(data_dir="killed").worker]

    expected += send(scenario, *contents)

    scenario.await_table(len(expected))
    for rival in rivals:
        rival.terminate()
    assert_same_rows(read_rows(scenario.table()), expected)


@on_both_catalogs
def test_avros_interop_schema_comes_back_equal(scenario):
    schema = json.loads((CORPUS / "apache-avro/interop.avsc").read_text())
    leaf = {"label": "leaf", "children": []}
    datum = {
        "intField": 12,
        "longField": 15234324,
        "stringField": "hey",
        "boolField": True,
        "floatField": 1234.0,
        "doubleField": -1234.0,
        "bytesField": b"12312adf",
        "nullField": None,
        "arrayField": [5.0, 0.0, 12.0],
        "mapField": {"a": {"label": "a"}, "bee": {"label": "cee"}},
        "enumField": "C",
        "fixedField": b"1019181716151413",
        "recordField": {"label": "root", "children": [{"label": "é", "children": [leaf, leaf]}]},
    }
    datums = [encode(schema, {**datum, "unionField": branch}) for branch in (True, 12.5, [b"\xff"])]

    expected = ingest_and_compare(scenario, schema, datums)

    assert_same_rows(read_rows_in_java(scenario.catalog, scenario.table_name), expected)


def debezium_column(index):
    """The schema and the values of the keys (0) or of the values (1). None is a tombstone."""
    # Each line is a key and a value, split by "^". The first holds their schemas.
    lines = (CORPUS / "debezium/postgres-orders.txt").read_text().splitlines()
    schema_text, *texts = [line.split("^")[index] for line in lines]
    schema = json.loads(schema_text)
    return schema, [
        next(fastavro.json_reader(io.StringIO(text), schema)) if text else None for text in texts
    ]


@on_both_catalogs
def test_debezium_change_events_come_back_equal(scenario):
    schema, events = debezium_column(1)
    datums = [event and encode(schema, event) for event in events]

    expected = ingest_and_compare(scenario, schema, datums)

    assert_same_rows(read_rows_in_java(scenario.catalog, scenario.table_name), expected)


@pytest.mark.parametrize(
    "config",
    [DEBEZIUM, DEBEZIUM | {"iceberg.tables.default-version-column": "source.lsn"}, TRANSFORM],
    ids=["format", "format-by-lsn", "transform"],
)
def test_debezium_change_events_make_a_mirror(scenario, config):
    (key_schema, keys), (schema, events) = debezium_column(0), debezium_column(1)
    changes = [
        ((key_schema, key), event and (schema, event))
        for key, event in zip(keys, events, strict=True)
    ]
    columns = ("order_id", "customer_name", "product_id")
    feed = Feed(scenario, config | format_version(2 if config is TRANSFORM else 3))

    feed.apply(*changes[:3])
    feed.apply(changes[3])
    assert feed.rows(*columns) == [(1, "Bob", 3), (2, "Alice", 2), (3, "Alice", 2)]

    feed.apply(*changes[4:])
    assert feed.rows(*columns, java=True) == [(2, "Alice", 2), (3, "Alice", 2)]
    assert scenario.table().schema().identifier_field_names() == {"order_id"}
