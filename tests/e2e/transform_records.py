"""The topics that transforms are tried on. Each record has a label, by which results are told."""

import base64
import json
from dataclasses import dataclass

from stack.transform_oracle import Record

JSON = "org.apache.kafka.connect.json.JsonConverter"
STRING = "org.apache.kafka.connect.storage.StringConverter"
ODD_TEXT = 'é 日本 🧊 "q" \\ $1\t\n\x00.'
MILLIS = 1767323045678  # 2026-01-02T03:04:05.678Z


@dataclass(frozen=True)
class Topic:
    converters: dict[str, str]
    records: dict[str, Record]


def converters(kind):
    """The same converter for keys and values: "schema", "schemaless" or "string"."""
    config = {}
    for part in ("key", "value"):
        config[f"{part}.converter"] = STRING if kind == "string" else JSON
        if kind == "schemaless":
            config[f"{part}.converter.schemas.enable"] = "false"
    return config


def of(kind, **more):
    """A Connect schema from a type's name. `?` after the name makes it optional."""
    name, optional = kind.removesuffix("?"), kind.endswith("?")
    base = {"Date": "int32", "Time": "int32", "Timestamp": "int64", "Decimal": "bytes"}.get(name)
    if base:
        more |= {"name": f"org.apache.kafka.connect.data.{name}", "version": 1}
    if name == "Decimal":
        more["parameters"] = {"scale": "2"}
    return {"type": base or name, "optional": optional, **more}


def struct(kind="struct", /, **fields):
    schemas = {name: of(f) if isinstance(f, str) else f for name, f in fields.items()}
    return of(kind, fields=[schema | {"field": name} for name, schema in schemas.items()])


def cents(unscaled):
    return base64.b64encode(unscaled.to_bytes(12, signed=True)).decode()


def encode(datum, schema=None):
    if datum is None:
        return None
    body = {"schema": schema, "payload": datum} if schema else datum
    return json.dumps(body, ensure_ascii=False).encode()


def twins(data, schema=None):
    """A topic whose records have the same key and value, so that it serves both forms."""
    records = {label: Record(*[encode(datum, schema)] * 2) for label, datum in data.items()}
    return Topic(converters("schema" if schema else "schemaless"), records)


# Orders: a record of every kind of field

PLACE = struct("struct?", city="string?", geo=struct("struct?", lat="double", lon="double?"))
ORDER = struct(
    id="int64",
    qty="int32?",
    note="string?",
    paid="boolean?",
    price="double?",
    place=PLACE,
    tags=of("array?", items=of("string")),
    **{"a.b": "string?"},
    tiny="int8?",
    blob="bytes?",
    total="Decimal?",
    day="Date?",
    clock="Time?",
    at="Timestamp?",
) | {"name": "shop.Order"}
MAPPED = struct(id="int64", attrs=of("map?", keys=of("string"), values=of("int32?")))
ORDER_KEY = struct(id="int64", region="string?", at="int64?", shard=struct("struct?", n="int32"))
PLAIN = {
    "id": 1,
    "qty": 3,
    "note": "first",
    "paid": True,
    "price": 2.5,
    "place": {"city": "Oslo", "geo": {"lat": 59.9, "lon": 10.7}},
    "tags": ["new", "big"],
    "a.b": "dotted",
}
TYPED = {
    "tiny": -7,
    "blob": "AP8=",
    "total": cents(-12345),
    "day": 20455,
    "clock": 11045678,
    "at": MILLIS,
}
KEY = {"id": 1, "region": "north", "at": MILLIS, "shard": {"n": 4}}
TRACE = [("trace", b"abc"), ("void", None), ("trace", b"def")]


def orders(has_schema):
    full = PLAIN | TYPED if has_schema else PLAIN
    schemas = (ORDER, ORDER_KEY) if has_schema else (None, None)

    def order(value, key, **more):
        return Record(*map(encode, (value, key), schemas), **more)

    half = {"id": 3, "place": {"city": None, "geo": None}}
    odd = {"id": -(2**63), "note": ODD_TEXT, "paid": False, "price": -1e-7, "a.b": ""}
    records = {
        "full": order(full, KEY, headers=TRACE),
        "nulls": order(dict.fromkeys(full) | {"id": 2}, dict.fromkeys(KEY) | {"id": 2}),
        "inner nulls": order(full | half, KEY | {"id": 3}, headers=[("Trace", b"other")]),
        "tombstone": order(None, KEY | {"id": 4}, headers=TRACE[:1]),
        "odd": order(full | odd, KEY | {"region": ODD_TEXT}, timestamp=1798761599999),
        "no key": order(full | {"id": 6}, None, headers=TRACE[1:2], timestamp=1),
        "nothing": order(None, None),
    }
    if has_schema:
        mapped = encode({"id": 8, "attrs": {"x": 1, "y": None}}, MAPPED)
        records["another schema"] = Record(mapped, records["full"].key)
    return Topic(converters("schema" if has_schema else "schemaless"), records)


