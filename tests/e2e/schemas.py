"""Short ways to write Avro schemas, and the numbered events that most tests send."""

import io
from typing import Any

import fastavro
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField, StringType

from stack.producer import AvroSchema


def record(name: str, /, **fields: AvroSchema) -> dict[str, Any]:
    """A record. A field whose union starts with null defaults to null."""
    declared = []
    for field, kind in fields.items():
        default = {"default": None} if isinstance(kind, list) and kind[0] == "null" else {}
        declared.append({"name": field, "type": kind, **default})
    return {"type": "record", "name": name, "fields": declared}


def described(schema: dict[str, Any], field: str, **attributes: Any) -> dict[str, Any]:
    """The record with more attributes, such as a doc or aliases, on one field."""
    fields = [f | attributes if f["name"] == field else f for f in schema["fields"]]
    return schema | {"fields": fields}


def optional(kind: AvroSchema) -> AvroSchema:
    return ["null", kind]


def array(items: AvroSchema) -> AvroSchema:
    return {"type": "array", "items": items}


def map_of(values: AvroSchema) -> AvroSchema:
    return {"type": "map", "values": values}


def fixed(name: str, size: int, **attributes: Any) -> AvroSchema:
    return {"type": "fixed", "name": name, "size": size, **attributes}


def logical(base: str, meaning: str) -> AvroSchema:
    return {"type": base, "logicalType": meaning}


def decimal(precision: int, scale: int) -> AvroSchema:
    return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}


def encode(schema: AvroSchema, value: object) -> bytes:
    """Avro's binary encoding, with no framing."""
    datum = io.BytesIO()
    fastavro.schemaless_writer(datum, schema, value)
    return datum.getvalue()


EVENT = record("Event", id="long", note="string")
TAGGED_EVENT = record("Event", id="long", tag=optional("string"), note="string")
EVENT_COLUMNS = Schema(NestedField(1, "id", LongType()), NestedField(2, "note", StringType()))
ORDER = record("Order", id="long", kind=optional("string"))


def event(number: int) -> dict[str, Any]:
    return {"id": number, "note": f"event {number}"}


def tagged_event(number: int) -> dict[str, Any]:
    return {**event(number), "tag": f"tag {number}"}
