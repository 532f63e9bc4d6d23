"""What is special to the file sink. `test_conformance.py` has what it shares with other sinks."""

import base64
import io
import re
from collections import defaultdict
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow.parquet as pq
import pytest
from lakes import noise

from schemas import EVENT, array, decimal, event, fixed, logical, map_of, optional, record
from sinks import FILE_FAILPOINTS, SINKS, JsonLines, JsonLinesByKey, ParquetFiles, config_errors

pytest_plugins = ["lake_fixtures"]

NAME = re.compile(r"(?P<topic>[^/]+)/(?P<commit>\d{10})-w(?P<writer>\d+)-[\w-]+\.(?P<format>\w+)")

REF = UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")
PRICE = Decimal(f"-{'9' * 36}.10")
INSTANT = datetime(1969, 12, 31, 23, 59, 59, 999_999)
TEXT = 'ís 🧊 "quoted" \\ \n \x00'
BLOB = base64.b64encode(b"\x00\xff").decode()

# Each is the Avro type, the value, and what a line of JSON holds for it.
VALUES = {
    "id": ("long", -(2**63), -(2**63)),
    "flag": ("boolean", True, True),
    "small": ("int", 2**31 - 1, 2**31 - 1),
    "single": ("float", 1.5, Decimal("1.5")),
    "ratio": ("double", 0.1, Decimal("0.1")),
    "endless": (array("double"), [float("inf"), float("-inf")], ["Infinity", "-Infinity"]),
    "text": ("string", TEXT, TEXT),
    "blob": ("bytes", b"\x00\xff", BLOB),
    "pair": (fixed("Pair", 2), b"\x00\xff", BLOB),
    "suit": ({"type": "enum", "name": "Suit", "symbols": ["A", "B"]}, "B", "B"),
    "absent": (optional("string"), None, None),
    "ref": (logical("string", "uuid"), REF, str(REF)),
    "price": (decimal(38, 2), PRICE, PRICE),
    "day": (logical("int", "date"), date(2026, 1, 1), "2026-01-01"),
    "clock": (logical("long", "time-micros"), time.max, "23:59:59.999999"),
    "wall": (logical("long", "local-timestamp-micros"), -1, "1969-12-31T23:59:59.999999"),
    "at": (logical("long", "timestamp-micros"), -1, "1969-12-31T23:59:59.999999Z"),
    "counts": (map_of(optional("int")), {"a": 1, "": None}, {"a": 1, "": None}),
    "box": (
        record("Box", items=array(optional("int")), label=optional("string")),
        {"items": [1, None], "label": None},
        {"items": [1, None], "label": None},
    ),
}
SCHEMA, SENT, AS_JSON = ({name: case[n] for name, case in VALUES.items()} for n in range(3))


def on_sinks(*names):
    return pytest.mark.parametrize("sink", names, indirect=True)


@pytest.fixture
def sink(request, scenario):
    return SINKS[request.param](scenario, request)


def renaming(replacement):
    return {
        "transforms": "rename",
        "transforms.rename.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.rename.regex": ".*",
        "transforms.rename.replacement": replacement,
    }


def test_parquet_keeps_every_type(scenario):
    scenario.create_topic()
    scenario.producer.send(scenario.topic, record("All", **SCHEMA), [SENT])
    sink = ParquetFiles(scenario)

    sink.start()

    read = {"wall": INSTANT, "at": INSTANT.replace(tzinfo=UTC), "counts": [("a", 1), ("", None)]}
    assert sink.await_rows(1) == [SENT | read]
    (content,) = sink.files().values()
    assert pq.read_schema(io.BytesIO(content)).names == list(SCHEMA)


def test_json_lines_keep_every_value(scenario):
    scenario.create_topic()
    schema = record("All", **SCHEMA, nan="double")
    scenario.producer.send(scenario.topic, schema, [SENT | {"nan": float("nan")}])
    sink = JsonLines(scenario)

    sink.start()

    assert sink.await_rows(1) == [AS_JSON | {"nan": "NaN"}]


