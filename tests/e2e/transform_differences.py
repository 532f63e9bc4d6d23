"""Where Frazil's transforms differ from Java's on purpose. The comparison allows nothing else.

docs/transforms.md and docs/converters.md tell users of each.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Difference:
    """`cases` and `records` are shell patterns.

    `change` makes Frazil's facts from Java's, and from those of the record before any transform.
    """

    reason: str
    cases: list[str]
    records: list[str]
    change: Callable[[dict, dict], dict]


def rejected(_facts, _untouched):
    return {"fate": "TRANSFORMATION"}


def kept(_facts, _untouched):
    """For a record of which Java makes nothing to compare with."""
    return {"fate": "kept"}


def passed(_facts, untouched):
    return untouched


def passed_to_2026(_facts, untouched):
    return untouched | {"topic": f"{untouched['topic']}-2026"}


def without(names):
    return lambda facts, _: {name: facts[name] for name in facts if not re.fullmatch(names, name)}


def null(part):
    return without(rf"(fields |type )?{part}\b.*")


def rewritten(names, pattern, replacement):
    """Edits the facts whose names match."""
    return lambda facts, _: {
        name: re.sub(pattern, replacement, fact) if re.fullmatch(names, name) else fact
        for name, fact in facts.items()
    }


NO_VALUE = ["tombstone", "nothing"]
HUGE_COUNT = ["*1767323045678901234"]
WITH_SCHEMA = ["DebeziumTransform on debezium", "chain after Debezium on debezium"]

# Java stores another value than the record has. Frazil rejects the record, or keeps its value.
ALTERED_BY_JAVA = [
    Difference(
        "Java wraps or clamps a number that 64 bits do not hold",
        ["Cast to int* on *"],
        ["float 3e+38", "double 1e+19", "double 1e+300", f"Decimal {10**25}"],
        rejected,
    ),
    Difference(
        "The same for 32 bits",
        ["Cast to int32 on *", "Cast to int16 on *", "Cast to int8 on *"],
        ["int64 2147483648", "int64 9*", "double 3000000000.0", "Timestamp 17*"],
        rejected,
    ),
    Difference(
        "The same for 16 bits",
        ["Cast to int16 on *", "Cast to int8 on *"],
        [
            *("int32 70000", "int32 16777217", "int32 -2147483648", "int64 40000"),
            *("* 10000000.0", "double 1234567.125", "Time 11045678"),
        ],
        rejected,
    ),
    Difference(
        "The same for 8 bits",
        ["Cast to int8 on *"],
        ["int16 -32768", "int16 300", "int32 128", "int64 -129", "Date 20455"],
        rejected,
    ),
    Difference("Java overflows to infinity", ["Cast to float* on *"], ["string 1e400"], rejected),
    Difference("The same for 32 bits", ["Cast to float32 on *"], ["double 1e+300"], rejected),
    Difference(
        "Java's JSON converter drops the sign of zero",
        ["Cast to * on *"],
        ["double -0.0"],
        rewritten(r"(key|value)\.double", r"0\.0", "-0.0"),
    ),
    Difference(
        "Java leaves out a date before 1970",
        ["Cast to string on scalars"],
        ["Date -1"],
        rewritten(r"value\.Date", "00:00:00.000Z", "1969-12-31"),
    ),
    Difference(
        "The same for a timestamp",
        ["Cast to string on scalars"],
        ["Timestamp -1"],
        rewritten(r"value\.Timestamp", "'23:", "'1969-12-31T23:"),
    ),
    Difference(
        "Nanoseconds read in a larger unit lie millions of years ahead, or beyond 64 bits",
        [f"TimestampConverter {way} on *times" for way in ("to string", "to Date", "from seconds")],
        HUGE_COUNT,
        rejected,
    ),
    Difference(
        "Java carries 30 February over into March",
        ["TimestampConverter from yyyy-MM-dd on *", "TimestampConverter from *ss.SSS on *"],
        ["2026-02-30 *"],
        rejected,
    ),
    Difference(
        "Java reads the dashes as the signs of negative months and days",
        ["TimestampConverter from yyyyMMddHHmmss on *"],
        ["????-??-?? *"],
        rejected,
    ),
    Difference(
        "Java takes an unknown operation for an insert, and drops a schemaless event without a row",
        ["*Debezium* on *debezium"],
        ["unknown operation", "no row"],
        rejected,
    ),
    Difference(
        "Java names the source after a schema that is null, where Frazil takes the database",
        ["chain after Debezium on debezium"],
        ["read"],
        rewritten(r"value\._cdc\.(source|target)", "null", "shop"),
    ),
    Difference("Java loses one of the values", ["JsonToMap* on *"], ["repeated name"], rejected),
]

# Java fails, or makes a row of nothing, where there is a harmless way on.
PASSED_BY_FRAZIL = [
    Difference(
        "A tombstone stays one, so that it still deletes",
        [
            *(f"MaskField{how} on *" for how in ("", " with *", " of a *", " of bytes")),
            *("HeaderFrom * of the value on *", "HeaderFrom of no field on *"),
            *("HoistField on *", "ExtractField tags on strings", "chain from text on strings"),
        ],
        NO_VALUE,
        passed,
    ),
    Difference("The same in a chain", ["chain of fields on *"], ["tombstone"], passed_to_2026),
    Difference("A null key stays null", ["HoistField of the key *"], ["no*"], null("key")),
    Difference("The same in a chain", ["chain of keys on *"], ["nulls"], null("key")),
    Difference(
        "A field has the new name already, and none has the old one",
        ["ReplaceField onto a field on orders"],
        ["another schema"],
        passed,
    ),
    Difference(
        "Any record can take a name, and other values need none",
        ["SetSchemaMetadata on loose-orders", "SetSchemaMetadata on strings"],
        ["*"],
        passed,
    ),
    Difference(
        "The metadata can stand beside a bare value",
        ["KafkaMetadataTransform on strings"],
        ["number", "date", "odd", "empty"],
        kept,
    ),
    Difference("A truncate is an event", ["*Debezium* on *debezium"], ["truncate"], kept),
    Difference("`ts_ms` may be null", WITH_SCHEMA, ["no time"], kept),
    Difference("`source.schema` may be null", ["DebeziumTransform on *"], ["read"], kept),
]

# Columns cannot say what Java's objects can, or say more.
OF_COLUMNS = [
    Difference(
        "Columns have no defaults, so what the converter left null stays null",
        ["Cast on kept-nulls"],
        ["null"],
        without(r"value\.(qty|note)"),
    ),
    Difference(
        "Without a schema, an object of nothing but nulls has no type, and so no column",
        ["* on loose-orders"],
        ["inner nulls"],
        without(r"(value|key)(\.all)?\.(place|copy)"),
    ),
    Difference(
        "The same for one that is extracted",
        ["ExtractField place on loose-orders"],
        ["inner nulls"],
        null("value"),
    ),
    Difference(
        "The same in a chain, which then sees a tombstone",
        ["chain through a tombstone on loose-orders"],
        ["inner nulls"],
        lambda facts, _: null("value")(facts, _) | {"topic": f"{facts['topic']}-gone"},
    ),
    Difference(
        "The same for one that is masked",
        ["MaskField of a struct on loose-orders"],
        ["full", "odd", "no key"],
        without(r"value\.place"),
    ),
    Difference(
        "A masked decimal has its column's scale",
        ["MaskField on orders"],
        ["*"],
        rewritten(r"value\.total", "0", "0.00"),
    ),
    Difference(
        "Java's schema keeps the name Timestamp over a number",
        ["Cast whole on bare"],
        ["Timestamp"],
        rewritten(r"type value\.value", "Timestamp", "int64"),
    ),
    Difference(
        "The same over a string",
        ["Cast of the whole key on bare"],
        ["Timestamp"],
        rewritten(r"type key\.value", "Timestamp", "string"),
    ),
    Difference(
        "A null string is a tombstone or a null key, so the others are required",
        ["HoistField* on strings", "chain from text on strings"],
        ["*"],
        rewritten(r"type (value\.(all|line|n)|key\.k)", r"\?", ""),
    ),
    Difference(
        "A map has no null keys",
        ["JsonToMapTransform on json-texts"],
        ["arrays"],
        rewritten(r"type .*\.key", r"\?", ""),
    ),
    Difference(
        "An event may lack a time or a key",
        WITH_SCHEMA,
        ["*"],
        rewritten(r"type value\._cdc\.(ts|key)", "$", "?"),
    ),
    Difference(
        "The same for the members of a flattened key",
        ["chain after Debezium on debezium"],
        ["*"],
        rewritten(r"type value\._cdc\.key\.id", "$", "?"),
    ),
    Difference(
        "Every event has an offset",
        WITH_SCHEMA,
        ["*"],
        rewritten(r"type value\._cdc\.offset", r"\?", ""),
    ),
]

DIFFERENCES = ALTERED_BY_JAVA + PASSED_BY_FRAZIL + OF_COLUMNS

# What Frazil does with a config where Java does the opposite, and why.
CONFIG_DIFFERENCES = {
    "ReplaceField$Value whitelist=a": ("refused", "Connect 3 obeys it, and Connect 4 ignores it"),
    "RegexRouter regex=(?!a).* replacement=b": ("refused", "Rust's regex has no look-around"),
    "RegexRouter regex=(a) replacement=$2": ("refused", "Java fails at the first match"),
    "TimestampRouter timestamp.format=qq": ("refused", "Java fails at the first record"),
    "HeaderFrom$Value fields=a headers=h operation=MOVE": ("taken", "Words may have any case"),
    "TimestampConverter$Value field=t target.type=timestamp": ("taken", "Words may have any case"),
    "MaskField$Value fields=a replacement=": ("taken", "An empty value counts as unset"),
}
