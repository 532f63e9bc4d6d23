"""The configs that Java and Frazil are compared on, each with the topic that it reads."""

from dataclasses import dataclass

from transform_records import SCALARS, SCHEMALESS_SCALARS, TOPICS

CONNECT = "org.apache.kafka.connect.transforms."
ICEBERG = "org.apache.iceberg.connect.transforms."
OF_ICEBERG = ("CopyValue", "Debezium", "Dms", "JsonToMap", "KafkaMetadata")


@dataclass(frozen=True)
class Case:
    topic: str
    steps: tuple[dict, ...]

    @property
    def config(self):
        return TOPICS[self.topic].converters | chain(*self.steps)


def step(kind, settings=None, /, **more):
    """A transform. In the names of keyword settings, `_` stands for a dot."""
    package = ICEBERG if kind.startswith(OF_ICEBERG) else CONNECT
    dotted = {name.replace("_", "."): text for name, text in more.items()}
    return {"type": package + kind, **(settings or {}), **dotted}


def when(kind, **settings):
    return {"predicate": step(f"predicates.{kind}", **settings)}


def unless(kind, **settings):
    return when(kind, **settings) | {"negate": "true"}


def chain(*steps):
    """The config keys of the transforms, and of the predicates that stand inside them."""
    config, predicates = {}, []
    for number, settings in enumerate(steps):
        if isinstance(predicate := settings.get("predicate"), dict):
            predicates.append(alias := f"p{number}")
            config |= {f"predicates.{alias}.{name}": text for name, text in predicate.items()}
            settings = settings | {"predicate": alias}
        config |= {f"transforms.t{number}.{name}": text for name, text in settings.items()}
    aliases = {"transforms": [f"t{n}" for n in range(len(steps))], "predicates": predicates}
    return config | {key: ",".join(names) for key, names in aliases.items() if names}


CASES = {}


def case(name, topics, *steps):
    """Adds a case "<name> on <topic>" for each of the topics, which spaces separate."""
    for topic in topics.split():
        assert f"{name} on {topic}" not in CASES
        CASES[f"{name} on {topic}"] = Case(topic, steps)


def route(regex, replacement):
    return step("RegexRouter", regex=regex, replacement=replacement)


def mark(suffix, condition):
    """Shows in the topic's name whether a predicate holds."""
    return route("(.*)", f"$1-{suffix}") | condition


def has_header(name):
    return mark(name, when("HasHeaderKey", name=name))


def convert_time(target, field="t", form="Value", **settings):
    return step(f"TimestampConverter${form}", field=field, target_type=target, **settings)


ORDERS = "orders loose-orders"
V2 = {"field.syntax.version": "V2"}

case("nothing", f"{ORDERS} bare strings defaults")

for target in ("int8", "int16", "int32", "int64", "float32", "float64", "boolean", "string"):
    for topic, kinds in [("scalars", SCALARS), ("loose-scalars", SCHEMALESS_SCALARS)]:
        spec = ",".join(f"{kind}:{target}" for kind in kinds)
        case(f"Cast to {target}", topic, step("Cast$Value", spec=spec))
case("Cast", ORDERS, step("Cast$Value", spec="qty:string, paid:INT32,absent:int64,a.b:boolean"))
case("Cast of a struct", "orders", step("Cast$Value", spec="place:string"))
case("Cast of the key", ORDERS, step("Cast$Key", spec="id:float64,at:string"))
case("Cast whole", "bare strings orders", step("Cast$Value", spec="int64"))
case("Cast of the whole key", "bare", step("Cast$Key", spec="string"))
case("Cast", "defaults kept-nulls", step("Cast$Value", spec="qty:string"))
NO_DEFAULTS = step("Cast$Value", spec="qty:string", replace_null_with_default="false")
case("Cast without defaults", "kept-nulls", NO_DEFAULTS)

for field in ("note", "place", "a.b", "absent"):
    case(f"ExtractField {field}", ORDERS, step("ExtractField$Value", field=field))
for field in ("place.geo.lon", "`a.b`", "note.inner"):
    case(f"ExtractField V2 {field}", ORDERS, step("ExtractField$Value", V2, field=field))
case("ExtractField tags", "orders strings", step("ExtractField$Value", field="tags"))
case("ExtractField of the key", ORDERS, step("ExtractField$Key", field="region"))
case("ExtractField V2 of the key", "orders", step("ExtractField$Key", V2, field="shard.n"))

