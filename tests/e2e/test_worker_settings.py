"""Worker files, variables and configs that were written for Kafka Connect run as they are."""

import json
import sys

import pytest
from cluster import as_variables
from connect_requests import apache_config, produce_json
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField

from scenario import on_catalogs
from stack.connect import APACHE_SINK, JSON_CONVERTER
from stack.kafka import as_properties
from stack.tables import read_rows

TABULAR_SINK = "io.tabular.iceberg.connect.IcebergSinkConnector"

# The keys that Kafka's two sample files set.
SAMPLE = {
    "key.converter": JSON_CONVERTER,
    "value.converter": JSON_CONVERTER,
    "key.converter.schemas.enable": "true",
    "value.converter.schemas.enable": "true",
    "offset.flush.interval.ms": "10000",
}

DESCRIBES_ITSELF = """\
import json, struct, sys
sys.stdin.buffer.read(struct.unpack("<II", sys.stdin.buffer.read(8))[0])
reply = json.dumps({"protocol": 1, "kind": "sink", "name": "teapot"}).encode()
sys.stdout.buffer.write(struct.pack("<II", len(reply), 0) + reply)
"""


def standalone(_scenario):
    return {"offset.storage.file.filename": "connect.offsets"}


def distributed(scenario):
    settings = {"group.id": f"{scenario.name}-cluster"}
    for store in ("offset", "config", "status"):
        settings[f"{store}.storage.topic"] = f"{scenario.name}-{store}"
        settings[f"{store}.storage.replication.factor"] = "1"
    return settings


def addresses(scenario):
    servers = scenario.kafka.bootstrap_servers
    return {"bootstrap.servers": servers, "listeners": "HTTP://127.0.0.1:0"}


def start(scenario, settings, *arguments, env=None):
    """Starts a worker that is told everything but its data folder in a worker's file."""
    path = scenario.folder / "worker.properties"
    path.write_text(as_properties(addresses(scenario) | settings))
    return scenario.start_binary("run", path, *arguments, "--data-dir", scenario.data_dir, env=env)


def without_converters(config):
    return {key: value for key, value in config.items() if ".converter" not in key}


def produce_with_schemas(scenario, count):
    schema = {"type": "struct", "fields": [{"field": "id", "type": "int64"}]}
    envelopes = [{"schema": schema, "payload": {"id": n}} for n in scenario.expect(count)]
    scenario.producer.send_raw(scenario.topic, [json.dumps(each).encode() for each in envelopes])


@on_catalogs("rest")
@pytest.mark.parametrize("mode", [standalone, distributed])
def test_a_sample_worker_file_runs_a_connector_with_its_converters(scenario, mode):
    settings = mode(scenario)
    scenario.create_topic()
    produce_with_schemas(scenario, 5)
    config = without_converters(apache_config(scenario)) | {"name": scenario.name}
    (scenario.folder / "sink.properties").write_text(as_properties(config))

    worker = start(scenario, SAMPLE | settings, "sink.properties")

    assert scenario.await_each_once().schema().column_names == ["id"]
    unused = [key for key in settings if key.startswith("offset.")]
    assert [key for key in unused if key not in worker.log()] == []
    for key in settings.keys() & {"config.storage.topic", "status.storage.topic"}:
        assert scenario.kafka.read(settings[key]) != []


@on_catalogs("sqlite")
def test_the_variables_of_a_connect_image_are_enough(scenario):
    settings = {
        **addresses(scenario),
        **distributed(scenario),
        "rest.advertised.host.name": "connect-0.example",
        "rest.advertised.port": "18083",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "io.confluent.connect.avro.AvroConverter",
        "value.converter.schema.registry.url": scenario.registry.url,
        "internal.key.converter": JSON_CONVERTER,
        "plugin.path": f"{scenario.folder}/absent,{scenario.folder}/absent-too",
        "producer.compression.type": "lz4",
        "consumer.max.poll.records": "100",
        "log4j.root.loglevel": "INFO",
    }
    scenario.create_topic()
    arguments = ["run", "--data-dir", scenario.data_dir]
    of_image = {"FRAZIL_DEFAULT_LISTEN": "127.0.0.1:no-port"}
    worker = scenario.start_binary(*arguments, env=of_image | as_variables(settings))

    connector = worker.create(scenario.name, without_converters(scenario.config()))

    probe = scenario.start_binary("health", env=of_image | {"CONNECT_LISTENERS": worker.url})
    assert probe.await_exit() == 0
    scenario.prove_recovery()
    status = connector.await_healthy()
    parts = [status["connector"], *status["tasks"]]
    assert {part["worker_id"] for part in parts} == {"connect-0.example:18083"}


