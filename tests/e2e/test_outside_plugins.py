"""Executables in the plugin path serve as sinks and transforms. See also `test_plugin_faults`."""

import json
import shutil
import struct

import pytest

from schemas import EVENT, event
from sinks import EXAMPLES, TEST_PLUGINS, JsonLines, ParquetFiles, config_errors, install

MASK = "********"


def start_with(scenario, *names, **options):
    """Starts a worker with these of the tests' plugins, and whatever is installed already."""
    folder = install(scenario, *(TEST_PLUGINS / name for name in ("framing.py", *names)))
    return scenario.start_worker("--plugin-path", folder, **options)


def listed(worker):
    plugins = worker.call("GET", "/connector-plugins?connectorsOnly=false")
    return {plugin["class"]: plugin for plugin in plugins}


def editing(**settings):
    settings = {"type": "editor", "prefix": "my-"} | settings
    keys = {f"transforms.edit.{key}": value for key, value in settings.items()}
    return {"transforms": "edit", **keys}


def recording(scenario, overrides=None):
    own = {
        "name": scenario.name,
        "connector.class": "recorder",
        "file.path": None,
        "tape": str(scenario.folder / "tape"),
        "key.converter": "string",
    }
    return ParquetFiles(scenario).full_config(own | (overrides or {}))


def edited(number):
    return {"id": number, "note": f"my-event {number}", "at": number}


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def describing(description):
    """Shell code that answers the first request with this, whatever it is."""
    header = json.dumps(description).encode()
    octal = "".join(f"\\{byte:03o}" for byte in struct.pack("<II", len(header), 0) + header)
    return f"printf '{octal}'; cat >/dev/null"


def test_plugins_are_listed_with_their_settings(scenario):
    worker = start_with(scenario, "recorder.py", "editor.py")

    def definitions(name):
        return {d["name"]: d for d in worker.call("GET", f"/connector-plugins/{name}/config")}

    assert listed(worker)["recorder"] == {"class": "recorder", "type": "sink", "version": "2.5"}
    assert listed(worker)["editor"]["type"] == "transformation"
    assert "editor" not in str(worker.call("GET", "/connector-plugins"))
    own = definitions("recorder")
    assert (own["tape"]["required"], own["tape"]["documentation"]) == (True, "The file to write.")
    assert (own["speed"]["required"], own["speed"]["default_value"]) == (False, "19")
    types = [own[key]["type"] for key in ("tape", "stereo", "tracks", "pin")]
    assert types == ["STRING", "BOOLEAN", "LIST", "PASSWORD"]
    assert {"plugin.timeout.ms", "commit.interval.ms"} <= own.keys()
    assert {"prefix", "plugin.timeout.ms"} <= definitions("editor").keys()


def test_configs_are_validated_without_the_plugin(scenario):
    worker = start_with(scenario, "recorder.py", "editor.py")
    worker.await_url()
    shutil.rmtree(scenario.folder / "plugins")
    wrong = {"tape": None, "speed": "fast", "stereo": "both", "side": "c", "plugin.timeout.ms": "0"}

    assert config_errors(worker, recording(scenario, editing() | {"side": "b"})) == {}
    errors = config_errors(worker, recording(scenario, wrong | editing(prefix=None)))
    assert errors.keys() == {*wrong, "transforms.edit.prefix"}
    body = {"name": scenario.name, "config": recording(scenario, wrong)}
    message = worker.call("POST", "/connectors", body, expect=400)["message"]
    assert [key for key in wrong if key not in message] == []

    scenario.create_topic()
    trace = worker.create(scenario.name, recording(scenario)).await_failure()
    assert trace.startswith("plugin recorder"), trace