case("Flatten", f"{ORDERS} strings", step("Flatten$Value"))
case("Flatten both", ORDERS, *(step(f"Flatten${f}", delimiter="__") for f in ("Key", "Value")))

case("HoistField", f"{ORDERS} bare strings", step("HoistField$Value", field="all"))
case("HoistField of the key", "orders strings", step("HoistField$Key", field="k"))

PLACES = {f"{name}.field": f"_{name}" for name in ("topic", "partition", "offset", "timestamp")}
REQUIRED = {"topic.field": "t!", "offset.field": "o?", "timestamp.field": "s!"}
STATIC = {"static.field": "origin", "static.value": "é, 1"}
case("InsertField", f"{ORDERS} strings", step("InsertField$Value", PLACES | STATIC))
case("InsertField required", "orders", step("InsertField$Value", REQUIRED))
case("InsertField over a field", ORDERS, step("InsertField$Value", topic_field="note"))
case("InsertField in the key", ORDERS, step("InsertField$Key", PLACES | STATIC))

EVERY_FIELD = "id,qty,note,paid,price,tags,attrs,tiny,total,day,clock,at,absent"
case("MaskField", f"{ORDERS} strings", step("MaskField$Value", fields=EVERY_FIELD))
case("MaskField with 9", ORDERS, step("MaskField$Value", fields="id,note,price", replacement="9"))
case("MaskField with text", ORDERS, step("MaskField$Value", fields="qty,note", replacement="*"))
case("MaskField of a flag", "orders", step("MaskField$Value", fields="paid", replacement="true"))
case("MaskField of a struct", ORDERS, step("MaskField$Value", fields="place"))
case("MaskField of bytes", "orders", step("MaskField$Value", fields="blob"))
case("MaskField of the key", ORDERS, step("MaskField$Key", fields="region", replacement="?"))

case(
    "ReplaceField exclude", f"{ORDERS} strings", step("ReplaceField$Value", exclude="place,absent")
)
case(
    "ReplaceField all",
    ORDERS,
    step("ReplaceField$Value", include="note,qty,id", exclude="qty", renames="id:note,note:id,x:y"),
)
case("ReplaceField onto a field", "orders", step("ReplaceField$Value", renames="qty:id"))
case("ReplaceField of the key", ORDERS, step("ReplaceField$Key", include="id", renames="id:k"))

NAMED = step("SetSchemaMetadata$Value", schema_name="shop.Sale", schema_version="2")
case("SetSchemaMetadata", f"{ORDERS} strings", NAMED)
case("SetSchemaMetadata of the key", "orders", step("SetSchemaMetadata$Key", schema_version="2"))

FULL = "yyyy-MM-dd HH:mm:ss.SSS"
for target in ("string", "unix", "Date", "Time", "Timestamp"):
    case(f"TimestampConverter to {target}", "times loose-times", convert_time(target, format=FULL))
for unit in ("seconds", "microseconds", "nanoseconds"):
    case(f"TimestampConverter from {unit}", "times", convert_time("Timestamp", unix_precision=unit))
    case(f"TimestampConverter to {unit}", "instants", convert_time("unix", unix_precision=unit))
for name, pattern in {
    "numbers": "y yy yyyyy M d D H k K h m s S SS SSSSSS u F",
    "words": "G MMM MMMM E EEEE a 'o''clock' '' 日",
    "zones": "z Z X XX XXX",
    "weeks": "YYYY ww W",
}.items():
    case(f"TimestampConverter to {name}", "instants", convert_time("string", format=pattern))
for pattern in (
    FULL,
    "yyyy-MM-dd",
    "yyyy-MM-dd'T'HH:mm:ssXXX",
    "yyyy-MM-dd'T'HH:mm:ss.SSSZ",
    "yyyyMMddHHmmss",
    "EEE, dd MMM yyyy HH:mm:ss z",
    "d MMMM yy hh:mm a",
):
    case(f"TimestampConverter from {pattern}", "time-texts", convert_time("unix", format=pattern))
case("TimestampConverter without a format", "time-texts", convert_time("Timestamp"))
case("TimestampConverter whole", "bare strings", convert_time("Date", "", format="yyyy-MM-dd"))
case("TimestampConverter of no field", ORDERS, convert_time("Timestamp", "absent"))
case("TimestampConverter of the key", ORDERS, convert_time("Timestamp", "at", "Key"))

