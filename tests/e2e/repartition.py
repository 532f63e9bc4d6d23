"""A scenario's repartition topic, and what a table that is fed through it must hold."""

import json
from collections import Counter
from collections.abc import Iterable

from confluent_kafka import KafkaException, Message
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation

from changes import PARTITION_BY
from scenario import Config, Scenario
from stack.tables import history, read_rows, stored_offsets
from stack.worker import Connector

REPARTITION_FAILPOINTS = ["repartition.before-commit", "repartition.after-commit"]

MODE = "iceberg.tables.default-distribution-mode"
ORIGIN = "__frazil.origin"
BUCKETS = 8
BY_BUCKET = {PARTITION_BY: f"bucket(id, {BUCKETS})"}


class Hop:
    """The repartition topic of a scenario's connector."""

    def __init__(self, scenario: Scenario, partitions: int = 4) -> None:
        self.scenario = scenario
        self.topic = f"{scenario.name}-repartition"
        self.partitions = partitions

    def config(self, overrides: Config | None = None) -> Config:
        """Overrides that send every table through the topic, partitioned by buckets of `id`."""
        return {
            "repartition.topic": self.topic,
            "repartition.partitions": str(self.partitions),
            # A killed worker's open transaction holds up the topic's readers for this long.
            "repartition.transaction.timeout.ms": "5000",
            MODE: "hash",
            **BY_BUCKET,
            **(overrides or {}),
        }

    # The topic

    def records(self) -> list[Message]:
        """The records of committed transactions that have not been purged."""
        return self.scenario.kafka.read(self.topic)

    def await_records(self, count: int) -> list[Message]:
        """Waits for this many records. Only a connector that does not commit leaves them there."""

        def enough() -> list[Message] | None:
            records = self.records()
            return records if len(records) >= count else None

        return self.scenario.wait_for(lambda: f"{count} records, not {len(self.records())}", enough)

    def sent_origins(self) -> set[tuple[int, int]]:
        """The origins of the records that are at hand, whatever became of their transactions."""
        kafka, origins = self.scenario.kafka, set()
        with kafka.consumer("reader", {"isolation.level": "read_uncommitted"}) as consumer:
            consumer.assign(kafka.partitions(self.topic))
            while (copy := consumer.poll(1)) is not None:
                origins.add(origin(copy))
        return origins

    def unconsumed(self) -> dict[tuple[str, int], int]:
        """How far the group's floor is from the end, for each partition that it has not reached."""
        kafka, gaps = self.scenario.kafka, {}
        if not kafka.partitions(self.topic):
            return {(self.topic, 0): 1}
        # The source comes first: once it is consumed, the repartition topic's ends are final.
        for topic in (self.scenario.topic, self.topic):
            floor = kafka.group_offsets(self.scenario.group, topic)
            try:
                ends = kafka.end_offsets(topic)
            except KafkaException:
                # A new topic is listed before its partitions are served.
                return {(self.topic, 0): 1}
            for partition, end in ends.items():
                if gap := end - (floor[partition].offset if partition in floor else 0):
                    gaps[topic, partition] = gap
        return gaps

    def await_drained(self, *committers: Connector) -> None:
        """Waits until the tables have all of both topics. It asks `committers` to commit."""

        def drained() -> bool:
            for connector in committers:
                connector.commit()
            return not self.unconsumed()

        self.scenario.wait_for(lambda: f"floors at the ends, not {self.unconsumed()}", drained)

    def await_purged(self) -> None:
        self.scenario.wait_for(f"{self.topic} to be purged", lambda: not self.records())

    # The group

    def await_members(self, count: int) -> None:
        """Waits until this many members of the group share the partitions of both topics."""
        scenario = self.scenario
        partitions = len(scenario.partitions) + self.partitions

        def settled() -> bool:
            owned = scenario.kafka.group_members(scenario.group)
            return len(owned) == count and all(owned) and sum(owned) == partitions

        scenario.wait_for(f"{count} members in {scenario.group}", settled)

    # The table

    def await_each_once(self, name: str | None = None, ids: Iterable[int] | None = None) -> Table:
        """Waits until both topics are consumed. The table must then hold every event, or `ids`."""
        self.await_drained()
        expected = self.scenario.expected_ids if ids is None else set(ids)
        table = self.scenario.await_table(0, name)
        found = Counter(row["id"] for row in read_rows(table, selected_fields=("id",)))
        faults = {
            "lost": sorted(expected - found.keys()),
            "doubled": sorted(number for number, times in found.items() if times > 1),
            "unexpected": sorted(found.keys() - expected),
        }
        assert faults == {"lost": [], "doubled": [], "unexpected": []}
        self._assert_offsets_cover_the_rows(table)
        return table

    def prove_recovery(self) -> Table:
        """As `Scenario.prove_recovery`."""
        self.scenario.produce(2 * BUCKETS * len(self.scenario.partitions))
        return self.await_each_once()

    def marked_topics(self, table: Table) -> list[str]:
        """The topics that the table's checkpoint calls repartition topics."""
        stored = history(table)[-1].summary[f"frazil.offsets.{self.scenario.name}"]
        topics = json.loads(stored)["topics"]
        return [topic for topic, progress in topics.items() if progress.get("is-repartition")]

    def _assert_offsets_cover_the_rows(self, table: Table) -> None:
        """No offset falls, and rows come only with as many offsets of the repartition topic."""
        before: dict[tuple[str, int], int] = {}
        for snapshot in history(table):
            after = stored_offsets(snapshot, self.scenario.name)
            if not after or snapshot.summary.operation == Operation.REPLACE:
                continue
            assert all(after.get(key, -1) >= at for key, at in before.items()), (before, after)
            advance = sum(
                at - before.get(key, 0) for key, at in after.items() if key[0] == self.topic
            )
            assert int(snapshot.summary["added-records"] or 0) <= advance, (before, after)
            before = after


def origin(record: Message) -> tuple[int, int]:
    """The source partition and offset that a forwarded record names."""
    _, partition, offset, _ = dict(record.headers())[ORIGIN].split(b" ", 3)
    return int(partition), int(offset)
