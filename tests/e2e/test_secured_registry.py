"""Confluent's settings for a registry that asks for a password, a token or a certificate."""

import pytest

from schemas import EVENT, event
from stack.certificates import STORE_PASSWORD, Authority
from stack.proxy import ANY_REQUEST
from stack.registry import GuardedRegistry
from stack.relay import Relay
from stack.tokens import CLIENT_ID, CLIENT_SECRET, TokenEndpoint, authorization, basic

PASSWORD = "p@ss:word/1"
TOKEN = "the-static-token"


@pytest.fixture
def worker(scenario):
    return scenario.start_worker()


def guard(scenario, admits):
    return scenario.resources.enter_context(GuardedRegistry(scenario.registry, admits))


def demanding(scenario, expected):
    return guard(scenario, lambda request: authorization(request) == expected)


def behind_tls(scenario, authority, **options):
    tls = authority.server_context(**options)
    return scenario.resources.enter_context(Relay(scenario.registry.url, tls=tls)).url


def config(scenario, url, settings):
    settings = {"schema.registry.url": url, **settings}
    prefixed = {f"value.converter.{key}": str(value) for key, value in settings.items()}
    return scenario.config(scenario.tolerant() | prefixed)


def connect(scenario, worker, url, settings):
    """A connector on a new topic that has records, and its scenario."""
    own = scenario.sibling()
    own.create_topic()
    own.produce(3)
    return own, worker.create(own.name, config(own, url, settings))


def user_info(password):
    return {
        "basic.auth.credentials.source": "USER_INFO",
        "basic.auth.user.info": f"alice:{password}",
    }


def static(token):
    return {"bearer.auth.credentials.source": "STATIC_TOKEN", "bearer.auth.token": token}


def oauth(tokens, secret=CLIENT_SECRET):
    return {
        "bearer.auth.credentials.source": "OAUTHBEARER",
        "bearer.auth.issuer.endpoint.url": f"{tokens.url}/token",
        "bearer.auth.client.id": CLIENT_ID,
        "bearer.auth.client.secret": secret,
        "bearer.auth.scope": "registry",
    }


def trusting(authority):
    return {"schema.registry.ssl.truststore.location": authority.path}


def holding(identity):
    return {
        "schema.registry.ssl.keystore.location": identity.pkcs12_store(),
        "schema.registry.ssl.keystore.password": STORE_PASSWORD,
    }


def test_a_password_a_token_or_a_certificate_opens_the_registry(scenario, worker):
    authority = Authority(scenario.folder / "authority")
    by_password = demanding(scenario, basic("alice", PASSWORD)).url
    with_password = by_password.replace("//", "//alice:p%40ss%3Aword%2F1@")
    cases = [
        (by_password, user_info(PASSWORD)),
        (with_password, {"basic.auth.credentials.source": "URL"}),
        (demanding(scenario, f"Bearer {TOKEN}").url, static(TOKEN)),
        (behind_tls(scenario, authority), trusting(authority)),
        (
            behind_tls(scenario, authority, mutual=True),
            trusting(authority) | holding(authority.issue("client")),
        ),
    ]

    for own, _ in [connect(scenario, worker, *case) for case in cases]:
        own.await_each_once()


def test_an_oauth_token_is_replaced_once_it_has_expired_or_is_refused(scenario, worker):
    def read_a_new_schema(own, doc):
        own.producer.send(own.topic, EVENT | {"doc": doc}, map(event, own.expect(1)))
        own.await_each_once()

    brief = scenario.resources.enter_context(TokenEndpoint(lifetime_seconds=2))
    lasting = scenario.resources.enter_context(TokenEndpoint())
    registry = guard(scenario, lasting.admits)
    pool = {"bearer.auth.logical.cluster": "lsrc-1", "bearer.auth.identity.pool.id": "pool-1"}
    expiring, _ = connect(scenario, worker, guard(scenario, brief.admits).url, oauth(brief))
    revoked, _ = connect(scenario, worker, registry.url, oauth(lasting) | pool)
    expiring.await_each_once()

    read_a_new_schema(revoked, "with the same token")
    assert len(lasting.deadlines) == 1
    lasting.deadlines.clear()
    read_a_new_schema(revoked, "after the revocation")
    scenario.wait_for("the tokens to expire", lambda: brief.has_outlived(len(brief.deadlines)))
    read_a_new_schema(expiring, "after the expiry")

    headers = {name.lower(): value for name, value in registry.admitted[-1].headers.items()}
    assert headers["target-sr-cluster"] == "lsrc-1"
    assert headers["confluent-identity-pool-id"] == "pool-1"


def test_wrong_credentials_are_named_in_the_status_and_reject_no_record(scenario, worker):
    authority, stranger = (Authority(scenario.folder / name) for name in ("own", "stranger"))
    tokens = scenario.resources.enter_context(TokenEndpoint())
    registry = demanding(scenario, basic("alice", PASSWORD))
    cases = [
        ("401", registry.url, user_info("a-wrong-secret")),
        ("401", registry.url, {}),
        ("401", registry.url, static("a-wrong-secret")),
        ("the token endpoint at", registry.url, oauth(tokens, "a-wrong-secret")),
        ("certificate", behind_tls(scenario, authority), trusting(stranger)),
        ("", behind_tls(scenario, authority, mutual=True), trusting(authority)),
    ]
    started = [connect(scenario, worker, url, settings) for _, url, settings in cases]

    for (cause, url, _), (own, connector) in zip(cases, started, strict=True):
        status = connector.await_waiting_for(f"the schema registry at {url}")["connector"]
        assert cause in status["trace"]
        assert "a-wrong-secret" not in status["trace"]
        assert "skipped" not in status
        assert own.ids() == []

    (mended, connector), (let_in, _) = started[:2]
    connector.reconfigure(config(mended, registry.url, user_info(PASSWORD)))
    mended.await_each_once()
    registry.admits = ANY_REQUEST
    let_in.await_each_once()
    for own, _ in started:
        letters = scenario.catalog.find(own.dead_letter_table)
        assert letters is None or len(letters.scan().to_arrow()) == 0
