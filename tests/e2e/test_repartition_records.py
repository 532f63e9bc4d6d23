"""What goes through the repartition topic, what does not, and the files that come of it."""

from collections import Counter

import pytest
from cluster import Cluster
from repartition import BUCKETS, BY_BUCKET, MODE, ORIGIN, Hop, origin
from transform_cases import chain, route, step

from changes import PARTITION_BY
from scenario import NO_TIMED_COMMITS, on_catalogs
from schemas import EVENT, event, record
from stack.tables import live_files, read_rows


def test_records_are_forwarded_as_they_are_and_purged_once_committed(scenario):
    hop = Hop(scenario)
    scenario.create_topic(2)
    for number in scenario.expect(24):
        scenario.producer.send_raw(
            scenario.topic,
            [scenario.payload(EVENT, event(number))],
            number % 2,
            key=[None, b"", b"\xff key"][number % 3],
            headers=[("trace", b"\x00\xfe"), ("none", None), ("trace", b"again")][: number % 4],
            timestamp=1_600_000_000_000 + number,
        )
    connector = scenario.start(hop.config(NO_TIMED_COMMITS))

    forwarded = {origin(copy): copy for copy in hop.await_records(24)}

    assert len(scenario.kafka.partitions(hop.topic)) == hop.partitions
    assert len({copy.partition() for copy in forwarded.values()}) > 1
    for source in scenario.kafka.read(scenario.topic):
        partition, offset = source.partition(), source.offset()
        copy = forwarded[partition, offset]
        assert (copy.key(), copy.value()) == (source.key(), source.value())
        assert copy.timestamp() == source.timestamp()
        named = (
            f"1 {partition} {offset} {scenario.topic} {scenario.group}\n{scenario.table_name}@main"
        )
        assert copy.headers() == [*(source.headers() or []), (ORIGIN, named.encode())]
    assert scenario.ids() == []

    hop.await_drained(connector)

    assert hop.marked_topics(hop.await_each_once()) == [hop.topic]
    assert scenario.await_rows(24) == [event(number) for number in range(24)]
    hop.await_purged()
    assert len(scenario.kafka.read(scenario.topic)) == 24


def test_a_forward_table_skips_the_hop_that_two_hash_tables_take(scenario):
    hop = Hop(scenario)
    direct, bucketed, by_id = (f"{scenario.namespace}.{n}" for n in ("direct", "bucketed", "by_id"))
    tables = {
        "iceberg.tables": f"{direct},{bucketed},{by_id}",
        PARTITION_BY: None,
        f"iceberg.table.{direct}.distribution-mode": "forward",
        f"iceberg.table.{bucketed}.partition-by": BY_BUCKET[PARTITION_BY],
        f"iceberg.table.{by_id}.id-columns": "id",
    }
    scenario.create_topic(2)
    scenario.produce(40)
    connector = scenario.start(hop.config(NO_TIMED_COMMITS | tables))

    records = hop.await_records(80)

    addressed = Counter(dict(r.headers())[ORIGIN].decode().split("\n")[1] for r in records)
    assert addressed == {f"{bucketed}@main": 40, f"{by_id}@main": 40}
    hop.await_drained(connector)
    hop.await_each_once(bucketed)
    hop.await_each_once(by_id)
    assert hop.marked_topics(scenario.await_each_once(direct)) == []

    connector.reconfigure(scenario.config(hop.config(tables)))
    scenario.produce(40)
    hop.await_each_once(bucketed)
    hop.await_each_once(by_id)
    scenario.await_each_once(direct)


def test_records_name_their_tables_and_one_may_appear_late(scenario):
    hop = Hop(scenario)
    direct = f"{scenario.namespace}.direct"
    routing = {**scenario.by_kind(), f"iceberg.table.{direct}.distribution-mode": "forward"}
    scenario.create_topic(2)
    scenario.produce_orders(*["books", "games", "direct"] * 5)
    connector = scenario.start(hop.config(routing))
    hop.await_drained()

    connector.restart()
    scenario.produce_orders(*["late", "books", "direct"] * 5)

    for kind in ("books", "games", "late"):
        table = hop.await_each_once(f"{scenario.namespace}.{kind}", scenario.ids_by_kind[kind])
        assert hop.marked_topics(table) == [hop.topic]
    scenario.await_orders("direct")
    hop.await_purged()


