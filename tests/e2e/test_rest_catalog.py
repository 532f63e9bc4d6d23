"""The reference REST catalog behind a gateway that behaves as hosted catalogs do."""

import time
from email.utils import formatdate
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from lakes import await_cause, has_no_snapshot, start_on_events

from stack.aws import is_signed
from stack.catalogs import COMMIT_SNAPSHOT, LOAD_CONFIG, as_config
from stack.gateway import ISSUE_TOKEN, Gateway, OAuth
from stack.proxy import ANY_REQUEST, FullResponse, header
from stack.s3 import Keys
from stack.tokens import basic
from stack.waiting import prolong_outage

pytest_plugins = ["lake_fixtures"]

SECRET = "s3cret+with&signs=:"
CREDENTIAL = as_config({"credential": f"frazil:{SECRET}"})
BASIC = {"rest.auth.type": "basic", "rest.auth.basic.username": "frazil"}
SIGNING_KEYS = Keys("catalog-key", "catalog/secret+1", "catalog-session-token")
BUCKET_ARN = "arn:aws:s3tables:eu-west-2:111122223333:bucket/lake"


def require_header(gateway, name, value):
    gateway.admits = lambda request: header(request, name) == value


def test_short_tokens_are_renewed_before_they_expire(scenario, gateway):
    oauth = gateway.require_oauth(OAuth("frazil", SECRET, lifetime_seconds=3))
    started = time.monotonic()
    start_on_events(scenario, CREDENTIAL)

    with scenario.streaming():
        scenario.wait_for("a third token", lambda: len(oauth.grants) >= 3)

    scenario.await_each_once()
    assert len(oauth.grants) <= 1 + (time.monotonic() - started) / 2, "a token is used until then"
    # A busy machine may delay one request past the last fifth of a token's life.
    assert gateway.refusals <= 1
    assert {grant["scope"] for grant in oauth.grants} == {"catalog"}
    assert {request.path for request in gateway.seen(ISSUE_TOKEN)} == {"/v1/oauth/tokens"}


@pytest.mark.parametrize("status", [401, 419])
def test_ingestion_resumes_after_an_outage_of_the_token_endpoint(scenario, gateway, status):
    oauth = gateway.require_oauth(OAuth("frazil", SECRET, lifetime_seconds=3600))
    gateway.refusal_status = status
    connector = start_on_events(scenario, CREDENTIAL)
    scenario.await_each_once()

    # A token that dies early is replaced at once.
    oauth.revoke_all()
    scenario.prove_recovery()
    assert (len(oauth.grants), gateway.refusals > 0) == (2, True)

    outage = gateway.refuse(ISSUE_TOKEN, 503)
    oauth.revoke_all()
    scenario.produce(20)
    assert "RUNNING" in await_cause(connector, "the token endpoint at")
    outage.await_hits(2)
    prolong_outage(45)
    outage.lift()

    scenario.prove_recovery()
    connector.await_healthy()


def test_tokens_may_come_from_another_server(scenario, gateway, rest_catalog_url):
    issuer = scenario.resources.enter_context(Gateway(rest_catalog_url))
    oauth = issuer.require_oauth(OAuth(None, "only-a-secret", lifetime_seconds=3600))
    gateway.admits = oauth.admits
    asked = {"scope": "PRINCIPAL_ROLE:ALL lake", "audience": "lake", "resource": "urn:lake"}
    login = {"credential": "only-a-secret", "oauth2-server-uri": f"{issuer.url}/realm/token"}

    start_on_events(scenario, as_config(login | asked))

    scenario.await_each_once()
    (grant,) = oauth.grants
    assert grant.items() >= asked.items()
    assert gateway.count(ISSUE_TOKEN) == 0


@pytest.mark.parametrize("kind", ["oauth2", "bearer", "basic", "header", "sigv4"])
def test_wrong_credentials_show_in_the_status_and_right_ones_are_let_in(scenario, gateway, kind):
    def settings(secret):
        signing = {"rest.sigv4-enabled": "true", "rest.signing-region": "eu-west-2"}
        return as_config(
            {
                "oauth2": {"credential": f"frazil:{secret}"},
                "bearer": {"token": secret},
                "basic": BASIC | {"rest.auth.basic.password": secret},
                "header": {"header.X-Api-Key": secret},
                "sigv4": signing | Keys("frazil", secret).properties("rest"),
            }[kind]
        )

    if kind == "oauth2":
        gateway.require_oauth(OAuth("frazil", SECRET, lifetime_seconds=3600))
    elif kind == "sigv4":
        gateway.admits = lambda sent: is_signed(
            sent, Keys("frazil", SECRET), "execute-api", "eu-west-2"
        )
    else:
        value = {"bearer": f"Bearer {SECRET}", "basic": basic("frazil", SECRET), "header": SECRET}[
            kind
        ]
        require_header(gateway, "X-Api-Key" if kind == "header" else "Authorization", value)
    connector = start_on_events(scenario, settings("not-the-secret"))

    service = "the token endpoint at" if kind == "oauth2" else "the catalog at"
    status = await_cause(connector, f"{service} {gateway.url}", "401")

    assert has_no_snapshot(scenario)
    connector.reconfigure(scenario.config(settings(SECRET)))
    scenario.await_each_once()
    assert not any(text in status + connector.worker.log() for text in ("not-the-secret", SECRET))