@on_sinks("parquet", "jsonl-by-key")
def test_a_value_that_is_no_record_is_one_column(scenario, sink):
    scenario.create_topic()
    scenario.producer.send(scenario.topic, "string", ["plain"])

    sink.start()

    assert scenario.wait_for("a row", sink.rows) == [{"value": "plain"}]


@on_sinks("parquet", "jsonl-by-key", "s3")
def test_files_are_named_for_their_topic_and_commit_and_never_change(scenario, sink):
    second_topic = f"{scenario.name}.more"
    scenario.create_topic()
    scenario.kafka.create_topic(second_topic)
    scenario.produce(5, topic=second_topic)
    sink.start({"topics": f"{scenario.topic},{second_topic}"})
    sink.prove_recovery()
    before = sink.files()

    sink.prove_recovery()

    after = sink.files()
    assert before.items() < after.items()
    names = {name: NAME.fullmatch(name) for name in after}
    assert {name["topic"] for name in names.values()} == {scenario.topic, second_topic}
    expected_format = sink.settings().get("file.format", "parquet")
    assert {name["format"] for name in names.values()} == {expected_format}
    newer = [names[name]["commit"] for name in after.keys() - before.keys()]
    assert max(names[name]["commit"] for name in before) < min(newer)


@on_sinks("parquet", "jsonl-by-key", "s3")
def test_a_file_that_reaches_its_size_is_followed_by_another(scenario, sink):
    scenario.create_topic()
    scenario.resources.callback(scenario.kafka.delete_topic, scenario.topic)
    events = [{"id": number, "note": noise(number)} for number in scenario.expect(512)]
    scenario.producer.send(scenario.topic, EVENT, events)
    connector = sink.start(sink.untimed() | {"file.max-bytes": str(1 << 20)})

    scenario.await_read()
    assert sink.files() == {}
    sink.commit_everything(connector)

    # A file ends after the batch that fills it, and a batch has up to about 4 MiB.
    sizes = [len(content) for content in sink.files().values()]
    assert len(sizes) >= 3
    assert max(sizes) < 6 << 20


@pytest.mark.parametrize("distribution", ["key", "forward"])
def test_a_key_stays_with_one_writer_only_if_asked_and_always_in_order(scenario, distribution):
    scenario.create_topic(3)
    sink = JsonLinesByKey(scenario)
    connector = sink.start({"tasks.max": "3", "file.distribution-mode": distribution})

    # Each key is in every partition, and the note says where a record came from.
    for _ in range(3):
        for partition in scenario.partitions:
            records = [
                (b"%d" % (n % 20), scenario.payload(EVENT, {"id": n, "note": f"{partition}"}))
                for n in scenario.expect(100)
            ]
            scenario.producer.send_keyed(scenario.topic, records, partition)
        sink.commit_everything(connector)

    writers, sequences = defaultdict(set), defaultdict(list)
    for name, content in sink.files().items():
        for row in sink.rows_in(content):
            writers[row["id"] % 20].add(NAME.fullmatch(name)["writer"])
            sequences[row["id"] % 20, row["note"]].append(row["id"])
    assert {len(own) for own in writers.values()} == {1 if distribution == "key" else 3}
    assert len(set().union(*writers.values())) == 3
    assert all(ids == sorted(ids) for ids in sequences.values())


@on_sinks("parquet", "s3")
@pytest.mark.parametrize("failpoint", FILE_FAILPOINTS)
def test_a_kill_among_the_moves_is_mended_at_the_next_start(scenario, sink, failpoint):
    scenario.create_topic(2)
    sink.produce(20)
    untimed = sink.untimed() | {"tasks.max": "2"}
    connector = sink.start(untimed, stop_at=failpoint)
    read = scenario.await_read()
    connector.commit_until_suspended()
    connector.worker.kill()
    assert bool(sink.files()) == (failpoint == "file.after-move")

    connector = sink.start(untimed, data_dir="new")

    scenario.wait_for("the files, with no new commit", lambda: read <= set(sink.ids()))
    sink.produce(4)
    sink.commit_everything(connector)