case("ValueToKey", f"{ORDERS} strings", step("ValueToKey", fields="note,id,place"))
case("ValueToKey of no field", ORDERS, step("ValueToKey", fields="id,absent"))
case("ValueToKey V2", ORDERS, step("ValueToKey", V2, fields="id,place.city"))

for operation in ("move", "copy"):
    for form, fields in [("Value", "note,id"), ("Key", "region,id")]:
        headers = step(f"HeaderFrom${form}", fields=fields, headers="h,i", operation=operation)
        case(f"HeaderFrom {operation} of the {form.lower()}", ORDERS, headers, has_header("h"))
ABSENT = step("HeaderFrom$Value", fields="absent", headers="h", operation="move")
case("HeaderFrom of no field", ORDERS, ABSENT, has_header("h"))
INSERT_HEADER = step("InsertHeader", header="h", value_literal="fixed")
case("InsertHeader", "orders", INSERT_HEADER | when("RecordIsTombstone"), has_header("h"))
case(
    "DropHeaders",
    "orders",
    INSERT_HEADER,
    step("DropHeaders", headers="trace,h"),
    *map(has_header, ("trace", "Trace", "void", "h")),
)

case("RegexRouter", "orders", route(r"(\w+)\.(?<rest>.*)", r"${rest}_$1x\$$0"))
case("RegexRouter in part", "orders", route("orders", "sales"))
case("RegexRouter lazy", "orders", route("(.*?)", "x$1"))
case("RegexRouter alternatives", "orders", route(r"(?i)(z)?\p{Alnum}+\.(?:ORD|ORDERS)", "a$1b$10"))
case("TimestampRouter", "orders", step("TimestampRouter"))
case(
    "TimestampRouter by hour",
    "orders",
    step(
        "TimestampRouter", topic_format="${timestamp}.${topic}.${topic}", timestamp_format="yy-D-HH"
    ),
)

case("Filter", "orders", step("Filter"))
case("Filter tombstones", "orders", step("Filter") | when("RecordIsTombstone"))
case("Filter all but tombstones", "orders", step("Filter") | unless("RecordIsTombstone"))
case("Filter by header", "orders", step("Filter") | unless("HasHeaderKey", name="trace"))
case(
    "TopicNameMatches",
    "orders",
    mark("part", when("TopicNameMatches", pattern="orders")),
    mark("whole", when("TopicNameMatches", pattern=r".*\.orders")),
    mark("renamed", when("TopicNameMatches", pattern=".*-whole")),
    mark("not", unless("TopicNameMatches", pattern="other")),
)

case(
    "chain of fields",
    ORDERS,
    step("Flatten$Value", delimiter="_"),
    step(
        "ReplaceField$Value", include="id,qty,place_city,place_geo_lat", renames="place_city:city"
    ),
    step("Cast$Value", spec="qty:float64,place_geo_lat:int32"),
    step("MaskField$Value", fields="city") | when("HasHeaderKey", name="trace"),
    step("TimestampRouter", timestamp_format="yyyy"),
    step("InsertField$Value", topic_field="topic", timestamp_field="sent"),
    convert_time("string", "sent", format="yyyy-MM-dd"),
)
case(
    "chain of keys",
    ORDERS,
    step("Filter") | when("RecordIsTombstone"),
    step("ValueToKey", fields="qty"),
    step("ExtractField$Key", field="qty"),
    step("Cast$Key", spec="string"),
    step("HoistField$Key", field="k"),
)
case(
    "chain through a tombstone",
    ORDERS,
    step("ExtractField$Value", field="place"),
    mark("gone", when("RecordIsTombstone")),
    step("InsertField$Value", STATIC),
)
case(
    "chain from text",
    "strings",
    step("HoistField$Value", field="line"),
    step("CopyValue", source_field="line", target_field="n"),
    step("Cast$Value", spec="n:int32"),
)

TARGET = step("DebeziumTransform", cdc_target_pattern="lake.{db}_{table}")
case("DebeziumTransform", "debezium loose-debezium", TARGET)
case("chain after Debezium", "debezium", step("DebeziumTransform"), step("Flatten$Value"))
case("DmsTransform", "dms orders", step("DmsTransform"))
case("KafkaMetadataTransform", f"{ORDERS} strings", step("KafkaMetadataTransform"))
for nested in ("true", "false"):
    settings = {"field_name": "k", "nested": nested, "external_field": "site,north"}
    steps = route(".*", "renamed"), step("KafkaMetadataTransform", settings)
    case(f"KafkaMetadataTransform nested={nested}", ORDERS, *steps)