def test_a_sink_gets_its_own_settings_and_records_with_keys_and_tombstones(scenario):
    scenario.create_topic(2)
    records = [(b"k", scenario.payload(EVENT, event(7))), (b"k", None)]
    scenario.producer.send_keyed(scenario.topic, records, partition=1, timestamp=1767225600123)
    renaming = {
        "transforms": "rename",
        "transforms.rename.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.rename.regex": ".*",
        "transforms.rename.replacement": "renamed",
    }
    config = recording(scenario, renaming | {"pin": "open-sesame", "undeclared": "x"})

    start_with(scenario, "recorder.py").create(scenario.name, config)

    scenario.wait_for("the floor", lambda: scenario.floor().get(1) == 2)
    tape = [json.loads(line) for line in (scenario.folder / "tape").read_text().splitlines()]
    settings = {"tape": config["tape"], "speed": "19", "pin": "open-sesame"}
    assert tape[0] == {"op": "open", "connector": scenario.name, "config": settings}
    put, delete = (request for request in tape if request["op"] == "write")
    shared = {"row": 0, "partition": 1, "timestamp": 1767225600123, "key": {"value": "k"}}
    assert put["records"] == [shared | {"offset": 0, "value": event(7)}]
    assert delete["records"] == [shared | {"offset": 1, "value": None}]
    assert {(r["topic"], r["source_topic"]) for r in (put, delete)} == {("renamed", scenario.topic)}
    types = [delete["types"][name] for name in ("row", "partition", "offset", "timestamp", "value")]
    assert types == ["uint32", "int32", "int64", "int64", "null"]


def test_declared_passwords_are_masked_whatever_their_names(scenario):
    scenario.create_topic()
    worker = start_with(scenario, "recorder.py", "editor.py")
    config = recording(scenario, editing(pin="second-sesame") | {"pin": "first-sesame"})
    connector = worker.create(scenario.name, config)

    shown = worker.call("GET", f"{connector.path}/config")

    assert shown == config | {"pin": MASK, "transforms.edit.pin": MASK}
    report = worker.call("PUT", "/connector-plugins/recorder/config/validate", config)
    assert "sesame" not in f"{report} {worker.call('GET', '/connectors?expand=info')}"
    assert "sesame" not in worker.log()


def test_a_transform_changes_drops_and_renames(scenario):
    scenario.create_topic()
    sink = JsonLines(scenario)
    sink.produce(6)
    overrides = editing(drop="0,3,6,7", topic="edited")

    connector = sink.create(start_with(scenario, "editor.py"), overrides)

    assert sink.await_rows(4) == [edited(number) for number in (1, 2, 4, 5)]
    assert {name.split("/")[0] for name in sink.files()} == {"edited"}
    # All of this batch is dropped. Offsets still follow the topic that was read.
    sink.produce(2)
    scenario.wait_for("a commit", lambda: connector.commit() == {(scenario.topic, 0): 8})
    assert sink.ids() == [1, 2, 4, 5]


def test_a_transform_that_renames_must_rename_tombstones_too(scenario):
    scenario.create_topic()
    for key, value in [(b"1", event(1)), (b"2", event(2)), (b"1", None)]:
        scenario.producer.send_raw(
            scenario.topic, [value and scenario.payload(EVENT, value)], 0, key
        )
    folder = install(scenario, TEST_PLUGINS / "renamer.py")
    shutil.copy(folder / "renamer.py", folder / "keyed.py")
    config = {
        "iceberg.tables": None,
        "iceberg.tables.name-pattern": f"{scenario.namespace}.{{topic}}",
        "iceberg.tables.upsert-mode-enabled": "true",
        "iceberg.tables.default-id-columns": "id",
        "key.converter": "string",
        "transforms": "a",
        "transforms.a.type": "renamer",
    }

    connector = start_with(scenario).create(scenario.name, scenario.config(config))

    assert "needs_keys" in connector.await_failure()
    connector.reconfigure(scenario.config(config | {"transforms.a.type": "keyed-renamer"}))
    scenario.wait_for("the delete", lambda: scenario.ids() == [2])


def test_a_record_that_a_transform_rejects_follows_the_tolerance(scenario):
    scenario.create_topic()
    sink = JsonLines(scenario)
    sink.produce(6)
    overrides = editing(reject="2,4")

    connector = sink.create(start_with(scenario, "editor.py"), overrides)

    trace = connector.await_failure()
    assert all(part in trace for part in ("2 is unlucky", "offset 2")), trace
    assert sink.ids() == [0, 1]

    overrides |= scenario.tolerant(table=False, topic=True)
    overrides["errors.deadletterqueue.context.headers.enable"] = "true"
    connector.reconfigure(sink.full_config(overrides))
    assert sink.await_rows(4) == [edited(number) for number in (0, 1, 3, 5)]
    letters = [dict(letter.headers()) for letter in scenario.kafka.read(scenario.dead_letter_topic)]
    places = [(h["__connect.errors.stage"], h["__connect.errors.offset"]) for h in letters]
    assert places == [(b"TRANSFORMATION", b"2"), (b"TRANSFORMATION", b"4")]


