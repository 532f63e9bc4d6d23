"""Secrets stay out of all that a worker shows, and a config reaches only what it is allowed to."""

import json

import pytest
from watermarks import options

from schemas import EVENT_COLUMNS
from stack.catalogs import COMMIT_SNAPSHOT, Catalog
from stack.kafka import as_properties
from stack.loopback import Response
from stack.registry import GuardedRegistry
from stack.secured_kafka import PLAIN_MODULE
from stack.tokens import authorization, basic

MASK = "********"
# Every secret in these tests has this in it.
MARK = "hush"
USER_INFO = "value.converter.basic.auth.user.info"
REGISTRY_URL = "value.converter.schema.registry.url"
PASSWORD = f"{MARK}-registry"
LOGIN = f"alice:{PASSWORD}"


def guarded_registry(scenario):
    def admits(request):
        return authorization(request) == basic("alice", PASSWORD)

    return scenario.resources.enter_context(GuardedRegistry(scenario.registry, admits)).url


def logging_in(url, user_info):
    source = {"value.converter.basic.auth.credentials.source": "USER_INFO"}
    return source | {REGISTRY_URL: url, USER_INFO: user_info}


def refusal(scenario, worker, overrides):
    config = scenario.config(overrides)
    return worker.call("PUT", "/connectors/refused/config", config, expect=400)["message"]


def all_that_is_shown(worker, name):
    """The answer of every route that can be read, and the log."""
    paths = worker.call("GET", "/openapi.json")["paths"]
    names = {"name": name, "plugin": "iceberg", "logger": "root", "task": 0}
    readable = [path.format(**names) for path in paths if "get" in paths[path]]
    readable += ["/metrics", "/connectors?expand=info&expand=status"]
    texts = [worker.request("GET", path).text for path in readable]
    return "\n".join([*texts, worker.log(), worker.stdout()])


def leaks(text):
    return [line for line in text.splitlines() if MARK in line]


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_no_reply_log_or_metric_shows_a_secret(scenario, log_format):
    proxy = scenario.proxy_catalog()
    secrets = {
        "consumer.override.sasl.jaas.config": (
            f'{PLAIN_MODULE} required username="alice" password="{MARK}-jaas";'
        ),
        "consumer.override.ssl.key.password": f"{MARK}-key",
        "iceberg.catalog.token": f"{MARK}-token",
        "iceberg.catalog.header.X-Api-Key": f"{MARK}-header",
        "iceberg.catalog.s3.secret-access-key": f"{MARK}-s3",
        "iceberg.catalog.s3.session-token": f"{MARK}-session",
        **options(late_webhook_url=f"{proxy.url}/hooks/{MARK}-webhook"),
    }
    open_keys = {
        "consumer.override.sasl.mechanism": "PLAIN",
        "iceberg.catalog.s3.endpoint": proxy.url,
        "iceberg.catalog.s3.access-key-id": "AKIAEXAMPLE",
        REGISTRY_URL: guarded_registry(scenario).replace("//", f"//alice:{PASSWORD}@"),
    }
    config = scenario.config(secrets | open_keys)
    scenario.create_topic()
    worker = scenario.start_worker("--log-format", log_format, env={"FRAZIL_LOG": "debug"})
    path = f"/connectors/{scenario.name}/config"

    created = worker.call("PUT", path, config, expect=201)
    scenario.prove_recovery()
    shown = [json.dumps(created), all_that_is_shown(worker, scenario.name)]
    # A catalog that repeats a secret in its error.
    error = {"code": 400, "type": "BadRequestException", "message": f"no {MARK}-token here"}
    proxy.answer(COMMIT_SNAPSHOT, Response.json({"error": error}, 400))
    scenario.produce(1)
    assert f"no {MASK} here" in worker.connector(scenario.name).await_failure()
    shown.append(all_that_is_shown(worker, scenario.name))
    for wrong in [
        {
            "consumer.override.security.protocol": "SASL_PLAINTEXT",
            "consumer.override.sasl.mechanism": "PLAIN",
            "consumer.override.sasl.jaas.config": f'{PLAIN_MODULE} required password="{MARK}-open',
        },
        {REGISTRY_URL: f"ftp://alice:{MARK}-url@127.0.0.1"},
        {"iceberg.catalog.header.Authorization": f"{MARK}-one\n{MARK}-two"},
        options(late_webhook_url=f"{MARK}-no-url"),
    ]:
        shown.append(refusal(scenario, worker, wrong))
    mistyped = worker.request("PUT", path, config | {"iceberg.catalog.token": [f"{MARK}-list"]})
    shown += [mistyped.text, worker.log()]

    assert leaks("\n".join(shown)) == []
    read_back = worker.call("GET", path)
    assert {key: read_back[key] for key in secrets} == dict.fromkeys(secrets, MASK)
    assert read_back[REGISTRY_URL] == config[REGISTRY_URL].replace(PASSWORD, MASK)
    assert read_back["consumer.override.sasl.mechanism"] == "PLAIN"


