"""A placeholder for a large value that did not change stands for the stored value."""

import json

import pytest

from changes import (
    DEBEZIUM,
    PARTITION_BY,
    TRANSFORM,
    UPSERT,
    VERSION_COLUMN,
    Feed,
    debezium,
    format_version,
    put,
)
from schemas import array, map_of, optional, record

PLACEHOLDER = "__debezium_unavailable_value"
OPTION = "iceberg.tables.cdc-unavailable-value"
DOCUMENT = record("Document", id="long", qty="long", body=optional("string"), depot="string")


def change(op, number, qty, body=PLACEHOLDER, depot="east", **options):
    after = {"id": number, "qty": qty, "body": body, "depot": depot}
    return debezium(op, after, row=DOCUMENT, **options)


def test_the_stored_value_is_kept_in_each_type_of_column(scenario):
    raw = PLACEHOLDER.encode()
    columns = {
        "text": ("string", "long text", PLACEHOLDER),
        "blob": ("bytes", b"\x00\xff", raw),
        "texts": (array("string"), ["a", "b"], [PLACEHOLDER]),
        "blobs": (array("bytes"), [b"a", b""], [raw]),
        "ints": (array("int"), [1, 2], list(raw)),
        "longs": (array("long"), [1 << 40], list(raw)),
        "pairs": (map_of("string"), {"a": "b"}, {PLACEHOLDER: PLACEHOLDER}),
        "hstore": (
            "string",
            '{"a":"b"}',
            json.dumps({PLACEHOLDER: PLACEHOLDER}, separators=(",", ":")),
        ),
    }
    kinds, stored, unchanged = (
        {name: column[part] for name, column in columns.items()} for part in range(3)
    )
    row = record("Wide", id="long", qty="long", **kinds)
    # These only resemble the placeholder.
    similar = stored | {"text": f"{PLACEHOLDER}!", "texts": [PLACEHOLDER, "b"], "blob": raw[:-1]}
    feed = Feed(scenario, DEBEZIUM)
    feed.apply(*(debezium("c", {"id": n, "qty": 1} | stored, row=row) for n in (1, 2, 3)))

    feed.apply(
        debezium("u", {"id": 1, "qty": 2} | unchanged, row=row),
        debezium("u", {"id": 2, "qty": 2} | unchanged | {"text": "new"}, row=row),
        debezium("u", {"id": 3, "qty": 2} | similar, row=row),
    )

    assert feed.rows("id", "qty", *columns, java=True) == [
        (number, 2, *values.values())
        for number, values in enumerate([stored, stored | {"text": "new"}, similar], 1)
    ]


@pytest.mark.parametrize(
    "config",
    [
        DEBEZIUM,
        DEBEZIUM | format_version(3) | {"tasks.max": "2", "iceberg.tables.default-sort-by": "qty"},
        DEBEZIUM | {VERSION_COLUMN: "qty"},
        TRANSFORM,
    ],
    ids=["format", "v3-sorted", "versioned", "transform"],
)
def test_the_value_is_kept_through_chains_of_updates_and_moves(scenario, config):
    feed = Feed(scenario, config | {PARTITION_BY: "depot"})
    feed.apply(*(change("c", number, 1, f"text {number}") for number in (1, 2, 3)))
    feed.apply(change("c", 4, 1, None))

    feed.apply_at_once(
        *(change("u", 1, 2), change("u", 1, 3, depot="west"), change("u", 1, 4, depot="north")),
        *(change("u", 2, 2), change("u", 2, 3, "edited"), change("u", 2, 4)),
        *(change("u", 3, 2), change("u", 3, 3, "replaced")),
        change("u", 4, 2),
        *(change("c", 5, 1, "text 5"), change("u", 5, 2, depot="west")),
    )
    feed.lose_index()
    feed.apply(change("u", 1, 5, depot="south"))

    assert feed.rows("id", "qty", "body", "depot") == [
        (1, 5, "text 1", "south"),
        (2, 4, "edited", "east"),
        (3, 3, "replaced", "east"),
        (4, 2, None, "east"),
        (5, 2, "text 5", "west"),
    ]


def test_a_placeholder_without_a_stored_row_is_rejected(scenario):
    old = {"id": 2, "qty": 1, "body": None, "depot": ""}
    feed = Feed(scenario, DEBEZIUM | scenario.tolerant())
    feed.apply(*(change("c", number, 1, f"text {number}") for number in (1, 2, 3)))

    feed.apply(
        change("u", 9, 2),
        change("u", 1, 2),
        debezium("d", before=old, row=DOCUMENT),
        change("u", 2, 2),
        change("u", 13, 2, before=old | {"id": 3}),
        change("c", 4, 1, "text 4"),
    )

    # The rejected change of key leaves the old key's row alone.
    assert feed.rows("id", "qty", "body") == [(1, 2, "text 1"), (3, 1, "text 3"), (4, 1, "text 4")]
    feed.assert_rejected(dict.fromkeys((3, 6, 7), "unchanged"))
    assert all("REPLICA IDENTITY FULL" in reason for reason in feed.reasons().values())


def test_without_tolerance_it_stops_the_connector_behind_the_records_before_it(scenario):
    feed = Feed(scenario, DEBEZIUM | {"iceberg.control.commit.interval-ms": "300"})
    feed.send(change("c", 1, 1, "text"), change("u", 9, 2), change("c", 2, 1, "text"))

    trace = feed.connector.await_failure()

    assert "offset 1" in trace
    assert "REPLICA IDENTITY FULL" in trace
    assert feed.rows() == [(1, 1)]


@pytest.mark.parametrize(
    ("option", "kept"), [(None, [PLACEHOLDER, "same"]), ("same", [PLACEHOLDER, "east"])]
)
def test_plain_upserts_have_a_placeholder_only_on_request(scenario, option, kept):
    feed = Feed(scenario, UPSERT | {OPTION: option})
    feed.apply(put(1, 0, "east"), put(2, 0, "east"))

    feed.apply(put(1, 1, PLACEHOLDER), put(2, 1, "same"))

    assert [depot for _, depot in feed.rows("id", "depot")] == kept
