"""Connect's security settings reach the listeners of a real broker.

A broker is slow to start, so all checks are parts of one test. No worker is told of the plain
listener.
"""

import re
import shlex
import subprocess
from contextlib import ExitStack
from functools import cached_property

from scenario import Scenario
from stack.certificates import QUICK_KEYTOOL, STORE_PASSWORD, Authority
from stack.kafka import as_properties
from stack.secured_kafka import (
    OAUTH_MODULE,
    PLAIN_MODULE,
    PLAIN_PASSWORD,
    QUOTED_PLAIN_PASSWORD,
    REQUIRED_SCOPE,
    SCRAM_MODULE,
    SCRAM_PASSWORD,
    USER,
    SecuredBroker,
)
from stack.tokens import CLIENT_ID, CLIENT_SECRET, TokenEndpoint
from stack.waiting import wait_for

KEY_PASSWORD = "the-key-password"
WRONG_PASSWORD = "not-the-password"
SECRETS = [PLAIN_PASSWORD, SCRAM_PASSWORD, CLIENT_SECRET, STORE_PASSWORD, KEY_PASSWORD]
# A refusal shows at once. The rest of this is for a busy machine.
NOTICE_SECONDS = 20

PLAIN = {
    "sasl.mechanism": "PLAIN",
    "sasl.jaas.config": (
        f'{PLAIN_MODULE} required username="{USER}" password={QUOTED_PLAIN_PASSWORD};'
    ),
}


def scram(bits, password=SCRAM_PASSWORD):
    return {
        "sasl.mechanism": f"SCRAM-SHA-{bits}",
        "sasl.jaas.config": f'{SCRAM_MODULE} required\nusername="{USER}"\npassword="{password}";',
    }


def oauth(tokens, secret=CLIENT_SECRET, scope=REQUIRED_SCOPE):
    return {
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.token.endpoint.url": f"{tokens.url}/token",
        "sasl.login.callback.handler.class": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler"
        ),
        "sasl.jaas.config": (
            f'{OAUTH_MODULE} required clientId="{CLIENT_ID}" clientSecret="{secret}" '
            f'scope="{scope}" extension_logicalCluster="lkc-1";'
        ),
    }


def store(kind, path, store_type):
    password = {} if store_type == "PEM" else {f"ssl.{kind}.password": STORE_PASSWORD}
    return {f"ssl.{kind}.location": str(path), f"ssl.{kind}.type": store_type, **password}


def prefixed(prefix, settings):
    return {prefix + key: value for key, value in settings.items()}


class Site:
    """The broker, and one check's scenario on it."""

    def __init__(self, broker, client, scenario):
        self.broker = broker
        self.authority = broker.authority
        self.client = client
        self.scenario = scenario
        self.trust = store("truststore", self.authority.path, "PEM")

    def listener(self, name):
        protocol = {"sasl": "SASL_PLAINTEXT", "sasltls": "SASL_SSL"}.get(name, "SSL")
        address = {"bootstrap.servers": self.broker.addresses[name], "security.protocol": protocol}
        return address if name == "sasl" else address | self.trust

    def tokens(self, **options):
        return self.scenario.resources.enter_context(TokenEndpoint(**options))

    def start_worker(self, *arguments, env=None):
        flags = ["--listen", "127.0.0.1:0", "--data-dir", self.scenario.data_dir]
        return self.scenario.start_binary("run", *arguments, *flags, env=env)

    @cached_property
    def worker(self):
        """One whose own settings open no listener."""
        servers = self.broker.addresses["mutual"]
        return self.start_worker("--bootstrap-servers", servers, env={"FRAZIL_LOG": "debug"})

    def connect(self, settings, config=None, worker=None):
        """A connector with these overrides on a new topic that has records, and its scenario."""
        own = self.scenario.sibling()
        own.create_topic()
        own.produce(3)
        overrides = prefixed("consumer.override.", settings) | (config(own) if config else {})
        return own, (worker or self.worker).create(own.name, own.config(overrides))

    def assert_all_read(self, cases):
        started = [self.connect(settings) for settings in cases]
        for own, connector in started:
            connector.await_healthy()
            own.await_each_once()

    def assert_dead_letters_are_written(self, settings, worker=None):
        def config(own):
            return own.tolerant(table=False, topic=True) | {
                "errors.deadletterqueue.topic.replication.factor": "1"
            }

        own, _ = self.connect(settings, config, worker)
        own.producer.send_raw(own.topic, [b"not Avro"])
        own.prove_recovery()
        assert {m.value() for m in own.kafka.read(own.dead_letter_topic)} == {b"not Avro"}

    def failure(self, settings):
        return self.connect(settings)[1].await_failure()


