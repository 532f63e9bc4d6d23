"""Who may use the REST API, and what it does with requests that are too large, slow or foreign."""

import json
import socket
import time
from collections import defaultdict
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import requests
from upkeep import in_background
from watermarks import Timed, start_waiting

from scenario import NO_TIMED_COMMITS
from stack.catalogs import COMMIT_SNAPSHOT
from stack.certificates import Authority

USER = ("admin", "pass:word-of-the-api")
TOKEN = "token-of-the-api"
GUARDS = ("--api-user", ":".join(USER), "--api-token", TOKEN)
HEALTH_ROUTES = ["/health", "/health/live", "/health/ready"]
JSON = {"Content-Type": "application/json"}
BODY_LIMIT = 2 << 20


def bearer(token):
    return {"headers": {"Authorization": f"Bearer {token}"}}


def tls_variables(identity):
    return {
        "FRAZIL_TLS_CERT": str(identity.certificate_path),
        "FRAZIL_TLS_KEY": str(identity.key_path),
    }


def open_socket(scenario, worker, first_bytes=b""):
    address = ("127.0.0.1", urlsplit(worker.url).port)
    connection = scenario.resources.enter_context(socket.create_connection(address, timeout=30))
    connection.sendall(first_bytes)
    return connection


def test_every_route_but_health_needs_the_password_or_the_token(scenario):
    worker = scenario.start_worker(*GUARDS, env={"FRAZIL_LOG": "debug"})
    paths = worker.request("GET", "/openapi.json", auth=USER).json()["paths"]
    routes = [(method, path) for path in paths.keys() - HEALTH_ROUTES for method in paths[path]]
    assert ("post", "/connectors") in routes

    for method, path in [*routes, ("get", "/ui"), ("get", "/metrics"), ("get", "/nowhere")]:
        refused = worker.request(method, path.format_map(defaultdict(lambda: "x")))
        assert (refused.status_code, refused.json()["error_code"]) == (401, 401), path
        assert "Basic" in refused.headers["WWW-Authenticate"]
    for wrong in [
        {"auth": (USER[0], "pass")},
        {"auth": ("root", USER[1])},
        {"auth": ("", "")},
        bearer(TOKEN[:-1]),
        bearer(f"{TOKEN}x"),
        bearer(USER[1]),
        {"headers": {"Authorization": "Bearer"}},
    ]:
        assert worker.request("GET", "/connectors", **wrong).status_code == 401, wrong
    for right in [{"auth": USER}, bearer(TOKEN), {"headers": {"Authorization": f"bearer {TOKEN}"}}]:
        assert worker.request("GET", "/connectors", **right).json() == [], right
    for path in HEALTH_ROUTES:
        worker.call("GET", path)
    assert USER[1] not in worker.log()
    assert TOKEN not in worker.log()


def test_an_empty_token_or_half_a_setting_keeps_the_worker_from_starting(scenario):
    authority = Authority(scenario.folder / "authority")
    own, other = authority.issue("own"), authority.issue("other")
    for named, arguments in [
        ("--api-token", ["--api-token", ""]),
        ("--api-user", ["--api-user", "admin"]),
        ("--tls-key", ["--tls-cert", own.certificate_path]),
        ("key", ["--tls-cert", own.certificate_path, "--tls-key", other.key_path]),
        ("missing.crt", ["--tls-cert", "missing.crt", "--tls-key", own.key_path]),
    ]:
        worker = scenario.start_worker(*arguments)
        assert worker.await_exit(20) > 0, arguments
        assert named in worker.log()


def test_the_api_and_its_commands_work_over_tls(scenario):
    authority = Authority(scenario.folder / "authority")
    variables = tls_variables(authority.issue("api"))
    worker = scenario.start_worker(*GUARDS, env=variables)
    worker.request_options = {"verify": authority.path, **bearer(TOKEN)}
    assert worker.url.startswith("https://")
    # A client that never starts its handshake holds up nobody.
    open_socket(scenario, worker)
    feed = Timed(scenario)
    connector = worker.create(scenario.name, scenario.config(feed.config))
    feed.emit("10:00")
    scenario.commit_to_the_end(connector)

    with pytest.raises(requests.ConnectionError):
        requests.get(worker.url.replace("https", "http"), timeout=60)
    listen = {"FRAZIL_LISTEN": worker.url.removeprefix("https://")}
    assert scenario.start_binary("health", env=variables | listen).await_exit() == 0

    def wait(*arguments):
        through = ["--through", "2020-06-01T10:00:00Z", "--timeout", "2s"]
        return start_waiting(scenario, worker.url, *through, *arguments).await_exit()

    trust = ["--tls-ca", authority.path]
    assert wait(*trust, "--api-token", TOKEN) == wait(*trust, "--api-user", ":".join(USER)) == 0
    assert wait(*trust) != 0
    assert "401" in scenario.workers[-1].log()
    assert wait("--api-token", TOKEN) != 0
    assert "certificate" in scenario.workers[-1].log()