def test_transforms_see_the_source_and_are_applied_once(scenario):
    hop = Hop(scenario)
    transforms = chain(
        step("KafkaMetadataTransform", {"field_name": "origin", "nested": "true"}),
        route(".*-(events)", "$1_routed"),
        step("InsertField$Value", topic_field="renamed"),
    )
    by_topic = {
        "iceberg.tables": None,
        "iceberg.tables.name-pattern": f"{scenario.namespace}.{{topic}}",
    }
    scenario.create_topic(2)
    scenario.produce(20)
    sources = {2 * m.offset() + m.partition(): m for m in scenario.kafka.read(scenario.topic)}

    scenario.start(hop.config(transforms | by_topic))

    rows = read_rows(hop.await_each_once(f"{scenario.namespace}.events_routed"))
    assert {row["renamed"] for row in rows} == {"events_routed"}
    assert {row["id"]: row["origin"] for row in rows} == {
        number: {
            "topic": scenario.topic,
            "partition": source.partition(),
            "offset": source.offset(),
            "timestamp": source.timestamp()[1],
        }
        for number, source in sources.items()
    }


def test_a_bad_record_is_one_letter_with_its_source_position_and_is_not_forwarded(scenario):
    hop = Hop(scenario)
    scenario.create_topic()
    scenario.produce(3)
    scenario.producer.send_raw(scenario.topic, [b"not Avro"])
    unfit = record("Event", id="string", note="string")
    scenario.producer.send(scenario.topic, unfit, [{"id": "seven", "note": "no number"}])
    scenario.produce(3)
    config = hop.config(scenario.tolerant(topic=True))
    worker = scenario.start({**config, **NO_TIMED_COMMITS}).worker

    assert sorted(origin(copy)[1] for copy in hop.await_records(6)) == [0, 1, 2, 5, 6, 7]

    # The letters were not committed with the forwarded records, so they must be made again.
    worker.kill()
    scenario.restart().reconfigure(scenario.config(config))
    hop.prove_recovery()
    letters = [(row["topic"], row["partition"], row["offset"]) for row in scenario.await_letters(2)]
    assert letters == [(scenario.topic, 0, 3), (scenario.topic, 0, 4)]


def test_a_bad_record_that_is_not_tolerated_stops_the_connector_at_the_source(scenario):
    hop = Hop(scenario)
    scenario.create_topic()
    scenario.produce(3)
    scenario.producer.send_raw(scenario.topic, [b"not Avro"])
    scenario.produce(3)

    connector = scenario.start(hop.config())

    trace = connector.await_failure()
    assert scenario.topic in trace
    assert "offset 3" in trace
    assert set(scenario.ids()) <= {0, 1, 2}
    connector.reconfigure(scenario.config(hop.config(scenario.tolerant(topic=True))))
    hop.await_each_once()
    assert [letter["offset"] for letter in scenario.await_letters(1)] == [3]


def start_cluster(scenario, workers, config):
    cluster = Cluster(scenario)
    cluster.start_many(workers)
    scenario.create_topic(3)
    connector = cluster.create(NO_TIMED_COMMITS | config)
    cluster.await_tasks(workers)
    return connector


def commit_round(scenario, connector):
    """Commits once on every worker, and counts the new data files of each table partition."""
    table = scenario.catalog.find(scenario.table_name)
    known = {file.file_path for file in live_files(table)} if table else set()
    connector.commit()
    table = scenario.catalog.find(scenario.table_name)
    files = live_files(table) if table else []
    return Counter(file.partition[0] for file in files if file.file_path not in known)


@on_catalogs("rest")
@pytest.mark.parametrize("workers", [1, 3])
def test_with_the_hop_a_round_adds_one_file_to_a_partition_however_many_workers(scenario, workers):
    hop = Hop(scenario, partitions=6)
    connector = start_cluster(scenario, workers, hop.config())
    hop.await_members(workers)

    for _ in range(2):
        scenario.produce(300)
        hop.await_records(300)
        rounds = []

        def commit_more(rounds=rounds):
            rounds.append(commit_round(scenario, connector))
            return not hop.unconsumed()

        # A worker may not have read all that was forwarded to it by the first round.
        scenario.wait_for("all rows to be committed", commit_more)
        assert {count for files in rounds for count in files.values()} == {1}
        assert len(sum(rounds, Counter())) == BUCKETS
        hop.await_purged()

    hop.await_each_once()


@on_catalogs("rest")
def test_without_the_hop_each_worker_adds_a_file_to_each_partition(scenario):
    connector = start_cluster(scenario, 3, {MODE: "hash", **BY_BUCKET})
    scenario.produce(300)

    def commit_more():
        connector.commit()
        return len(scenario.ids()) == 300

    scenario.wait_for("all rows to be committed", commit_more)

    files = Counter(file.partition[0] for file in live_files(scenario.await_each_once()))
    assert len(files) == BUCKETS
    assert min(files.values()) >= 3
