"""What is special to the example sink, and the tutorial that builds it."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal
from uuid import UUID

from schemas import EVENT, array, decimal, event, logical, map_of, optional, record
from sinks import EXAMPLES, Sqlite

REF = UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")
NANOS = logical("long", "local-timestamp-nanos")

# Each is the Avro type, what is sent and what is stored.
VALUES = {
    "id": ("long", -(2**63), -(2**63)),
    "flag": ("boolean", True, 1),
    "ratio": ("double", 0.1, 0.1),
    "nan": ("double", float("nan"), "NaN"),
    "digits": ("string", "007", "007"),
    "blob": ("bytes", b"\x00\xff", b"\x00\xff"),
    "absent": (optional("string"), None, None),
    "ref": (logical("string", "uuid"), REF, str(REF)),
    "price": (decimal(38, 2), Decimal(f"{'9' * 36}.10"), f"{'9' * 36}.10"),
    "day": (logical("int", "date"), date(2026, 1, 1), "2026-01-01"),
    "at": (logical("long", "timestamp-micros"), -1, "1969-12-31 23:59:59.999999+0000"),
    "nested": (
        record("Box", times=array(NANOS), blobs=map_of("bytes")),
        {"times": [1], "blobs": {"ís": b"\xff"}},
        '{"times": ["1970-01-01 00:00:00.000000001"], "blobs": [["ís", "/w=="]]}',
    ),
}


def test_the_tutorial_shows_the_whole_example_as_it_is():
    page = (EXAMPLES.parent / "plugin-tutorial.md").read_text()
    example = (EXAMPLES / "sqlite_sink.py").read_text()

    blocks = re.findall(r"^```python\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)

    assert "".join(blocks).split() == example.split()
    assert [block for block in blocks if block not in example] == []


def test_values_that_sqlite_cannot_hold_become_exact_text(scenario):
    scenario.create_topic()
    schema, sent, stored = ({name: case[n] for name, case in VALUES.items()} for n in range(3))
    scenario.producer.send(scenario.topic, record("All", **schema), [sent])
    sink = Sqlite(scenario)

    sink.start()

    assert sink.await_rows(1) == [stored]


def test_names_are_quoted_and_those_that_sqlite_would_confuse_are_rejected(scenario):
    scenario.create_topic()
    odd = 'a"); DROP TABLE _checkpoints; --'
    values = [{"id": 0, odd: 1, "select": 2}, {"id": 1, "twin": 3, "TWIN": 4}, {"id": 2}]
    envelopes = [
        {
            "schema": {"type": "struct", "fields": [{"field": f, "type": "int64"} for f in value]},
            "payload": value,
        }
        for value in values
    ]
    scenario.producer.send_raw(scenario.topic, [json.dumps(e).encode() for e in envelopes])
    sink = Sqlite(scenario)
    as_json = {"value.converter": "json", "value.converter.schema.registry.url": None}

    connector = sink.start(as_json)

    trace = connector.await_failure()
    assert all(part in trace for part in ("differ only in case", "offset 1")), trace
    assert sink.rows() == values[:1]
    connector.reconfigure(sink.full_config(as_json | {"errors.tolerance": "all"}))
    assert sink.await_rows(2) == [values[0], {"id": 2, odd: None, "select": None}]


def test_each_topic_has_a_table_and_each_connector_a_checkpoint(scenario):
    other, second_topic = scenario.sibling(), f"{scenario.name}.more"
    scenario.create_topic()
    other.create_topic()
    scenario.kafka.create_topic(second_topic)
    scenario.producer.send(second_topic, EVENT, [event(-1)])
    sink, others = Sqlite(scenario), Sqlite(other)

    worker = sink.start({"topics": f"{scenario.topic},{second_topic}"}).worker
    others.create(worker)

    sink.prove_recovery()
    others.prove_recovery()
    assert scenario.wait_for("the second table", lambda: sink.rows(second_topic)) == [event(-1)]
    assert {row["connector"] for row in sink.rows("_checkpoints")} == {scenario.name, other.name}


def test_pending_rows_hold_no_lock_and_a_locked_database_is_waited_for(scenario):
    scenario.create_topic()
    sink = Sqlite(scenario)
    sink.produce(10)
    connector = sink.start(sink.untimed())
    scenario.await_read()

    with closing(sqlite3.connect(sink.path, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        connector.worker.request("POST", f"{connector.path}/commit")
        connector.await_waiting_for("database is locked")

    sink.commit_everything(connector)