def test_a_variable_beats_the_file_and_a_connector_beats_both(scenario):
    variables = as_variables({"value.converter.schemas.enable": "false"})
    worker = start(scenario, SAMPLE, env=variables)
    other = scenario.sibling()
    scenario.create_topic()
    other.create_topic()
    produce_json(scenario, 3)

    worker.create(scenario.name, without_converters(scenario.config()))
    avro = {"value.converter": "io.confluent.connect.avro.AvroConverter"}
    worker.create(other.name, other.config(avro))

    scenario.await_each_once()
    other.prove_recovery()


def test_consumer_settings_are_the_defaults_of_every_connector(scenario):
    scenario.create_topic()
    old = scenario.produce(3)
    other = scenario.sibling()
    worker = start(scenario, {"consumer.auto.offset.reset": "latest"})
    earliest = {"topics": scenario.topic, "consumer.override.auto.offset.reset": "earliest"}

    worker.create(scenario.name, scenario.config())
    worker.create(other.name, other.config(earliest))

    with scenario.streaming():
        assert min(scenario.wait_for("a row", scenario.ids)) > max(old)
    other.await_each_once(ids=scenario.expected_ids)


def test_the_flush_interval_times_the_commits_of_a_sink_that_has_no_other(scenario):
    scenario.create_topic()
    scenario.produce(3)
    folder = scenario.folder / "files"
    config = {
        "connector.class": "file",
        "topics": scenario.topic,
        "value.converter.schema.registry.url": scenario.registry.url,
        "file.path": str(folder),
    }

    start(scenario, {"offset.flush.interval.ms": "200"}).create(scenario.name, config)

    # Well within the default of a minute.
    scenario.wait_for("a file", lambda: list(folder.glob(f"{scenario.topic}/*.parquet")), 40)


def test_the_plugin_path_yields_its_executables_and_not_its_jars(scenario):
    folder = scenario.folder / "plugins"
    (folder / "a-java-connector").mkdir(parents=True)
    files = {"teapot": f"#!{sys.executable}\n{DESCRIBES_ITSELF}", "connector.jar": "PK"}
    for name, text in files.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)

    worker = start(scenario, {"plugin.path": f"{scenario.folder}/absent, {folder},"})

    assert "teapot" in [plugin["class"] for plugin in worker.call("GET", "/connector-plugins")]
    assert "connector.jar" not in worker.log()


@pytest.mark.parametrize(
    ("key", "code_of_reading"),
    [("topic.tracking.enable", 403), ("topic.tracking.allow.reset", 200)],
)
def test_topic_tracking_can_be_restricted(scenario, key, code_of_reading):
    scenario.create_topic()
    worker = start(scenario, {key: "false"})
    path = worker.create(scenario.name, scenario.config()).path

    assert worker.request("GET", f"{path}/topics").status_code == code_of_reading
    assert worker.call("PUT", f"{path}/topics/reset", expect=403)["error_code"] == 403


@pytest.mark.parametrize(
    ("policy", "allowed"),
    [
        ("None", []),
        ("Principal", ["security.protocol"]),
        ("All", ["security.protocol", "auto.offset.reset"]),
    ],
)
def test_the_override_policy_limits_what_a_connector_may_set(scenario, policy, allowed):
    worker = start(scenario, {"connector.client.config.override.policy": policy})
    plain = {key: value for key, value in scenario.config().items() if ".override." not in key}

    for key, value in {"security.protocol": "PLAINTEXT", "auto.offset.reset": "latest"}.items():
        config = plain | {f"consumer.override.{key}": value}
        body = {"name": key, "config": config, "initial_state": "STOPPED"}
        answer = worker.call("POST", "/connectors", body, expect=201 if key in allowed else 400)
        assert key in allowed or f"consumer.override.{key}" in answer["message"]


