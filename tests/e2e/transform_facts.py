"""One form for what became of a record in Java and in Frazil: a flat mapping of facts.

    fate              kept
    topic             orders
    value.tags[0]     string 'new'      each datum that is not null
    type value.tags   array?            each part of a schema; `?` marks an optional one
    fields value      id, tags          each struct's members, in order

Data without a schema has facts of the first three kinds alone, since Java holds it in hash maps.
"""

from decimal import Decimal

import pyarrow as pa

LOGICAL = "org.apache.kafka.connect.data."
MILLIS_A_DAY = 86_400_000
# Frazil has no integers narrower than Iceberg's.
WIDENED = {"int8": "int32", "int16": "int32"}

ARROW_NAMES = {
    pa.bool_(): "boolean",
    pa.float32(): "float32",
    pa.float64(): "float64",
    pa.binary(): "bytes",
    pa.date32(): "Date",
    pa.time32("ms"): "Time",
    pa.time64("us"): "Time",
    **{
        pa.timestamp(unit, zone): "Timestamp" for unit in ("ms", "us") for zone in ("UTC", "+00:00")
    },
}


def java_facts(outcome, parts=("key", "value")):
    facts = {"fate": outcome["fate"]}
    if outcome["fate"] == "kept":
        facts["topic"] = outcome["topic"]
        for part in parts:
            facts.update(_java_part(part, *outcome[part]))
    return facts


def frazil_facts(topic, parts, like):
    """The facts of a kept record, whose key and value are Arrow structs or null.

    Their types count if Java's record, which has the facts `like`, has a schema there.
    """
    facts = {"fate": "kept", "topic": topic}
    for part, datum in parts.items():
        if datum.is_valid:
            facts.update(_arrow_data(part, datum))
            if f"fields {part}" in like:
                facts.update(_arrow_members(part, datum.type))
            if like.get(f"fields {part}") == "value" and f"type {part}.value" in facts:
                facts[f"type {part}.value"] = facts[f"type {part}.value"].removesuffix("?")
    return facts


def _java_part(path, schema, datum):
    if datum is None:
        return
    is_record = datum[0] == "struct" or (datum[0] == "map" and schema is None)
    if not is_record:
        # Frazil holds what is not a record in one column. A null there is a tombstone or a null
        # key, so it does not count whether the column is optional.
        datum = ["struct", [[["string", "value"], datum]]]
        schema = schema and {"type": "struct", "members": {"value": schema | {"optional": False}}}
    yield from _java_data(path, datum)
    if schema:
        yield from _java_members(path, schema)


def _java_members(path, schema):
    if schema["type"] == "struct":
        yield f"fields {path}", ", ".join(schema["members"])
    for name, member in schema["members"].items():
        kind = WIDENED.get(member["type"], member["type"])
        if member["name"].startswith(LOGICAL):
            kind = member["name"].removeprefix(LOGICAL)
            kind += f"({member['parameters']['scale']})" if kind == "Decimal" else ""
        yield f"type {path}.{name}", kind + "?" * member["optional"]
        yield from _java_members(f"{path}.{name}", member)


def _java_data(path, datum):
    match datum:
        case ["struct" | "map", members]:
            yield path, "object"
            for (_, name), member in members:
                yield from _java_data(f"{path}.{name}", member)
        case ["array", elements]:
            yield path, f"array of {len(elements)}"
            for index, element in enumerate(elements):
                yield from _java_data(f"{path}[{index}]", element)
        case ["float32" | "float64" as kind, text]:
            yield path, f"{kind} {float(text)!r}"
        case ["decimal" | "bytes" as kind, text]:
            yield path, f"{kind} {text}"
        case [kind, content]:
            yield path, f"{WIDENED.get(kind, kind)} {content!r}"


def _arrow_members(path, kind):
    if pa.types.is_struct(kind):
        members = {field.name: field for field in kind}
        yield f"fields {path}", ", ".join(field.name for field in kind)
    elif pa.types.is_map(kind):
        members = {"key": kind.key_field, "value": kind.item_field}
    else:
        members = {"element": kind.value_field} if pa.types.is_list(kind) else {}
    for name, field in members.items():
        yield f"type {path}.{name}", _arrow_name(field.type) + "?" * field.nullable
        yield from _arrow_members(f"{path}.{name}", field.type)


def _arrow_name(kind):
    if pa.types.is_decimal(kind):
        return f"Decimal({kind.scale})"
    if pa.types.is_nested(kind):
        return str(kind).partition("<")[0].replace("list", "array")
    return ARROW_NAMES.get(kind, str(kind))


def _arrow_data(path, datum):
    if not datum.is_valid:
        return
    match kind := _arrow_name(datum.type):
        case "struct":
            yield path, "object"
            for index, field in enumerate(datum.type):
                yield from _arrow_data(f"{path}.{field.name}", datum[index])
        case "map":
            yield path, "object"
            for entry in datum.values:
                yield from _arrow_data(f"{path}.{entry[0].as_py()}", entry[1])
        case "array":
            yield path, f"array of {len(datum)}"
            for index, element in enumerate(datum.values):
                yield from _arrow_data(f"{path}[{index}]", element)
        case "Date":
            yield path, f"instant {datum.value * MILLIS_A_DAY}"
        case "Time" | "Timestamp":
            yield path, f"instant {Decimal(datum.value) / {'ms': 1, 'us': 1000}[datum.type.unit]}"
        case "bytes":
            yield path, f"bytes {datum.as_py().hex()}"
        case _ if pa.types.is_decimal(datum.type):
            yield path, f"decimal {datum.as_py():f}"
        case _:
            yield path, f"{kind} {datum.as_py()!r}"