@pytest.mark.parametrize("place", ["key", "url"])
def test_a_config_that_is_read_and_put_again_keeps_its_secrets(scenario, place):
    url = guarded_registry(scenario)
    in_url = {REGISTRY_URL: url.replace("//", f"//alice:{PASSWORD}@")}
    scenario.create_topic()
    connector = scenario.start(logging_in(url, LOGIN) if place == "key" else in_url)
    worker = connector.worker
    read_back = worker.call("GET", f"{connector.path}/config")
    assert MASK in json.dumps(read_back)

    connector.reconfigure(read_back | {"tasks.max": "2"})
    assert worker.terminate() == 0
    worker = scenario.restart().worker

    scenario.prove_recovery()
    assert worker.call("GET", f"{connector.path}/config") == read_back | {"tasks.max": "2"}
    copy = {"name": "copy", "config": read_back | {"name": "copy"}}
    message = worker.call("POST", "/connectors", copy, expect=400)["message"]
    assert (USER_INFO if place == "key" else REGISTRY_URL) in message


def provider_files(scenario):
    """A folder of secrets, and a file beside it whose name starts as the folder's does."""
    folder, outside = scenario.folder / "secrets", scenario.folder / "secrets-of-others"
    folder.mkdir()
    for path in (folder / "registry.properties", outside):
        path.write_text(f"# The registry\nlogin = {LOGIN}\n")
    (folder / "password").write_text(PASSWORD)
    return folder, outside


@pytest.mark.parametrize("allowed_by", ["flags", "worker file"])
def test_providers_give_secrets_from_within_their_allow_lists(scenario, allowed_by):
    (folder, outside), url = provider_files(scenario), guarded_registry(scenario)
    (folder / "link").symlink_to(outside)
    arguments = [
        "--secret-paths",
        f"{scenario.folder / 'unused'},{folder}",
        "--secret-env",
        "SR_.*",
    ]
    if allowed_by == "worker file":
        package = "org.apache.kafka.common.config.provider"
        settings = {
            "config.providers": "file,directory,env",
            "config.providers.file.class": f"{package}.FileConfigProvider",
            "config.providers.file.param.allowed.paths": str(folder),
            "config.providers.directory.class": f"{package}.DirectoryConfigProvider",
            "config.providers.directory.param.allowed.paths": str(folder),
            "config.providers.env.class": f"{package}.EnvVarConfigProvider",
            "config.providers.env.param.allowlist.pattern": "SR_.*",
        }
        arguments = [scenario.folder / "worker.properties"]
        arguments[0].write_text(as_properties(settings))
    variables = {"SR_PASSWORD": PASSWORD, "NOT_SR_PASSWORD": PASSWORD, "FRAZIL_LOG": "debug"}
    worker = scenario.start_worker(*arguments, env=variables)

    for placeholder, shown in [
        2 * [f"${{file:{folder}/registry.properties:login}}"],
        (f"alice:${{directory:{folder}:password}}", MASK),
        ("alice:${env:SR_PASSWORD}", MASK),
    ]:
        own = scenario.sibling()
        own.create_topic()
        connector = worker.create(own.name, own.config(logging_in(url, placeholder)))
        own.prove_recovery()
        assert worker.call("GET", f"{connector.path}/config")[USER_INFO] == shown
    messages = [
        refusal(scenario, worker, logging_in(url, placeholder))
        for placeholder in [
            f"${{file:{outside}:login}}",
            f"${{file:{folder}/../{outside.name}:login}}",
            f"${{file:{folder}/link:login}}",
            f"${{directory:{folder}:../{outside.name}}}",
            f"${{directory:{folder}:link}}",
            "alice:${env:NOT_SR_PASSWORD}",
            f"${{file:{folder}/registry.properties:no-such-key}}",
            "alice:${env:SR_UNSET}",
        ]
    ]
    assert [message for message in messages if USER_INFO not in message] == []
    # An error about a key that is no secret must not tell what a provider gave it.
    messages.append(refusal(scenario, worker, {"tasks.max": "${env:SR_PASSWORD}"}))
    stored = (scenario.data_dir / "connectors.json").read_text()
    assert leaks("\n".join([*messages, stored, all_that_is_shown(worker, own.name)])) == []