@pytest.mark.parametrize(
    "settings",
    [
        {"offset.flush.interval.ms": "soon"},
        {"topic.tracking.enable": "perhaps"},
        {"connector.client.config.override.policy": "com.example.OwnPolicy"},
        {"listeners": "ftp://127.0.0.1:0"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_wrong_worker_setting_is_named_and_keeps_the_worker_from_starting(scenario, settings):
    worker = start(scenario, settings)

    assert worker.await_exit() > 0
    assert next(iter(settings)) in worker.log()


def test_an_api_that_an_extension_guarded_is_not_left_open(scenario):
    extension = "org.apache.kafka.connect.rest.basic.auth.extension.BasicAuthSecurityRestExtension"
    settings = {"rest.extension.classes": extension}

    unguarded = start(scenario, settings)
    assert unguarded.await_exit() > 0
    assert "rest.extension.classes" in unguarded.log()
    assert "--api-user" in unguarded.log()

    guarded = start(scenario, settings, "--api-user", "operator:open-sesame")
    assert guarded.request("GET", "/connectors").status_code == 401
    assert guarded.request("GET", "/connectors", auth=("operator", "open-sesame")).json() == []


@on_catalogs("rest")
def test_every_name_of_the_java_sinks_runs_with_their_defaults(scenario):
    worker = scenario.start_worker()
    for name in (APACHE_SINK, "IcebergSinkConnector", "IcebergSink", TABULAR_SINK):
        own = scenario.sibling()
        own.create_topic()
        own.catalog.create_table(own.table_name, Schema(NestedField(1, "id", LongType())))
        own.produce(3)

        worker.create(own.name, own.config({"connector.class": name}))

        # Those sinks do not evolve a schema unless they are told to.
        assert own.await_each_once().schema().column_names == ["id"], name


@on_catalogs("rest")
def test_a_config_with_every_key_of_the_apache_sink_runs(scenario):
    even, odd = f"{scenario.namespace}.even", f"{scenario.namespace}.odd"
    keys = {
        "tables": f"{even}, {odd}",
        "tables.dynamic-enabled": "false",
        "tables.route-field": "kind",
        "tables.default-commit-branch": "main",
        "tables.default-id-columns": "id",
        "tables.default-partition-by": "kind",
        "tables.evolve-schema-enabled": "true",
        "tables.schema-force-optional": "true",
        "tables.schema-case-insensitive": "true",
        "tables.auto-create-props.comment": "made by a connector",
        "tables.write-props.write.parquet.compression-codec": "snappy",
        f"table.{even}.route-regex": "even",
        f"table.{odd}.route-regex": "od+",
        f"table.{odd}.commit-branch": "audit",
        f"table.{odd}.id-columns": "id",
        f"table.{odd}.partition-by": "bucket(id, 2)",
        "catalog": "lake",
        "catalog.io-impl": "org.apache.iceberg.hadoop.HadoopFileIO",
        "hadoop-conf-dir": str(scenario.folder / "hadoop"),
        "hadoop.fs.defaultFS": "file:///",
        "kafka.bootstrap.servers": scenario.kafka.bootstrap_servers,
        "kafka.request.timeout.ms": "30000",
        "control.group-id-prefix": "cg-control-",
        "control.commit.threads": "4",
        "control.commit.max-consecutive-failures": "3",
        "connect.group-id": scenario.group,
        "coordinator.transactional.prefix": "lake-",
        "coordinator-executor-keep-alive-timeout-ms": "120000",
    }
    common = {
        "tasks.max.enforce": "true",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "header.converter": "org.apache.kafka.connect.storage.SimpleHeaderConverter",
        "config.action.reload": "restart",
        "errors.retry.timeout": "0",
        "errors.retry.delay.max.ms": "60000",
        "errors.log.include.messages": "false",
    }
    scenario.create_topic()
    orders = [{"id": n, "kind": "odd" if n % 2 else "even"} for n in range(6)]
    scenario.producer.send_raw(scenario.topic, [json.dumps(order).encode() for order in orders * 2])
    config = apache_config(scenario) | common | {f"iceberg.{k}": v for k, v in keys.items()}

    scenario.start_worker().create(scenario.name, config)

    # To the Apache sink, id columns are no reason to replace a row.
    for name, branch, ids, partitioning in [
        (even, "main", [0, 2, 4], "identity"),
        (odd, "audit", [1, 3, 5], "bucket[2]"),
    ]:
        table = scenario.await_table(6, name, branch)
        assert sorted(row["id"] for row in read_rows(table, branch)) == sorted(ids * 2)
        assert [str(field.transform) for field in table.spec().fields] == [partitioning]
        assert table.properties["comment"] == "made by a connector"


@on_catalogs("rest")
def test_a_config_for_the_tabular_sink_applies_changes(scenario):
    scenario.create_topic()
    changes = [("I", 1, "a"), ("I", 2, "b"), ("U", 1, "c"), ("D", 2, "b"), ("I", 3, "d")]
    values = [json.dumps({"op": op, "id": n, "text": text}).encode() for op, n, text in changes]
    scenario.producer.send_raw(scenario.topic, values)
    tabular = {
        "connector.class": TABULAR_SINK,
        "iceberg.tables.cdc-field": "op",
        "iceberg.tables.upsert-mode-enabled": "true",
        "iceberg.tables.default-id-columns": "id",
        "iceberg.control.group-id": f"cg-control-{scenario.name}",
    }

    scenario.start_worker().create(scenario.name, apache_config(scenario) | tabular)

    def texts():
        table = scenario.catalog.find(scenario.table_name)
        return sorted((row["id"], row["text"]) for row in read_rows(table)) if table else []

    scenario.wait_for(
        lambda: f"the changes; saw {texts()}", lambda: texts() == [(1, "c"), (3, "d")]
    )