def await_trace(connector, pattern):
    def trace():
        return connector.status()["connector"].get("trace", "")

    wait_for(
        lambda: f"{pattern!r} in {trace()!r}",
        lambda: re.search(pattern, trace(), re.IGNORECASE | re.DOTALL),
        NOTICE_SECONDS,
    )


def tls_with_each_kind_of_trust_store(site):
    bare = {key: site.listener("tls")[key] for key in ("bootstrap.servers", "security.protocol")}
    site.assert_all_read(
        [
            site.listener("tls"),
            bare | {"ssl.truststore.certificates": site.authority.path.read_text()},
            bare | store("truststore", site.authority.java_store("PKCS12"), "PKCS12"),
            bare | {"ssl.ca.location": str(site.authority.path)},
            site.listener("misnamed") | {"ssl.endpoint.identification.algorithm": ""},
        ]
    )


def mutual_tls_with_each_kind_of_key_store(site):
    client, unlock = site.client, {"ssl.key.password": KEY_PASSWORD}
    chain = {"ssl.keystore.type": "PEM", "ssl.keystore.certificate.chain": client.certificate_pem()}
    key_stores = [
        store("keystore", client.pem_store(), "PEM"),
        store("keystore", client.pem_store(KEY_PASSWORD), "PEM") | unlock,
        chain | {"ssl.keystore.key": client.key_pem()},
        chain | {"ssl.keystore.key": client.key_pem(KEY_PASSWORD)} | unlock,
        store("keystore", client.java_store("PKCS12"), "PKCS12"),
        {
            "ssl.key.location": str(client.key_path),
            "ssl.certificate.location": str(client.certificate_path),
        },
    ]
    site.assert_all_read(site.listener("mutual") | key_store for key_store in key_stores)


def each_sasl_mechanism(site):
    tokens = site.tokens()
    native = {"sasl.mechanisms": "PLAIN", "sasl.username": USER, "sasl.password": PLAIN_PASSWORD}
    without_jaas_options = oauth(tokens) | {
        "sasl.jaas.config": f"{OAUTH_MODULE} required;",
        "sasl.oauthbearer.client.credentials.client.id": CLIENT_ID,
        "sasl.oauthbearer.client.credentials.client.secret": CLIENT_SECRET,
        "sasl.oauthbearer.scope": REQUIRED_SCOPE,
    }
    site.assert_all_read(
        [
            *(site.listener("sasl") | login for login in (PLAIN, scram(256), without_jaas_options)),
            *(site.listener("sasltls") | login for login in (native, scram(512), oauth(tokens))),
        ]
    )


def tokens_are_renewed_before_the_broker_ends_their_sessions(site):
    tokens = site.tokens(lifetime_seconds=3)
    own, connector = site.connect(site.listener("sasl") | oauth(tokens))
    own.await_each_once()

    granted = len(tokens.deadlines)
    own.wait_for("all tokens so far to expire", lambda: tokens.has_outlived(granted))

    own.prove_recovery()
    own.wait_for("the floor", lambda: own.floor() == own.kafka.end_offsets(own.topic))
    connector.await_healthy()
    assert [token for token in list(tokens.deadlines) if token in site.worker.log()] == []


def dead_letters_take_the_connectors_overrides(site):
    site.assert_dead_letters_are_written(site.listener("sasltls") | oauth(site.tokens()))


def a_worker_file_as_connect_has_it(site):
    login = site.listener("sasltls") | scram(512)
    for_consumers = {key: value for key, value in login.items() if key != "bootstrap.servers"}
    path = site.scenario.folder / "worker.properties"
    path.write_text(as_properties(login | prefixed("consumer.", for_consumers)))
    worker = site.start_worker(path)

    site.assert_dead_letters_are_written({}, worker)

    cluster_id = wait_for("the cluster id", lambda: worker.call("GET", "/")["kafka_cluster_id"])
    assert cluster_id == site.scenario.kafka.cluster_id()


def a_worker_file_with_inline_pem_and_no_prefixes(site):
    keys = {
        "ssl.keystore.certificate.chain": site.client.certificate_pem(),
        "ssl.keystore.key": site.client.key_pem(KEY_PASSWORD),
        "ssl.key.password": KEY_PASSWORD,
    }
    path = site.scenario.folder / "worker.properties"
    path.write_text(as_properties(site.listener("mutual") | keys))

    site.assert_dead_letters_are_written({}, site.start_worker(path))


def connect_variables_and_an_override_that_beats_them(site):
    settings = site.listener("sasltls") | prefixed("consumer.", PLAIN)
    variables = {f"CONNECT_{k.upper().replace('.', '_')}": v for k, v in settings.items()}
    worker = site.start_worker(env=variables)

    site.connect({}, worker=worker)[0].await_each_once()
    site.connect(scram(256), worker=worker)[0].await_each_once()
    await_trace(site.connect(scram(256, WRONG_PASSWORD), worker=worker)[1], "Kafka at")