def test_a_write_must_be_json_and_not_come_from_another_site(scenario):
    scenario.create_topic()
    connector = scenario.start()
    worker, body = connector.worker, json.dumps(scenario.config({"tasks.max": "2"}))

    def status(method, suffix, data=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return worker.request(
            method, connector.path + suffix, data=data, headers=headers
        ).status_code

    assert status("PUT", "/config", body) == 415
    for kind in ["text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"]:
        assert status("PUT", "/config", body, Content_Type=kind) == 415, kind
        assert status("POST", "/restart", Content_Type=kind) == 415, kind
    for origin in ["https://elsewhere.invalid", "null", "http://127.0.0.1:1"]:
        assert status("PUT", "/pause", Origin=origin) == 403, origin
        assert status("DELETE", "", Origin=origin) == 403, origin
    assert status("DELETE", "", Origin="http://rebound.invalid", Host="rebound.invalid") == 403
    assert len(connector.await_healthy()["tasks"]) == 1

    assert status("PUT", "/config", body, Content_Type="Application/JSON; charset=UTF-8") == 200
    assert status("PUT", "/pause", Origin=worker.url) == 202
    assert status("PUT", "/resume", Content_Type="application/json") == 202


def test_a_body_over_the_limit_is_413(scenario):
    worker = scenario.start_worker()

    def post(data):
        return worker.request("POST", "/connectors", data=data, headers=JSON).json()["error_code"]

    assert post(b"{}".ljust(BODY_LIMIT)) == 400
    assert post(b"{}".ljust(BODY_LIMIT + 1)) == 413
    # These chunks announce no length.
    assert post(iter([b"{}".ljust(BODY_LIMIT), b" "])) == 413


def test_slow_clients_are_cut_off_and_hold_up_nobody(scenario):
    worker = scenario.start_worker()
    head = b"POST /connectors HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
    silent = open_socket(scenario, worker)
    dripping = [
        open_socket(scenario, worker, head + b"X-Slow: "),
        open_socket(scenario, worker, head + b"Content-Length: 9999\r\n\r\n"),
    ]
    started = time.monotonic()

    def is_cut_off(connection):
        connection.setblocking(False)
        with suppress(BlockingIOError):
            try:
                return connection.recv(12, socket.MSG_PEEK) in (b"", b"HTTP/1.1 408")
            except ConnectionError:
                return True
        return False

    def drip():
        assert worker.call("GET", "/connectors") == []
        for connection in dripping:
            with suppress(ConnectionError):
                connection.send(b" ")
        return all(map(is_cut_off, [silent, *dripping]))

    scenario.wait_for("the slow clients to be cut off", drip, 25)
    assert time.monotonic() - started > 9


def test_health_holds_while_connectors_fail_or_wait(scenario):
    scenario.create_topic()
    scenario.producer.send_raw(scenario.topic, [b"not Avro"])
    failed, waiting = scenario.start(), scenario.sibling()
    worker = failed.worker
    worker.create(waiting.name, waiting.config()).await_waiting_for("does not exist")
    failed.await_failure()

    for path in HEALTH_ROUTES:
        worker.call("GET", path)
    assert scenario.start_binary("health", "--url", worker.url).await_exit() == 0

    worker.kill()
    assert scenario.start_binary("health", "--url", worker.url).await_exit() == 1


def test_a_worker_that_shuts_down_is_live_but_not_ready(scenario):
    last_commit = scenario.proxy_catalog().hold(COMMIT_SNAPSHOT)
    scenario.create_topic()
    worker = scenario.start(NO_TIMED_COMMITS).worker
    scenario.await_read()

    exit_code = in_background(worker.terminate)
    last_commit.await_hits()

    codes = {path: worker.request("GET", path).status_code for path in HEALTH_ROUTES}
    assert codes == {"/health": 500, "/health/live": 200, "/health/ready": 500}
    last_commit.lift()
    assert exit_code.result() == 0