def test_a_chain_of_a_shell_script_and_the_example_feeds_iceberg(scenario):
    scenario.create_topic(2)
    scenario.produce(20_000)
    tagged = scenario.produce(10, tagged=True)
    install(scenario, EXAMPLES / "pass_through.py")
    chain = {"transforms": "a,b", "transforms.a.type": "echo", "transforms.b.type": "pass-through"}

    start_with(scenario, "echo.sh").create(scenario.name, scenario.config(chain))

    scenario.await_each_once()
    rows = scenario.await_rows(20_010)
    assert rows == [event(n) | {"tag": f"tag {n}" if n in tagged else None} for n in range(20_010)]


def test_a_plugin_gets_none_of_the_workers_own_variables(scenario):
    scenario.create_topic()
    variables = {"FRAZIL_SECRET_ENV": "NONE", "CONNECT_CONSUMER_CLIENT_RACK": "a", "SHARED": "yes"}
    sink = JsonLines(scenario)
    worker = start_with(scenario, "echo.sh", env=variables)

    sink.create(worker, {"transforms": "a", "transforms.a.type": "echo"})

    sink.prove_recovery()
    # One process has described the plugin, and another does the work.
    seen = [path.read_text().splitlines() for path in scenario.folder.glob("environment.*")]
    assert len(seen) >= 2
    for lines in seen:
        assert "SHARED=yes" in lines
        assert [line for line in lines if line.startswith(("FRAZIL_", "CONNECT_"))] == []


def test_only_executables_directly_in_the_folder_are_started(scenario):
    folder = install(scenario)
    (folder / "inner").mkdir()
    for name in ("plain", "library.jar", ".hidden", "inner/deep"):
        write_script(folder / name, f"touch {scenario.folder}/started")
    (folder / "plain").chmod(0o644)
    write_script(
        scenario.folder / "far", describing({"protocol": 1, "kind": "sink", "name": "linked"})
    )
    (folder / "link").symlink_to(scenario.folder / "far")

    worker = scenario.start_worker("--plugin-path", folder)

    assert "linked" in listed(worker)
    assert not (scenario.folder / "started").exists()


def test_a_plugin_that_does_not_describe_itself_is_logged_and_left_out(scenario):
    good = {"protocol": 1, "kind": "sink", "name": "left-out"}
    scripts = {
        "crashes": "echo last words >&2; exit 3",
        "hangs": "exec sleep 120",
        "chats": "echo Hello, world; cat >/dev/null",
        "is-newer": describing(good | {"protocol": 2}),
        "is-a-source": describing(good | {"kind": "source"}),
        "has-no-name": describing(good | {"name": ""}),
        "has-a-bad-setting": describing(good | {"settings": [{"name": "a", "type": "colour"}]}),
        "takes-a-name": describing(good | {"name": "iceberg", "version": "impostor"}),
    }
    for name, text in scripts.items():
        write_script(install(scenario) / name, text)

    worker = start_with(scenario, "echo.sh")

    plugins = listed(worker)
    assert "echo" in plugins
    assert plugins.keys().isdisjoint(["left-out", ""])
    assert "impostor" not in str(worker.call("GET", "/connector-plugins"))
    assert [name for name in [*scripts, "last words"] if name not in worker.log()] == []


@pytest.mark.parametrize("way", ["flag-variable", "worker-file"])
def test_the_plugin_path_can_be_given_in_other_ways(scenario, way):
    # Stock worker files name folders that may not exist.
    path = f"{scenario.folder / 'absent'},{install(scenario, TEST_PLUGINS / 'echo.sh')}"
    worker_file = scenario.folder / "worker.properties"
    worker_file.write_text(f"plugin.path={path}\n")

    if way == "worker-file":
        worker = scenario.start_worker(worker_file)
    else:
        worker = scenario.start_worker(env={"FRAZIL_PLUGIN_PATH": path})

    assert "echo" in listed(worker)