def a_jks_store_fails_with_a_command_that_converts_it(site):
    settings = site.listener("mutual")
    stores = {
        "truststore": site.authority.java_store("JKS"),
        "keystore": site.client.java_store("JKS"),
    }
    for kind, path in stores.items():
        message = site.failure(settings | store(kind, path, "JKS"))
        command = shlex.split(re.search(r"keytool -importkeystore .*?PKCS12", message)[0])
        # It asks for the new store's password twice, and then for the old one's.
        answers = 3 * f"{STORE_PASSWORD}\n"
        command += QUICK_KEYTOOL
        subprocess.run(command, input=answers, text=True, check=True, capture_output=True)
        settings |= store(kind, command[command.index("-destkeystore") + 1], "PKCS12")

    site.assert_all_read([settings])


def a_store_that_cannot_be_opened_is_named(site):
    locked, missing = site.client.pem_store(KEY_PASSWORD), site.scenario.folder / "missing.pem"
    for path, settings in [
        (site.client.pkcs12_store(), {"ssl.keystore.password": WRONG_PASSWORD}),
        (locked, {"ssl.key.password": WRONG_PASSWORD}),
        (missing, {}),
        (site.authority.path, {}),
    ]:
        key_store = {"ssl.keystore.location": str(path), **settings}
        message = site.failure(site.listener("mutual") | key_store)
        assert "Kafka at" in message
        assert str(path) in message
        assert WRONG_PASSWORD not in message


def wrong_credentials_show_in_the_status_until_they_are_mended(site):
    stranger, tokens = Authority(site.scenario.folder / "stranger"), site.tokens()
    sasl, mutual = site.listener("sasl"), site.listener("mutual")
    wrong_plain = f'{PLAIN_MODULE} required username="{USER}" password="{WRONG_PASSWORD}";'
    cases = [
        ("authentication", sasl | scram(256, WRONG_PASSWORD)),
        ("authentication", sasl | PLAIN | {"sasl.jaas.config": wrong_plain}),
        ("authentication", sasl | oauth(tokens, scope="another")),
        ("the token endpoint at", sasl | oauth(tokens, secret=WRONG_PASSWORD)),
        ("certificate", site.listener("tls") | store("truststore", stranger.path, "PEM")),
        ("certificate", site.listener("misnamed")),
        ("certificate|SSL", mutual),
        (
            "certificate|SSL",
            mutual | store("keystore", stranger.issue("mallory").pem_store(), "PEM"),
        ),
        ("security.protocol", {"bootstrap.servers": site.broker.addresses["tls"]}),
        ("security.protocol", {"bootstrap.servers": site.broker.addresses["sasl"]}),
    ]
    started = [site.connect(settings) for _, settings in cases]

    for (cause, settings), (_, connector) in zip(cases, started, strict=True):
        await_trace(connector, f"Kafka at {settings['bootstrap.servers']}.*({cause})")
    statuses = site.worker.request("GET", "/connectors?expand=status&expand=info").text
    assert WRONG_PASSWORD not in statuses + site.worker.log()

    own, connector = started[0]
    connector.reconfigure(own.config(prefixed("consumer.override.", sasl | scram(256))))
    own.await_each_once()


CHECKS = [
    tls_with_each_kind_of_trust_store,
    mutual_tls_with_each_kind_of_key_store,
    each_sasl_mechanism,
    tokens_are_renewed_before_the_broker_ends_their_sessions,
    dead_letters_take_the_connectors_overrides,
    a_worker_file_as_connect_has_it,
    a_worker_file_with_inline_pem_and_no_prefixes,
    connect_variables_and_an_override_that_beats_them,
    a_jks_store_fails_with_a_command_that_converts_it,
    a_store_that_cannot_be_opened_is_named,
    wrong_credentials_show_in_the_status_until_they_are_mended,
]


def test_a_secured_broker(subtests, rest_catalog_url, tmp_path):
    with SecuredBroker(tmp_path / "kafka") as broker:
        kafka, client = broker.await_ready(), broker.authority.issue("client")
        secrets = [*SECRETS, client.key_pem().splitlines()[2]]
        for check in CHECKS:
            with subtests.test(check.__name__), ExitStack() as resources:
                folder = tmp_path / check.__name__
                folder.mkdir()
                scenario = Scenario(kafka, rest_catalog_url, "embedded", folder, resources)
                check(Site(broker, client, scenario))
                (worker,) = scenario.workers
                shown = worker.log() + worker.request("GET", "/connectors?expand=info").text
                assert [secret for secret in secrets if secret in shown] == []