# Scalars: each record has one field that is not null, so that no failure hides another

SCALARS = {
    "int8": [0, -128, 127],
    "int16": [1, -32768, 300],
    "int32": [0, -5, 128, 70000, 16777217, -(2**31)],
    "int64": [0, 100, -129, 40000, 2**31, 2**53 + 1, 2**63 - 1],
    "float": [0.0, 1.5, -0.1, 1e7, 1e-4, 3e38],
    "double": [-0.0, 0.4, -2.9, 127.9, 100.0, 0.001, 1234567.125, 1e7, 1e-5, 3e9, 1e19, 1e300],
    "boolean": [True, False],
    "string": [
        *("0", "-12", "+7", "007", "200", "40000", "3000000000", "9223372036854775808"),
        *("1.5", "1e3", ".5", "2f", " 4 ", "0x10", "1_0", "NaN", "-Infinity", "inf", "1e400"),
        *("true", "TRUE", "false", "yes", "", "é"),
    ],
    "Date": [0, 20455, -1],
    "Time": [0, 11045678],
    "Timestamp": [0, 5, MILLIS, 20455 * 86400000, -1],
    "Decimal": [0, 5, -12345, 10**25],
    "bytes": ["", "AP8="],
}
SCHEMALESS_SCALARS = ("int64", "double", "boolean", "string")


def scalars(values, has_schema=True):
    data = {
        f"{kind} {datum}": {kind: cents(datum) if kind == "Decimal" else datum}
        for kind in values
        for datum in values[kind]
    }
    schema = struct(**{kind: f"{kind}?" for kind in values}) if has_schema else None
    return twins(data, schema)


# Times: the field `t` in each type that can hold one

INSTANTS = [0, MILLIS, -1, -86400001, 951782400000, 1798761599999, 1767268800000]
COUNTS = [0, 1, -1, -1500, 1767323045, MILLIS, MILLIS * 1000 + 901, MILLIS * 10**6 + 901234]
TEXTS = [
    "2026-01-02 03:04:05.678",
    "1969-12-31 23:59:59.999",
    "2026-1-2 3:4:5.6",
    "2026-01-02 03:04:05.678 and more",
    "2026-02-30 25:61:00.000",
    "2026-01-02",
    "2026-01-02T03:04:05Z",
    "2026-01-02T03:04:05+05:30",
    "2026-01-02T03:04:05.678-0800",
    "20260102030405",
    "Fri, 02 Jan 2026 03:04:05 GMT",
    "2 january 26 12:04 AM",
    "",
    "soon",
]


def times():
    columns = {
        "Timestamp": INSTANTS,
        "Date": [0, 20455, -1],
        "Time": [0, 11045678, 86399999],
        "int64": COUNTS,
        "string": TEXTS[:2],
        "int32": [5],
        "double": [1.5],
    }
    records = {}
    for kind, values in columns.items():
        for datum in [*values, None]:
            payload = encode({"id": 1, "t": datum}, struct(id="int32", t=f"{kind}?"))
            records[f"{kind} {datum}"] = Record(payload)
    return Topic(converters("schema"), records | {"tombstone": Record(None)})


def bare_values():
    values = {"int64": MILLIS, "string": "12", "double": 2.5, "boolean": True, "Timestamp": MILLIS}
    records = {kind: Record(*[encode(datum, of(kind))] * 2) for kind, datum in values.items()}
    array = encode([1, 2], of("array", items=of("int32")))
    return Topic(converters("schema"), records | {"array": Record(array, array)})


# Change events

ROW = struct("struct?", id="int64", note="string?")
SOURCE = struct(db="string", schema="string?", table="string")
ENVELOPE = struct(before=ROW, after=ROW, source=SOURCE, op="string", ts_ms="int64?")