for source, target in [("place", "copy"), ("note", "qty"), ("absent", "copy")]:
    copy = step("CopyValue", source_field=source, target_field=target)
    case(f"CopyValue {source} to {target}", ORDERS, copy)
case("JsonToMapTransform", "json-texts orders", step("JsonToMapTransform"))
case("JsonToMapTransform at the root", "json-texts", step("JsonToMapTransform", json_root="true"))

# Most of these are wrong. Java says which.
DOUBTFUL_STEPS = [
    {"type": CONNECT + "Absent"},
    {"field": "no type"},
    {"type": CONNECT + "predicates.RecordIsTombstone"},
    step("Cast", spec="int32"),
    *(step("Cast$Value", spec=spec) for spec in ("", "a:int", "a:b:int8", "a:bytes", "a:struct")),
    *(step("Cast$Value", spec=spec) for spec in ("int8,a:int8", "a:int8,a:int16", "a : INT8")),
    step("Cast$Value", spec="int8", replace_null_with_default="maybe"),
    step("Cast$Value", spec="int8", unknown="ignored"),
    *(step(f"{kind}$Value") for kind in ("Cast", "ExtractField", "HoistField", "MaskField")),
    *(step(f"{kind}$Key") for kind in ("Flatten", "InsertField", "ReplaceField", "HeaderFrom")),
    *(step(f"{kind}$Value") for kind in ("SetSchemaMetadata", "TimestampConverter")),
    *map(step, ("ValueToKey", "InsertHeader", "DropHeaders", "RegexRouter", "CopyValue")),
    *(step("ExtractField$Value", field="a", field_syntax_version=v) for v in ("V3", "v2")),
    step("ExtractField$Value", V2, field="`a.b"),
    step("InsertField$Value", static_field="a"),
    step("InsertField$Value", static_value="a"),
    step("MaskField$Value", fields=""),
    step("MaskField$Value", fields="a", replacement=""),
    *(step("ReplaceField$Value", renames=renames) for renames in ("a", "a:b:c", "a:b,c:b")),
    step("ReplaceField$Value", whitelist="a"),
    step("SetSchemaMetadata$Value", schema_version="one"),
    convert_time("timestamp"),
    convert_time("string"),
    convert_time("string", format=" "),
    convert_time("string", format="yyyy-qq"),
    convert_time("string", format="yyyy'T"),
    convert_time("string", format="XXXX"),
    convert_time("unix", unix_precision="minutes"),
    step("ValueToKey", fields=""),
    step("HeaderFrom$Value", fields="a,b", headers="h", operation="move"),
    step("HeaderFrom$Value", fields="a", headers="h", operation="MOVE"),
    step("HeaderFrom$Value", fields="a", headers="h"),
    step("InsertHeader", header="h"),
    step("DropHeaders", headers=""),
    step("RegexRouter", regex="a"),
    route("(", "a"),
    route("a", ""),
    route("(a)", "$2"),
    route("(?!a).*", "b"),
    step("TimestampRouter", timestamp_format="qq"),
    step("Filter", predicate="undeclared"),
    step("Filter", negate="true"),
    step("Filter", negate="maybe") | when("RecordIsTombstone"),
    step("Filter") | {"predicate": step("Filter")},
    step("Filter") | when("Absent"),
    step("Filter") | when("HasHeaderKey"),
    step("Filter") | when("HasHeaderKey", name=""),
    step("Filter") | when("TopicNameMatches"),
    step("Filter") | when("TopicNameMatches", pattern="["),
    step("CopyValue", source_field="a"),
    step("JsonToMapTransform", json_root="maybe"),
    step("KafkaMetadataTransform", nested="maybe"),
    step("KafkaMetadataTransform", {"external_field": "alone"}),
]


def told(settings):
    """A step in a few words, such as "Cast$Value spec=int8"."""
    words = [settings.get("type", "").rpartition(".")[2]]
    for name, text in settings.items():
        if name != "type":
            words.append(f"{name}={told(text) if isinstance(text, dict) else text}")
    return " ".join(words)


DOUBTFUL_CONFIGS = {told(settings): chain(settings) for settings in DOUBTFUL_STEPS} | {
    "an alias twice": chain(step("Filter")) | {"transforms": "t0,t0"},
    "an unused alias": chain(step("Filter"), step("Cast$Value")) | {"transforms": "t0"},
}