def test_a_catalog_like_s3_tables_gets_signed_requests_under_its_prefix(scenario, gateway):
    gateway.admits = lambda request: is_signed(request, SIGNING_KEYS, "s3tables", "eu-west-2")
    gateway.prefix = gateway.overrides["prefix"] = quote(BUCKET_ARN, safe="")
    scenario.table_name = f"{scenario.namespace}.inner.events"
    settings = {
        "rest.auth.type": "sigv4",
        "rest.signing-name": "s3tables",
        "rest.signing-region": "eu-west-2",
        "warehouse": BUCKET_ARN,
        "prefix": "overridden",
    }

    start_on_events(scenario, as_config(settings), env=SIGNING_KEYS.variables())

    scenario.await_each_once()
    assert gateway.refusals == 0
    for request in gateway.seen(LOAD_CONFIG):
        assert parse_qs(urlsplit(request.target).query) == {"warehouse": [BUCKET_ARN]}


def test_a_configured_prefix_and_nested_namespaces(scenario, gateway):
    gateway.prefix = "catalogs/lake"
    scenario.table_name = f"{scenario.namespace}.europe.north.events"
    by_class = {
        "iceberg.catalog.type": None,
        "iceberg.catalog.catalog-impl": "org.apache.iceberg.rest.RESTCatalog",
        "iceberg.catalog.io-impl": "org.apache.iceberg.io.ResolvingFileIO",
    }

    start_on_events(scenario, by_class | as_config({"prefix": gateway.prefix}))

    assert scenario.await_each_once().name() == (scenario.namespace, "europe", "north", "events")
    assert scenario.catalog.client.list_namespaces(scenario.namespace) == [
        (scenario.namespace, "europe")
    ]


@pytest.mark.parametrize(("status", "form"), [(429, "seconds"), (503, "date")])
def test_no_request_comes_before_retry_after(scenario, gateway, status, form):
    start_on_events(scenario)
    scenario.await_each_once()
    arrivals, headers = [], {}

    def note_arrival(_request):
        arrivals.append(time.time())
        # A date has whole seconds.
        headers["Retry-After"] = (
            "3" if form == "seconds" else formatdate(time.time() + 4, usegmt=True)
        )
        return False

    gateway.refuse(
        lambda request: (arrivals or COMMIT_SNAPSHOT(request)) and note_arrival(request), 500
    )
    gateway.answer(COMMIT_SNAPSHOT, FullResponse(status, b"{}", headers=headers), times=1)

    scenario.prove_recovery()

    assert 2.9 < arrivals[1] - arrivals[0] < 10


def test_a_commit_that_outlasts_the_time_out_and_then_arrives_doubles_nothing(scenario, gateway):
    late = gateway.hold(COMMIT_SNAPSHOT)
    hang = gateway.hold(lambda _: late.hits > 0, times=None)
    connector = start_on_events(scenario, as_config({"rest.client.socket-timeout-ms": "1000"}))
    late.await_hits()
    held = time.monotonic()

    await_cause(connector, f"the catalog at {gateway.url}")

    assert time.monotonic() - held < 15, "the default is 30 seconds"
    late.lift()
    assert late.await_upstream_status() == 200
    hang.lift()
    scenario.prove_recovery()


def test_conflicts_and_an_outage_that_outlasts_the_token_need_no_operator(scenario, gateway):
    oauth = gateway.require_oauth(OAuth("frazil", SECRET, lifetime_seconds=2))
    connector = start_on_events(scenario, CREDENTIAL)
    scenario.await_each_once()
    scenario.wait_for("the floor", lambda: scenario.floor() == {0: 10, 1: 10})
    conflicts = gateway.refuse(COMMIT_SNAPSHOT, 409, times=3)
    outage = gateway.drop(lambda _: conflicts.hits == 3)

    scenario.produce(20)

    assert "RUNNING" in await_cause(connector, gateway.url)
    outage.await_hits(3)
    scenario.wait_for("every token to expire", lambda: not any(map(oauth.admits, gateway.seen())))
    assert scenario.floor() == {0: 10, 1: 10}
    outage.lift()
    scenario.prove_recovery()
    connector.await_healthy()


def test_what_is_not_supported_is_refused_with_the_alternatives(scenario, gateway):
    def by_class(name):
        return {"type": None, "catalog-impl": name}

    address, local = urlsplit(gateway.url).netloc, {"warehouse": f"file://{scenario.folder}"}
    refusals = [
        *(({"type": kind}, ["rest", "jdbc"]) for kind in ("hive", "hadoop", "nessie", "bigquery")),
        ({"type": "glue"}, ["rest", "glue", "sigv4"]),
        (by_class("org.apache.iceberg.aws.glue.GlueCatalog"), ["rest", "glue", "sigv4"]),
        (by_class("com.example.OwnCatalog"), ["rest", "jdbc"]),
        ({"type": "jdbc", "uri": f"jdbc:mysql://{address}/lake"} | local, ["postgresql", "sqlite"]),
        (
            {
                "type": "jdbc",
                "uri": f"jdbc:sqlite:{scenario.folder}/lake.db",
                "warehouse": f"hdfs://{address}/lake",
            },
            ["s3"],
        ),
        ({"io-impl": "com.example.OwnFileIO"}, ["s3fileio"]),
        ({"rest.auth.type": "digest"}, ["oauth2", "sigv4"]),
        ({"s3.sse.type": "rot13"}, ["kms"]),
        ({"s3.multipart.part-size-bytes": "1048576"}, ["part-size-bytes"]),
    ]
    worker = scenario.start_worker()

    def unsaid(settings, words):
        body = {"name": scenario.name, "config": scenario.config(as_config(settings))}
        message = worker.call("POST", "/connectors", body, expect=400)["message"]
        return None if all(word in message.lower() for word in words) else message

    assert [message for refusal in refusals if (message := unsaid(*refusal))] == []
    assert gateway.count(ANY_REQUEST) == 0
