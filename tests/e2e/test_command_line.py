"""How a worker is told what to do: files as people save them, variables, and the small commands."""

import json
import re
import subprocess
from datetime import datetime

import pytest

from stack.kafka import as_properties


def output(scenario, *arguments):
    process = scenario.start_binary(*arguments)
    assert process.await_exit() == 0, process.log()
    return process.stdout()


def test_the_version_is_the_one_that_the_api_reports(scenario):
    version = scenario.start_worker().call("GET", "/")["frazil_version"]

    assert output(scenario, "--version").split()[:2] == ["frazil", version]


def test_help_names_the_variable_of_each_flag_but_not_a_secret_value(scenario):
    secrets = {"FRAZIL_API_TOKEN": "hush", "FRAZIL_API_USER": "a:hush", "FRAZIL_CONNECTORS": "hush"}
    process = scenario.start_binary("run", "--help", env=secrets)
    assert process.await_exit() == 0

    text = process.stdout()
    flags = set(re.findall(r"^ +--([a-z-]+)", text, re.MULTILINE))
    assert flags >= {"listen", "api-token", "connectors"}
    assert [flag for flag in flags if f"FRAZIL_{flag.upper().replace('-', '_')}" not in text] == []
    assert "hush" not in text


def test_completions_offer_the_flags(scenario):
    for shell in ("zsh", "fish"):
        assert "bootstrap-servers" in output(scenario, "completions", shell)
    press_tab = """
        COMP_WORDS=(frazil run --boot) COMP_CWORD=2
        _frazil frazil --boot run
        echo "${COMPREPLY[@]}"
    """
    script = output(scenario, "completions", "bash") + press_tab

    offered = subprocess.run(["bash"], input=script, text=True, capture_output=True, check=True)

    assert offered.stdout.split() == ["--bootstrap-servers"]


@pytest.mark.parametrize("count", [1, 2])
def test_connectors_can_be_given_in_a_variable(scenario, count):
    scenarios = [scenario.sibling() for _ in range(count)]
    bodies = [{"name": own.name, "config": own.config()} for own in scenarios]
    for own in scenarios:
        own.create_topic()

    scenario.start_worker(env={"FRAZIL_CONNECTORS": json.dumps(bodies if count > 1 else bodies[0])})

    for own in scenarios:
        own.prove_recovery()


def test_a_wrong_connectors_flag_keeps_the_worker_from_starting(scenario):
    config = scenario.config({"tasks.max": "many", "iceberg.catalog.token": "hush-token"})
    body = json.dumps({"name": scenario.name, "config": config})
    for named, text in [("tasks.max", body), ("--connectors", body[:-1])]:
        worker = scenario.start_worker("--connectors", text)
        assert worker.await_exit() > 0
        assert named in worker.log()
        assert "hush" not in worker.log()


def test_json_logs_are_one_object_a_line(scenario):
    scenario.create_topic()
    scenario.producer.send_raw(scenario.topic, [b"not Avro"])
    connector = scenario.start(env={"FRAZIL_LOG_FORMAT": "json", "FRAZIL_LOG": "debug"})
    trace = connector.await_failure()
    connector.worker.terminate()

    events = [json.loads(line) for line in connector.worker.log().splitlines()]

    assert all(datetime.fromisoformat(event["timestamp"]).tzinfo for event in events)
    assert {event["level"] for event in events} >= {"INFO", "ERROR"}
    error = next(event for event in events if event["level"] == "ERROR")
    assert trace in error["message"]
    assert error["span"]["connector"] == scenario.name


def as_notepad_saves_it(text):
    return ("\ufeff" + text.replace("\n", "\r\n")).encode()


def as_people_type_it(properties):
    """With comments, indents, trailing spaces, and each value on a line of its own."""
    return "".join(f"# {key}\n\n  {key} = \\\n\t{value}  \n" for key, value in properties.items())


def test_files_as_people_save_them_read_the_same_as_clean_ones(scenario):
    typed = {"tasks.max": 2, "iceberg.tables.auto-create-enabled": True}
    texts = {"tasks.max": "2", "iceberg.tables.auto-create-enabled": "true"}
    registry_key = "value.converter.schema.registry.url"
    worker_file = {
        "bootstrap.servers": scenario.kafka.bootstrap_servers,
        registry_key: scenario.registry.url,
    }
    scenarios = [scenario.sibling() for _ in range(4)]
    configs = [own.config(texts | {"name": own.name, registry_key: None}) for own in scenarios]
    files = {
        "worker.properties": as_notepad_saves_it(as_people_type_it(worker_file)),
        "typed.properties": as_notepad_saves_it(as_people_type_it(configs[0])),
        "wide.properties": as_properties(configs[1]).encode("utf-16"),
        "flat.json": as_notepad_saves_it(json.dumps(configs[2] | typed, indent="\t")),
        "body.json": json.dumps({"name": scenarios[3].name, "config": configs[3] | typed}).encode(),
    }
    for name, content in files.items():
        (scenario.folder / name).write_bytes(content)
    for own in scenarios:
        own.create_topic()

    flags = ["--listen", "127.0.0.1:0", "--data-dir", scenario.data_dir]
    worker = scenario.start_binary("run", *files, *flags)

    for own, config in zip(scenarios, configs, strict=True):
        assert worker.call("GET", f"/connectors/{own.name}/config") == config
        own.prove_recovery()
    saved = as_notepad_saves_it(json.dumps(configs[0] | typed, indent=2))
    path, headers = f"/connectors/{scenarios[0].name}/config", {"Content-Type": "application/json"}
    assert worker.request("PUT", path, data=saved, headers=headers).json()["config"] == configs[0]
