"""The connectors, and the records that each gets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any

NAMESPACE = "chaos"
PARTITIONS = 6
REPARTITION_TOPIC = "repartition"

KEY = {"type": "record", "name": "Key", "fields": [{"name": "id", "type": "long"}]}
COLUMNS = {"id": "long", "serial": "long", "kind": "string", "score": "long", "note": "string"}
VALUE = {
    "type": "record",
    "name": "Event",
    "fields": [{"name": name, "type": kind} for name, kind in COLUMNS.items()],
}
SORT_KEYS = [("score", "descending"), ("id", "ascending")]

_RECENT_KEYS = 1000
# The third kind is rare, and comes so late that its table is created under faults.
_RARE_KIND_FROM = 3000


@dataclass(frozen=True)
class Record:
    id: int
    # The order in which a topic's records were made. It is negative in a doomed transaction.
    serial: int
    kind: str
    score: int
    note: str
    is_tombstone: bool

    def value(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in COLUMNS}


@dataclass(frozen=True)
class Pipeline:
    """A topic and a connector of one name, and its table or tables."""

    name: str
    settings: Mapping[str, str] = field(default_factory=dict)
    is_routed: bool = False
    is_sorted: bool = False
    is_keyed: bool = False

    def owns(self, table: str) -> bool:
        return table.partition("_")[0] == self.name

    def config(self) -> dict[str, str]:
        table = f"{NAMESPACE}.{self.name}"
        config = {"topics": self.name, **self.settings}
        if self.is_routed:
            config["iceberg.tables.name-pattern"] = table + "_{field:kind}"
        else:
            config["iceberg.tables"] = table
        if self.is_sorted:
            config["iceberg.tables.default-sort-by"] = "score desc, id asc"
        if self.is_keyed:
            config["iceberg.tables.upsert-mode-enabled"] = "true"
            config["iceberg.tables.default-id-columns"] = "id"
        return config

    def record(self, serial: int, made: int, dice: Random) -> Record:
        """`made` is how many records the topic's steady producer has made so far."""
        is_rare = made > _RARE_KIND_FROM and dice.random() < 0.01
        return Record(
            id=_key(made, dice) if self.is_keyed else serial,
            serial=serial,
            kind="c" if is_rare else dice.choice("ab"),
            score=dice.randrange(10_000),
            note=dice.randbytes(dice.randrange(24)).hex(),
            is_tombstone=dice.random() < (0.15 if self.is_keyed else 0.01),
        )


def _key(made: int, dice: Random) -> int:
    """Most keys soon stop changing, so that no later write hides a lost or stale one."""
    end = _RECENT_KEYS + made // 3
    return dice.randrange(0 if dice.random() < 0.02 else end - _RECENT_KEYS, end)


PIPELINES = [
    Pipeline("append"),
    Pipeline("routed", is_routed=True),
    Pipeline("sorted", {"iceberg.tables.default-distribution-mode": "range"}, is_sorted=True),
    Pipeline("upsert", is_keyed=True),
    Pipeline(
        "repartitioned",
        {
            "iceberg.tables.default-partition-by": "bucket(score, 3)",
            "iceberg.tables.default-distribution-mode": "hash",
            "repartition.topic": REPARTITION_TOPIC,
            "repartition.partitions": "3",
            "repartition.transaction.timeout.ms": "5000",
        },
    ),
]
