"""Confluent's framings, schema references, and a registry that is slow to answer or down."""

import uuid

import pytest
from confluent_kafka.schema_registry import SchemaReference

from scenario import on_both_catalogs
from schemas import EVENT, encode, event, record
from stack.apicurio import Apicurio
from stack.producer import AvroProducer
from stack.proxy import ANY_REQUEST, matching

REGISTRY_URL = "value.converter.schema.registry.url"


@on_both_catalogs
def test_all_three_framings_mix_on_one_partition(scenario):
    scenario.create_topic()
    guid = uuid.UUID(scenario.producer.register(f"{scenario.topic}-value", EVENT).guid)
    events = [event(number) for number in range(30)]
    for first in range(0, 30, 3):
        id_prefix, guid_header, guid_prefix = events[first : first + 3]
        scenario.producer.send(scenario.topic, EVENT, [id_prefix])
        scenario.producer.send(scenario.topic, EVENT, [guid_header], guid_in_header=True)
        payload = b"\x01" + guid.bytes + encode(EVENT, guid_prefix)
        scenario.producer.send_raw(scenario.topic, [payload])

    scenario.start()

    assert scenario.await_rows(30) == events


@pytest.mark.parametrize("guid_in_header", [False, True], ids=["by-id", "by-guid"])
def test_references_are_followed_at_any_depth_and_may_meet_again(scenario, guid_in_header):
    scenario.create_topic()
    producer = scenario.producer
    # The second version of the subject must not be taken for the one that is referred to.
    producer.register("money", record("shop.Money", cents="long"))
    producer.register("money", record("shop.Money", currency="string", cents="long"))
    money = SchemaReference("shop.Money", "money", 1)
    producer.register("shop/line", record("shop.Line", sku="string", price="shop.Money"), [money])
    line = SchemaReference("shop.Line", "shop/line", 1)
    schema = record("shop.Order", id="long", line="shop.Line", total="shop.Money")
    order = {"id": 1, "line": {"sku": "a", "price": {"cents": 5}}, "total": {"cents": 6}}
    producer.send(
        scenario.topic, schema, [order], references=[line, money], guid_in_header=guid_in_header
    )

    scenario.start()

    assert scenario.await_rows(1) == [order]


def test_schemas_come_from_apicurio(scenario):
    apicurio = scenario.resources.enter_context(Apicurio(scenario.folder))
    scenario.producer = AvroProducer(scenario.kafka.bootstrap_servers, apicurio.url)
    scenario.create_topic(2)
    scenario.produce(10)
    scenario.produce(10, tagged=True)

    scenario.start({REGISTRY_URL: apicurio.url})

    assert "tag" in scenario.await_each_once().schema().column_names


def test_each_schema_is_fetched_once(scenario):
    proxy = scenario.proxy(scenario.registry.url)
    scenario.create_topic()
    scenario.start({REGISTRY_URL: proxy.url})

    for _ in range(3):
        scenario.produce(50)
        scenario.produce(50, tagged=True)
        scenario.await_each_once()

    assert proxy.count(matching("GET", "/schemas/ids/")) == 2


@pytest.mark.parametrize("status", [503, 500, 429, None], ids=lambda s: str(s or "dropped"))
def test_a_registry_outage_is_waited_out_and_never_taken_for_bad_data(scenario, status):
    proxy = scenario.proxy(scenario.registry.url)
    scenario.create_topic(2)
    scenario.produce(20)
    connector = scenario.start({REGISTRY_URL: proxy.url})
    scenario.await_each_once()

    outage = proxy.refuse(ANY_REQUEST, status) if status else proxy.drop(ANY_REQUEST)
    scenario.produce(20, tagged=True)
    scenario.produce(20)
    outage.await_hits(4)
    blocked = connector.await_waiting_for("registry")["connector"]
    assert blocked["state"] == "RUNNING"
    assert "registry" in blocked["trace"]
    outage.lift()

    scenario.await_each_once()
    assert "trace" not in connector.await_healthy()["connector"]


def test_a_connector_can_be_deleted_while_the_registry_does_not_answer(scenario):
    proxy = scenario.proxy(scenario.registry.url)
    silence = proxy.hold(ANY_REQUEST, times=None)
    scenario.create_topic()
    scenario.produce(10)
    connector = scenario.start({REGISTRY_URL: proxy.url})
    silence.await_hits()

    connector.delete()

    assert connector.worker.terminate() == 0
