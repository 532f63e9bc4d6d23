"""Transforms give what Kafka Connect's and Iceberg's own give, but for the listed differences."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import product

from transform_bench import Bench
from transform_cases import CASES, DOUBTFUL_CONFIGS, INSERT_HEADER, NAMED, Case, step
from transform_differences import CONFIG_DIFFERENCES, DIFFERENCES
from transform_records import TOPICS, converters, encode

from changes import TRANSFORM
from stack.transform_oracle import Question, ask


def mismatches(bench, expected, found):
    """A line for each record of which Frazil's facts are not those expected."""
    lines = []
    for place, wanted in expected.items():
        got = found[place]
        if wanted["fate"] != got["fate"]:
            reasons = bench.outcomes[place].get("reason", ""), bench.reasons.get(place, "")
            lines.append(f"{place}: {got['fate']}, not {wanted['fate']} {reasons}")
        elif wanted not in (got, {"fate": got["fate"]}):
            facts = [fact for fact in wanted | got if wanted.get(fact) != got.get(fact)]
            told = (f"{fact} is {got.get(fact)}, not {wanted.get(fact)}" for fact in facts)
            lines.append(f"{place}: {'; '.join(told)}")
    return lines


def allowing_differences(bench, parts=("key", "value")):
    """What Frazil is to give, and the patterns of the table that changed nothing."""
    expected, untouched, idle = bench.java(parts), bench.untouched(parts), []
    for difference in DIFFERENCES:
        used = set()
        for case, label in product(difference.cases, difference.records):
            for place, facts in expected.items():
                if fnmatchcase(place[0], case) and fnmatchcase(place[1], label):
                    expected[place] = difference.change(facts, untouched[place])
                    used |= {case, label} if expected[place] != facts else set()
        patterns = difference.cases + difference.records
        idle += [(difference.reason, pattern) for pattern in patterns if pattern not in used]
    return expected, idle


def test_each_record_fares_as_it_does_in_java(scenario):
    bench = Bench(scenario, CASES)
    expected, idle = allowing_differences(bench)

    found = bench.through_probe()

    assert "\n".join(mismatches(bench, expected, found)) == ""
    assert idle == []


def test_files_hold_the_topics_types_and_values_that_java_gives(scenario):
    numbered = step("InsertField$Value", offset_field="_offset")
    chosen = [name for name in CASES if name.startswith("chain of fields")]
    chosen += [f"{name} on orders" for name in ("nothing", "TimestampRouter", "Cast of the key")]
    cases = {name: replace(CASES[name], steps=(*CASES[name].steps, numbered)) for name in chosen}
    bench = Bench(scenario, cases)
    expected, _ = allowing_differences(bench, ["value"])
    for place, facts in expected.items():
        if facts["fate"] == "kept" and "value" not in facts:
            expected[place] = {"fate": "dropped"}

    found = bench.through_files()

    assert "\n".join(mismatches(bench, expected, found)) == ""


def test_headers_and_schema_names_route_by_the_text_that_java_gives(scenario):
    copied = step("HeaderFrom$Value", fields="note,id,paid", headers="trace,i,p", operation="copy")
    config = Case("orders", (copied, INSERT_HEADER, NAMED)).config
    order = TOPICS["orders"].records["full"]
    (answer,) = ask([Question(config, records=[order])], scenario.folder)
    (outcome,) = answer.outcomes
    headers = {name: text for name, text in outcome["headers"] if text}
    texts = {f"{{header:{name}}}": text for name, text in headers.items()}
    texts["{record}"] = outcome["value"][0]["name"].rpartition(".")[2]
    assert list(texts.values()) == ["first", "1", "true", "fixed", "Sale"]
    scenario.create_topic()
    scenario.producer.send_raw(scenario.topic, [order.value], headers=list(order.headers))

    pattern = f"{scenario.namespace}.{'_'.join(texts)}"
    routing = {"iceberg.tables": None, "iceberg.tables.name-pattern": pattern}
    scenario.start(config | routing | {"value.converter.schema.registry.url": None})

    (row,) = scenario.await_rows(1, f"{scenario.namespace}.{'_'.join(texts.values())}")
    assert row["note"] == "first"


def test_debezium_events_without_a_schema_keep_a_mirror(scenario):
    scenario.create_topic()
    events = [("c", 1, 10), ("c", 2, 20), ("u", 1, 11), ("d", 2, 20), ("c", 3, 30), ("d", 3, 30)]
    for op, number, qty in [*events, ("c", 3, 31), ("c", 4, 40)]:
        row = {"id": number, "qty": qty}
        images = {"before": None if op == "c" else row, "after": None if op == "d" else row}
        value = images | {"op": op, "source": {"db": "shop", "table": "items"}, "ts_ms": 1}
        scenario.producer.send_raw(scenario.topic, [encode(value)], key=encode({"id": number}))

    scenario.start(
        TRANSFORM | converters("schemaless") | {"value.converter.schema.registry.url": None}
    )

    assert [(row["id"], row["qty"]) for row in scenario.await_rows(3)] == [
        (1, 11),
        (3, 31),
        (4, 40),
    ]


def test_the_configs_that_java_refuses_are_refused(scenario):
    worker = scenario.start_worker()
    configs = {name: converters("string") | keys for name, keys in DOUBTFUL_CONFIGS.items()}
    answers = ask([*map(Question, configs.values())], scenario.folder)
    in_java = {name for name, answer in zip(configs, answers, strict=True) if answer.refused}

    refused = set()
    for number, (name, config) in enumerate(configs.items()):
        sink = {"connector.class": "file", "file.path": str(scenario.folder), "topics": "unread"}
        body = {"name": f"c{number}", "config": sink | config, "initial_state": "STOPPED"}
        response = worker.request("POST", "/connectors", body)
        assert response.status_code in (201, 400), (name, response.text)
        if response.status_code == 400:
            assert re.search("transforms|predicates", response.text), (name, response.text)
            refused.add(name)

    found = {name: "refused" if name in refused else "taken" for name in refused ^ in_java}
    allowed = {name: verdict for name, (verdict, _) in CONFIG_DIFFERENCES.items()}
    assert found.items() ^ allowed.items() == set()