def test_providers_are_off_until_they_have_an_allow_list(scenario):
    (folder, _), url = provider_files(scenario), scenario.registry.url
    worker = scenario.start_worker(env={"SR_PASSWORD": PASSWORD})

    for flag, placeholder in [
        ("--secret-paths", f"${{file:{folder}/registry.properties:login}}"),
        ("--secret-env", "${env:SR_PASSWORD}"),
    ]:
        assert flag in refusal(scenario, worker, logging_in(url, placeholder))


def test_a_restart_reads_a_providers_secret_again(scenario):
    (folder, _), url = provider_files(scenario), guarded_registry(scenario)
    (folder / "password").write_text("an-old-password")
    scenario.create_topic()
    scenario.produce(3)
    config = logging_in(url, f"alice:${{directory:{folder}:password}}")
    connector = scenario.start(config, "--secret-paths", folder)
    connector.await_waiting_for("the schema registry at")

    (folder / "password").write_text(f"{PASSWORD}\n")
    connector.restart()

    scenario.await_each_once()


def test_a_config_cannot_load_a_library_or_run_a_command(scenario):
    worker, library = scenario.start_worker(), str(scenario.folder / "no-such-library.so")
    login = {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": "alice",
        "sasl.password": PASSWORD,
    }
    for key, value in {
        "plugin.library.paths": library,
        "topic.plugin.library.paths": library,
        "ssl.engine.location": library,
        "ssl.engine.id": "dynamic",
        "ssl.providers": library,
        "sasl.kerberos.kinit.cmd": "true",
        "sasl.kerberos.keytab": library,
        "sasl.mechanism": "GSSAPI",
        "sasl.login.callback.handler.class": "com.example.Handler",
    }.items():
        overrides = {f"consumer.override.{k}": v for k, v in (login | {key: value}).items()}
        message = refusal(scenario, worker, overrides)
        assert key in message
        # This would be the loader's answer.
        assert "No such file" not in message


def test_writable_paths_confine_catalogs_and_warehouses(scenario):
    allowed, outside = scenario.folder / "lake", scenario.folder / "lake-of-others"
    outside.mkdir()
    scenario.catalog = Catalog.sqlite(allowed)
    (allowed / "link").symlink_to(outside)
    worker = scenario.start_worker("--writable-paths", allowed)

    for folder in [outside, allowed / ".." / outside.name, allowed / "link"]:
        for key, value in [
            ("iceberg.catalog.uri", f"jdbc:sqlite:{folder}/catalog.db"),
            ("iceberg.catalog.warehouse", f"file://{folder}/warehouse"),
            ("iceberg.catalog.warehouse", f"{folder}/warehouse"),
        ]:
            assert key in refusal(scenario, worker, {key: value}), value
    embedded = scenario.sibling()
    embedded.catalog = Catalog.embedded(scenario.data_dir)
    for own in (scenario, embedded):
        own.create_topic()
        worker.create(own.name, own.config())
        own.prove_recovery()
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("moved_by", ["location", "write.data.path", "write.metadata.path"])
def test_a_table_outside_the_writable_paths_fails_its_connector(scenario, moved_by):
    allowed, outside = scenario.folder / "lake", scenario.folder / "elsewhere"
    scenario.catalog = Catalog.sqlite(allowed)
    place = {moved_by: f"file://{outside}"}
    where = place if moved_by == "location" else {"properties": place}
    scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS, **where)
    before = set(outside.rglob("*"))
    scenario.create_topic()
    scenario.produce(3)

    trace = scenario.start(None, "--writable-paths", allowed).await_failure()

    assert str(outside) in trace
    assert "--writable-paths" in trace
    assert set(outside.rglob("*")) == before
