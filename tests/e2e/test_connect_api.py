"""Real Kafka Connect and Frazil get the same requests, and answer alike but for a listed few."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from connect_requests import Answer
from connect_script import Script

from scenario import on_catalogs
from stack.connect import Connect

PAGE = Path(__file__).parents[2] / "docs/kafka-connect.md"

# Prose, addresses and hints for forms: only the types of these members must agree.
FREE = {
    "commit",
    "display_name",
    "documentation",
    "group",
    "importance",
    "last_modified",
    "message",
    "order_in_group",
    "trace",
    "version",
    "width",
    "worker_id",
}

# Every difference that is left, under its row of the table in PAGE. A line reads
# "request: place: Connect -> Frazil", and `*` stands for any text.
DIFFERENCES = {
    # Clients choose their routes by `version`, so Frazil's own needs another member.
    "`GET /`": ["root: body.frazil_version: absent -> *"],
    # The mistake is the client's, and a 500 invites it to try again.
    "A malformed body, a negative offset, or `validate` without a known class": [
        f"{label}: code: 500 -> 400"
        for label in [
            "validate without a class",
            "validate an unknown plugin",
            "validate a list",
            "validate broken JSON",
            "create with a nested value",
            "create without a config",
            "create in an unknown state",
            "create from a list",
            "create from broken JSON",
            "create from nothing",
            "put a creation's body",
            "put broken JSON",
            "patch a list",
            "alter with a bare list",
            "alter with broken JSON",
            "alter with a negative offset",
        ]
    ],
    # Every error has one shape. Connect leaves these to its web server.
    "An unknown route, method or content type": ['*: body: "not JSON" -> object'],
    # Programs written for Frazil rely on these three, and those for Connect lose nothing.
    "An unknown member in the body of `POST /connectors`": [
        "create with an unknown member: code: 500 -> 201"
    ],
    "A null in a config": ["create with a null value: code: 400 -> 201"],
    "`Location` of a new connector": [
        'the new location: body: "URL/connectors/NAME" -> "/connectors/NAME"'
    ],
    # Such a connector would fail later, or write what was not meant.
    "A misspelt `iceberg.*` key, or no table": [
        "create with a misspelt key: code: 201 -> 400",
        "create without a table: code: 201 -> 400",
    ],
    # Both names mean the same plugin.
    "`validate` with two different names of one class": [
        "validate a short class by the full name: code: 400 -> 200"
    ],
    # One mistake is one error, at the key to change.
    "`validate` of keys that conflict": [
        'validate no topics: body.configs: ["topics", "topics.regex"] -> ["topics"]',
        'validate topics twice: body.configs: ["topics", "topics.regex"] -> ["topics"]',
        'validate dead letters to the source: body.configs.0: "topics" -> "errors.dead*"',
    ],
    # Frazil has no such kind of plugin.
    "The list of plugins": ["*: body.header_converter *: object -> absent"],
    # They describe Frazil's plugin. Older clients read `order`.
    "A plugin's keys": [
        "keys *: body.0.group: null -> str",
        "keys *: body.0.order: absent -> *",
        'keys of IcebergSink: body.0.type: "INT" -> "LONG"',
        "validate: one entry: body.0.definition.order: absent -> *",
        'validate: one entry: body.0.definition.default_value: "" -> null',
    ],
    # Frazil need not run a connector to learn its tasks.
    "A connector created as `PAUSED`": ["status when created PAUSED: body.tasks: [] -> [*]"],
    # A connector's tasks commit together, so none can go on alone.
    "A failure": [
        'failed: status: body.connector.state: "RUNNING" -> "FAILED"',
        "failed: status: body.connector.trace: absent -> str",
        'failed: restart what failed: body.connector.state: "RUNNING" -> "RESTARTING"',
        "failed: restart what failed: body.connector.trace: absent -> str",
    ],
    # It would skip records in silence, or do nothing.
    "An offset outside the log, or of another topic": [
        "alter beyond the log's end: code: 200 -> 400",
        "alter another topic: code: 200 -> 400",
    ],
    # It would repeat rows.
    "A rewind": ["alter backward: code: 200 -> 400"],
}


def compare(place: str, theirs: Any, ours: Any) -> Iterator[str]:
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in sorted(theirs.keys() | ours.keys()):
            pair = [shown(key, side[key]) if key in side else ... for side in (theirs, ours)]
            yield from compare(f"{place}.{key}", *pair)
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for index, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from compare(f"{place}.{index}", *pair)
    elif type(theirs) is not type(ours) or theirs != ours:
        yield f"{place}: {described(theirs)} -> {described(ours)}"


def shown(key: str, value: Any) -> Any:
    return type(value) if key in FREE and value is not None else value


def described(value: Any) -> str:
    if value is ...:
        return "absent"
    if isinstance(value, dict):
        return "object"
    return value.__name__ if isinstance(value, type) else json.dumps(value)


def differences(theirs: dict[str, Answer], ours: dict[str, Answer]) -> Iterator[str]:
    assert list(theirs) == list(ours)
    for label, answer in theirs.items():
        if answer.code != ours[label].code:
            yield f"{label}: code: {answer.code} -> {ours[label].code}"
        else:
            yield from compare(f"{label}: body", answer.body, ours[label].body)


def matches(pattern: str, line: str) -> bool:
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), line) is not None


@on_catalogs("rest")
def test_frazil_answers_as_connect_does_but_for_the_listed_differences(scenario):
    servers = scenario.kafka.bootstrap_servers
    with Connect(scenario.folder / "connect", servers, distributed=True) as connect:
        theirs = Script(connect.await_ready(), scenario.sibling()).play()
    ours = Script(scenario.start_worker(), scenario).play()

    found = list(differences(theirs, ours))

    listed = [pattern for patterns in DIFFERENCES.values() for pattern in patterns]
    new = [line for line in found if not any(matches(pattern, line) for pattern in listed)]
    gone = [pattern for pattern in listed if not any(matches(pattern, line) for line in found)]
    assert not new + gone, "\n".join(["New:", *new, "Gone:", *gone])
    assert ours["root"].body["version"] == theirs["root"].body["version"]
    for label, answer in ours.items():
        if answer.code >= 400:
            assert answer.body.keys() == {"error_code", "message"}, label
            assert answer.body["error_code"] == answer.code, label


def test_the_docs_list_the_same_differences():
    section = PAGE.read_text().split("## Differences in the REST API")[1]
    rows = re.findall(r"^\| (.+?) \|", section.split("\n### ")[0], re.MULTILINE)
    assert rows == ["Where", *DIFFERENCES]