@on_sinks("parquet", "s3")
def test_a_frozen_worker_finds_that_another_has_made_its_moves(scenario, sink):
    scenario.create_topic()
    former = sink.start(sink.untimed(), stop_at="file.before-move", data_dir="former")
    scenario.await_read()
    former.commit_until_suspended()
    successor = sink.start(data_dir="successor")
    sink.prove_recovery()
    assert successor.worker.terminate() == 0

    former.worker.wake()

    sink.produce(4)
    sink.commit_everything(former)


def test_files_that_a_reader_has_taken_away_do_not_come_back(scenario):
    scenario.create_topic()
    sink = ParquetFiles(scenario)
    connector = sink.start()
    sink.prove_recovery()
    assert connector.worker.terminate() == 0
    for name in sink.files():
        (sink.root / name).unlink()
    scenario.expected_ids.clear()

    sink.restart()

    sink.prove_recovery()


def test_no_topic_or_connector_name_leads_out_of_its_folder(scenario):
    scenario.create_topic()
    scenario.produce(1)
    worker = scenario.start_worker()
    outside = scenario.folder / "escaped"
    topics = ["..", ".", "../../escaped", str(outside), "a/b", "_frazil", ".hidden", "é" * 40]
    sinks = [JsonLines(scenario.sibling()) for _ in topics]
    sinks[0].scenario.name = "a..b %2F"
    connectors = [
        sink.create(worker, renaming(topic) | {"topics": scenario.topic})
        for sink, topic in zip(sinks, topics, strict=True)
    ]

    for sink, connector, topic in zip(sinks, connectors, topics, strict=True):
        sink.scenario.wait_for(f"a file for {topic}", sink.files)
        (name,) = sink.files()
        # Query engines pass over folders whose names start so.
        assert not NAME.fullmatch(name)["topic"].startswith((".", "_")), name
        assert sink.rows() == [event(0)]
        connector.delete()
    assert sorted((scenario.folder / "files").iterdir()) == sorted(sink.root for sink in sinks)
    assert not outside.exists()
    long = JsonLines(scenario.sibling()).create(
        worker, renaming("é" * 200) | {"topics": scenario.topic}
    )
    assert "too long for a folder" in long.await_failure()


def test_the_folder_must_lie_within_the_writable_paths(scenario):
    scenario.create_topic()
    allowed, outside = scenario.folder / "files", scenario.folder / "elsewhere"
    allowed.mkdir()
    outside.mkdir()
    (allowed / "link").symlink_to(outside)
    sink = ParquetFiles(scenario)
    worker = scenario.start_worker("--writable-paths", allowed)

    for path in [outside, allowed / ".." / outside.name, allowed / "link", f"file://{outside}"]:
        body = {"name": scenario.name, "config": sink.full_config({"file.path": str(path)})}
        assert "file.path" in worker.call("POST", "/connectors", body, expect=400)["message"]

    sink.create(worker)
    sink.prove_recovery()
    assert list(outside.iterdir()) == []


def test_wrong_settings_are_refused_by_key(scenario):
    sink = ParquetFiles(scenario)
    worker = scenario.start_worker()

    for key, value in [
        ("file.path", ""),
        ("file.path", "relative/folder"),
        ("file.path", "ftp://127.0.0.1/folder"),
        ("file.path", "s3://"),
        ("file.format", "csv"),
        ("file.distribution-mode", "range"),
        ("file.max-bytes", "0"),
        ("file.max-bytes", "big"),
        ("commit.interval.ms", "0"),
    ]:
        config = sink.full_config({"name": scenario.name, key: value})
        assert list(config_errors(worker, config)) == [key], value
    assert not sink.root.exists()


def test_a_folder_that_cannot_be_made_is_waited_for(scenario):
    scenario.create_topic()
    sink = ParquetFiles(scenario)
    sink.root.parent.write_text("in the way")
    sink.produce(4)

    connector = sink.start()

    assert connector.await_waiting_for(str(sink.root))["connector"]["state"] == "RUNNING"
    sink.root.parent.unlink()
    sink.await_each_once()


@on_sinks("s3")
def test_the_stores_secret_is_masked(scenario, sink):
    connector = sink.start()

    shown = connector.worker.call("GET", f"{connector.path}/config")

    assert shown["file.s3.secret-access-key"] == "********"
