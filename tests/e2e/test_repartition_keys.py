"""A keyed table behind the repartition topic: each key has one owner, and keeps its order."""

import random

from repartition import Hop, origin

from changes import (
    BY_ID,
    DEBEZIUM,
    PARTITION_BY,
    TIMED_COMMITS,
    UPSERT,
    Feed,
    debezium,
    item,
    put,
    tombstone,
    versioned,
)
from scenario import on_catalogs

UNPARTITIONED = {PARTITION_BY: None}
KEYS = range(24)


def start_two_workers(scenario, config):
    """Returns a feed of three partitions, its hop, and the connector on each worker."""
    hop = Hop(scenario)
    feed = Feed(scenario, hop.config(UNPARTITIONED | config), partitions=3)
    connectors = [feed.start(), scenario.start(feed.config, data_dir="second")]
    hop.await_members(2)
    return feed, hop, connectors


@on_catalogs("rest")
def test_a_key_on_several_source_partitions_meets_in_one_partition_and_one_row(scenario):
    feed, hop, connectors = start_two_workers(scenario, UPSERT | {PARTITION_BY: "depot"})

    # No commit comes between these, so only the repartition topic can order them.
    for partition, depot in enumerate(["oslo", "bergen", "bodo"]):
        feed.send_all((put(n, partition, depot) for n in KEYS), partition)
        hop.await_records((partition + 1) * len(KEYS))
    feed.send_all((tombstone(n) for n in KEYS[::2]), 0)
    feed.send(put(0, 9, "oslo"))
    records = hop.await_records(3 * len(KEYS) + len(KEYS[::2]) + 1)

    assert len({(copy.key(), copy.partition()) for copy in records}) == len(KEYS)
    assert len({copy.partition() for copy in records}) > 1
    assert sum(copy.value() is None for copy in records) == len(KEYS[::2])
    hop.await_drained(*connectors)
    survivors = [(n, 2, "bodo") for n in KEYS[1::2]]
    assert feed.rows("id", "qty", "depot") == [(0, 9, "oslo"), *survivors]

    feed.send(tombstone(0), put(1, 3, "oslo"), partition=1)
    hop.await_drained(*connectors)
    assert feed.rows("id", "qty", "depot") == [(1, 3, "oslo"), *survivors[1:]]


@on_catalogs("rest")
def test_records_go_by_the_tables_key_and_not_by_the_kafka_key(scenario):
    feed, hop, connectors = start_two_workers(scenario, BY_ID)
    for qty in range(5):
        feed.send_all((f"till {qty}".encode(), put(n, qty)[1]) for n in KEYS)

    records = hop.await_records(5 * len(KEYS))

    assert len({(origin(copy)[1] % len(KEYS), copy.partition()) for copy in records}) == len(KEYS)
    for partition in range(hop.partitions):
        offsets = [origin(copy)[1] for copy in records if copy.partition() == partition]
        assert offsets == sorted(offsets)
    # A tombstone has the key in its Kafka key alone, and must find the same owner.
    feed.send_all(tombstone(n) for n in KEYS[:12])
    hop.await_drained(*connectors)
    assert feed.rows() == [(n, 4) for n in KEYS[12:]]


@on_catalogs("rest")
def test_a_change_of_key_reaches_the_owners_of_both_keys_in_order(scenario):
    feed, hop, connectors = start_two_workers(scenario, DEBEZIUM)
    for n in KEYS:
        feed.send(
            debezium("c", item(n, 1)),
            debezium("u", item(100 + n, 2), before=item(n, 1)),
            debezium("u", item(100 + n, 3), before=item(100 + n, 2)),
        )
    feed.send_all(debezium("c", item(n, 4)) for n in KEYS[:12])

    hop.await_drained(*connectors)

    assert feed.rows() == [*((n, 4) for n in KEYS[:12]), *((100 + n, 3) for n in KEYS)]


@on_catalogs("rest")
def test_versions_decide_between_source_partitions(scenario):
    feed, hop, _ = start_two_workers(scenario, TIMED_COMMITS | DEBEZIUM | versioned("source.lsn"))

    feed.send_all((debezium("u", item(n, 20), lsn=20) for n in KEYS), 0)
    feed.send_all((debezium("d", before=item(n), lsn=30) for n in KEYS[:12]), 1)
    hop.await_drained()
    feed.send_all((debezium("c", item(n, 10), lsn=10) for n in KEYS), 2)

    hop.await_drained()
    assert feed.rows() == [(n, 20) for n in KEYS[12:]]


@on_catalogs("rest")
def test_changes_keep_their_order_while_workers_die_and_return(scenario):
    feed, hop, connectors = start_two_workers(scenario, TIMED_COMMITS | DEBEZIUM)
    dice, expected = random.Random(1), {}

    def change_at_random():
        for partition in scenario.partitions:
            changes = []
            for number in dice.choices(KEYS[partition::3], k=40):
                if number in expected and dice.random() < 0.3:
                    before = item(number, expected.pop(number))
                    changes += [debezium("d", before=before), tombstone(number)]
                else:
                    op = "u" if number in expected else "c"
                    expected[number] = dice.randrange(10**6)
                    changes.append(debezium(op, item(number, expected[number])))
            feed.send_all(changes, partition)

    change_at_random()
    scenario.wait_for("a row", scenario.ids)
    change_at_random()
    connectors[1].worker.kill()
    change_at_random()
    hop.await_drained()
    assert feed.rows() == sorted(expected.items())

    scenario.restart(data_dir="second")
    change_at_random()
    hop.await_members(2)
    change_at_random()
    feed.stop()
    change_at_random()

    hop.await_drained()
    assert feed.rows() == sorted(expected.items())
