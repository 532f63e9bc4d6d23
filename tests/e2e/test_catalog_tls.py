"""TLS to a REST catalog and its token endpoint, to an S3 server, and to PostgreSQL."""

import base64
import io
import os

import pyarrow.parquet as pq
import pytest
from botocore.exceptions import ClientError
from lakes import await_cause, has_no_snapshot, start_on_events

from stack.aws import Store
from stack.catalogs import Catalog, as_config
from stack.certificates import STORE_PASSWORD, Authority
from stack.gateway import OAuth
from stack.postgres import Postgres
from stack.relay import Relay
from stack.s3 import BUCKET, S3Server

pytest_plugins = ["lake_fixtures"]


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "authority")


def trusting(authority):
    return as_config({"ssl.truststore.location": str(authority.path)})


def test_a_catalog_and_its_token_endpoint_with_mutual_tls(scenario, gateway, authority):
    gateway.require_oauth(OAuth("frazil", "client-secret", lifetime_seconds=3600))
    context = authority.server_context(mutual=True)
    front = scenario.resources.enter_context(Relay(gateway.url, tls=context))
    login = as_config({"uri": front.url, "credential": "frazil:client-secret"})
    own_store = str(authority.issue("frazil").pkcs12_store())
    own = as_config({"ssl.keystore.location": own_store, "ssl.keystore.password": STORE_PASSWORD})

    connector = start_on_events(scenario, login | trusting(authority))

    await_cause(connector, f"the token endpoint at {front.url}")
    assert gateway.count() == 0
    connector.reconfigure(scenario.config(login | trusting(authority) | own))
    scenario.await_each_once()


@pytest.mark.parametrize("flaw", ["unknown-authority", "other-host"])
def test_a_catalog_with_a_bad_certificate_is_sent_nothing(scenario, gateway, authority, flaw):
    context = authority.server_context()
    if flaw == "other-host":
        context.load_cert_chain(authority.issue("other", for_loopback=False).pem_store())
    front = scenario.resources.enter_context(Relay(gateway.url, tls=context))
    trust = trusting(authority) if flaw == "other-host" else {}

    connector = start_on_events(scenario, trust | as_config({"uri": front.url, "token": "secret"}))

    await_cause(connector, f"the catalog at {front.url}", "certificate")
    assert gateway.count() == 0


def test_a_store_with_tls_encrypts_with_the_customers_key(scenario, authority):
    identity, certificates = authority.issue("store"), scenario.folder / "s3/certs"
    certificates.mkdir(parents=True)
    (certificates / "private.key").write_text(identity.key_pem())
    (certificates / "public.crt").write_text(identity.certificate_pem())
    url = scenario.resources.enter_context(S3Server(certificates.parent)).await_ready()
    scenario.catalog = Catalog.sqlite(scenario.folder / "shared", f"s3://{BUCKET}/own").on_s3(url)
    key = os.urandom(32)
    encrypted = as_config({"s3.sse.type": "custom", "s3.sse.key": base64.b64encode(key).decode()})

    connector = start_on_events(scenario, encrypted)
    await_cause(connector, "storage cannot", "certificate")
    connector.reconfigure(scenario.config(encrypted | trusting(authority)))
    scenario.wait_for("the floor", lambda: scenario.floor() == {0: 10, 1: 10})

    # A new worker must read the table's metadata with the key.
    assert connector.worker.terminate() == 0
    scenario.produce(20)
    scenario.restart()
    scenario.wait_for("the floor", lambda: scenario.floor() == {0: 20, 1: 20})

    # PyIceberg cannot send such a key.
    store, ids = Store(url, str(authority.path)), []
    for location in store.locations(f"s3://{BUCKET}/own"):
        with pytest.raises(ClientError, match="Server Side Encryption"):
            store.get(location)
        content = store.get(location, SSECustomerAlgorithm="AES256", SSECustomerKey=key)
        if location.endswith(".parquet"):
            ids += pq.ParquetFile(io.BytesIO(content)).read()["id"].to_pylist()
    assert sorted(ids) == list(range(40))


def test_postgres_is_verified_against_the_root_certificate(scenario, authority):
    pem = authority.issue("postgres").pem_store().read_bytes()
    postgres = scenario.resources.enter_context(Postgres(scenario.folder, pem))
    postgres.create_database("lake", "lake-password")
    warehouse = f"file://{scenario.folder}/warehouse"
    scenario.catalog = Catalog.postgres(postgres.port, "lake", "lake-password", warehouse)

    def verifying(root):
        return as_config({"jdbc.sslmode": "verify-full", "jdbc.sslrootcert": str(root.path)})

    # The root that is named takes the place of those that the system trusts.
    stranger, system = (
        Authority(scenario.folder / "stranger"),
        {"SSL_CERT_FILE": str(authority.path)},
    )
    connector = start_on_events(scenario, verifying(stranger), env=system)

    await_cause(connector, "the catalog at", "certificate")
    sessions = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
    sessions += " WHERE usename = 'lake'"
    assert postgres.query(sessions) == []
    assert has_no_snapshot(scenario)
    connector.reconfigure(scenario.config(verifying(authority)))
    scenario.await_each_once()
    assert postgres.query(sessions) == [{"ssl": True}]
