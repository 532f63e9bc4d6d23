"""A connector with no keys of its own gets each table's from the catalog, and renews them."""

import time

import pytest
from lakes import NO_KEYS, NO_PROFILES, await_cause, start_on_events

from stack.catalogs import Catalog, as_config
from stack.gateway import ISSUE_TOKEN, Gateway, OAuth
from stack.proxy import header
from stack.s3 import ROOT_KEYS, Keys, address_properties
from stack.store_proxy import PUT_DATA, StoreProxy

pytest_plugins = ["lake_fixtures"]

DECOY = Keys("decoy", "decoy-secret", "decoy-token").properties()


class Vendor:
    """A gateway whose credentials come from the store's STS, and reach one table for a while."""

    def __init__(self, scenario, store, catalog_url):
        self.store = store
        self.store_proxy = scenario.resources.enter_context(StoreProxy(store.url))
        self.gateway = scenario.resources.enter_context(Gateway(catalog_url))
        self.gateway.vend = lambda location: {"config": self.keys_for(location)}
        self.lifetime_seconds = 3600
        catalog = Catalog.rest(catalog_url, self.gateway.url)
        scenario.catalog = catalog.on_s3(store.url, self.store_proxy.url)

    def keys_for(self, location):
        keys, deadline = self.store.temporary_keys(location), time.time() + self.lifetime_seconds
        self.store_proxy.deadlines[keys.token] = deadline
        return keys.properties() | {"s3.session-token-expires-at-ms": str(int(deadline * 1000))}

    def revoke_all(self):
        deadlines = self.store_proxy.deadlines
        deadlines.update(dict.fromkeys(list(deadlines), 0))

    def tokens_used(self):
        return {header(request, "X-Amz-Security-Token") for request in self.store_proxy.seen()}


@pytest.fixture
def vendor(scenario, store, s3_catalog_url):
    return Vendor(scenario, store, s3_catalog_url)


def test_each_table_is_written_with_the_credentials_of_its_longest_prefix(scenario, vendor):
    vendor.gateway.vend = lambda location: {
        "config": DECOY,
        "storage-credentials": [
            {"prefix": "s3://", "config": DECOY},
            {"prefix": location, "config": vendor.keys_for(location)},
            {"prefix": f"{location}-of-another-table", "config": DECOY},
        ],
    }
    scenario.create_topic(2)
    scenario.produce_orders("books", "games")

    scenario.start({**NO_KEYS, **scenario.by_kind()}, env=NO_PROFILES)

    scenario.await_orders("books", "games")
    assert vendor.tokens_used() <= vendor.store_proxy.deadlines.keys()


def test_the_catalog_may_also_say_where_the_store_is(scenario, vendor, store):
    elsewhere = scenario.resources.enter_context(StoreProxy(store.url))
    address = address_properties(elsewhere.url)
    vendor.gateway.vend = lambda location: {"config": address | vendor.keys_for(location)}

    start_on_events(scenario, NO_KEYS | as_config({"client.region": "us-west-1"}))

    scenario.await_each_once()
    assert (elsewhere.count() > 0, vendor.store_proxy.count()) == (True, 0)


def test_a_connector_with_keys_of_its_own_asks_for_none(scenario, vendor):
    start_on_events(scenario)

    scenario.await_each_once()

    assert vendor.store_proxy.deadlines == {}
    assert all(ROOT_KEYS.key_id in header(r, "Authorization") for r in vendor.store_proxy.seen())


def test_credentials_that_expired_between_commits_are_renewed_before_use(scenario, vendor):
    vendor.lifetime_seconds = 3
    start_on_events(scenario, NO_KEYS)
    scenario.await_each_once()
    deadline = max(vendor.store_proxy.deadlines.values())
    scenario.wait_for("the credentials to expire", lambda: time.time() > deadline)
    used, refused = vendor.tokens_used(), vendor.store_proxy.expired_requests

    scenario.prove_recovery()

    assert vendor.tokens_used() > used
    assert vendor.store_proxy.expired_requests == refused


def test_credentials_that_the_store_refuses_early_are_renewed(scenario, vendor):
    connector = start_on_events(scenario, NO_KEYS)
    scenario.await_each_once()

    upload = vendor.store_proxy.hold(PUT_DATA)
    scenario.produce(20)
    upload.await_hits()

    vendor.revoke_all()
    upload.lift()

    assert upload.await_upstream_status() == 400
    scenario.prove_recovery()
    connector.await_healthy()


@pytest.mark.parametrize("status", [401, 419])
def test_ingestion_resumes_after_tokens_and_credentials_have_all_expired(scenario, vendor, status):
    vendor.lifetime_seconds, gateway = 3, vendor.gateway
    gateway.require_oauth(OAuth("frazil", "client-secret", lifetime_seconds=3))
    gateway.refusal_status = status
    connector = start_on_events(
        scenario, NO_KEYS | as_config({"credential": "frazil:client-secret"})
    )
    scenario.await_each_once()

    with scenario.streaming():
        outage = gateway.refuse(ISSUE_TOKEN, 503)
        assert "RUNNING" in await_cause(connector, "the token endpoint at")
        deadlines = vendor.store_proxy.deadlines
        scenario.wait_for("everything to expire", lambda: time.time() > max(deadlines.values()))
        outage.lift()

    scenario.prove_recovery()
    connector.await_healthy()
    assert not any(token in connector.worker.log() for token in deadlines)