def debezium(has_schema):
    def event(op, before, after, key=1, ts_ms=MILLIS, **source):
        source = {"db": "shop", "schema": "public", "table": "items"} | source
        value = {"before": before, "after": after, "source": source, "op": op, "ts_ms": ts_ms}
        schemas = (ENVELOPE, struct(id="int64")) if has_schema else (None, None)
        return Record(*map(encode, (value, key and {"id": key}), schemas))

    old, new = {"id": 1, "note": None}, {"id": 1, "note": ODD_TEXT}
    records = {
        "create": event("c", None, old),
        "read": event("r", None, new, schema=None),
        "update": event("u", old, new, table="{db}$1"),
        "delete": event("d", new, None),
        "tombstone": Record(None, event("d", new, None).key),
        "no key": event("c", None, new, key=None),
        "no time": event("c", None, new, ts_ms=None),
        "no row": event("d", None, None),
        "truncate": event("t", None, None, key=None),
        "unknown operation": event("x", None, new),
        "no envelope": Record(encode(old, ROW if has_schema else None)),
    }
    return Topic(converters("schema" if has_schema else "schemaless"), records)


def dms():
    def event(operation, timestamp="2026-01-02T03:04:05.678901Z"):
        names = {"schema-name": "shop", "table-name": "items"}
        metadata = {"operation": operation, "timestamp": timestamp, **names}
        return {"data": {"id": 1, "note": ODD_TEXT}, "metadata": metadata}

    data = {name: event(name) for name in ("load", "insert", "update", "delete")}
    data |= {
        "whole seconds": event("insert", "2026-01-02T03:04:05Z"),
        "bad time": event("insert", "soon"),
        "no operation": event(None),
        "control": {"control": {"kind": "create"}, "metadata": event("create-table")["metadata"]},
        "no metadata": {"data": {"id": 1}},
        "tombstone": None,
    }
    return twins(data)


JSON_TEXTS = {
    "scalars": '{"i": 1, "l": 3000000000, "d": 1.5, "s": "é\\n", "b": true, "n": null}',
    "other types": '{"s": 1, "i": "one"}',
    "huge": '{"big": 123456789012345678901234567890, "e": 1e2}',
    "objects": '{"o": {"i": 1, "s": "x", "n": null, "d": 1.50, "o": {"a": [1, "b"]}}}',
    "arrays": '{"i": [1, 2], "s": ["a"], "o": [{"a": 1}], "nested": [[1], [2, 3]]}',
    "mixed arrays": '{"m": [1, "a", {"k": 1}], "n": [1, 2.5], "nested": [[1], ["a"]]}',
    "null element": '{"id": 1, "a": [1, null]}',
    "empties": '{"id": 1, "a": [], "o": {}, "s": "", "nested": [[]]}',
    "repeated name": '{"a": 1, "b": 2, "a": 3}',
    "array": "[1]",
    "number": "5",
    "broken": '{"a": ',
    "empty": "",
}


def strings(texts):
    records = {label: Record(*[text.encode()] * 2) for label, text in texts.items()}
    return Topic(converters("string"), records | {"tombstone": Record(None, b"7")})


DEFAULTED = struct(id="int32", qty=of("int32?", default=7), note=of("string?", default="none"))


def defaults(converter_fills):
    topic = twins({"set": {"id": 1, "qty": 2, "note": "a"}, "null": {"id": 2}}, DEFAULTED)
    filling = {"value.converter.replace.null.with.default": converter_fills}
    return Topic(topic.converters | filling, topic.records)


TOPICS = {
    "orders": orders(has_schema=True),
    "loose-orders": orders(has_schema=False),
    "scalars": scalars(SCALARS),
    "loose-scalars": scalars({kind: SCALARS[kind] for kind in SCHEMALESS_SCALARS}, False),
    "bare": bare_values(),
    "strings": strings({"number": "12", "date": "2026-01-02", "odd": ODD_TEXT, "empty": ""}),
    "times": times(),
    "instants": twins({str(t): {"t": t} for t in INSTANTS}, struct(t="Timestamp")),
    "loose-times": twins({str(t): {"id": 1, "t": t} for t in [*COUNTS, None]}),
    "time-texts": twins({text: {"t": text} for text in TEXTS}, struct(t="string")),
    "defaults": defaults("true"),
    "kept-nulls": defaults("false"),
    "debezium": debezium(has_schema=True),
    "loose-debezium": debezium(has_schema=False),
    "dms": dms(),
    "json-texts": strings(JSON_TEXTS),
}
