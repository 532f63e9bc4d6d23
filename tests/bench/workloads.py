"""How each workload is run. Its records are defined in `src/workload`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# Every table of every workload is in this namespace.
NAMESPACE = "bench"

DISTRIBUTION_MODE = "iceberg.tables.default-distribution-mode"
REPARTITION_TOPIC = "repartition.topic"
SORT_BY = "iceberg.tables.default-sort-by"

_ONE_TABLE = {"iceberg.tables": f"{NAMESPACE}.records"}
_TABLE_PER_TENANT = {"iceberg.tables.name-pattern": f"{NAMESPACE}.{{field:tenant}}"}
_BY_DAY = {"iceberg.tables.default-partition-by": "day(ts)"}
_SORTED_BY_USER = {SORT_BY: "user_id"}


@dataclass(frozen=True)
class Workload:
    name: str
    # Most of these counts make about 4 GB of Avro.
    default_records: int
    connector_config: Mapping[str, str]
    worker_arguments: Sequence[str] = ()
    # Whether it carries the data of `events`, so that their speeds can be compared.
    is_variant_of_events: bool = False
    # Whether a worker's start and idle memory are measured with it.
    measures_idling: bool = False
    # Whether a commit is asked for once everything is read, so that wall times can be compared.
    commits_at_the_end: bool = False
    # The peers are given the size of Frazil's row groups, which end at 2^20 rows or 128 MiB.
    row_group_bytes: int = 40_000_000

    @property
    def day_field(self) -> str | None:
        """The field by whose day its tables are partitioned."""
        return "ts" if _BY_DAY.items() <= self.connector_config.items() else None

    @property
    def route_field(self) -> str | None:
        """The field that names a record's table."""
        return "tenant" if _TABLE_PER_TENANT.items() <= self.connector_config.items() else None


# This one alone has a floor.
EVENTS = Workload("events", 20_000_000, _ONE_TABLE | _BY_DAY, measures_idling=True)

EVOLVING = Workload("evolving", 20_000_000, _ONE_TABLE | _BY_DAY, is_variant_of_events=True)

FANOUT = Workload(
    "fanout",
    20_000_000,
    _TABLE_PER_TENANT | _BY_DAY,
    worker_arguments=("--memory", "512MiB"),
    is_variant_of_events=True,
)

# Its Avro is ten times the memory cap.
SORTED = Workload(
    "sorted",
    12_500_000,
    _ONE_TABLE | _BY_DAY | _SORTED_BY_USER,
    worker_arguments=("--memory", "256MiB"),
    is_variant_of_events=True,
)

SKEWED = Workload("skewed", 10_000_000, _ONE_TABLE | _SORTED_BY_USER | {DISTRIBUTION_MODE: "range"})

# Half of its records load the keys, and the rest change them. Its key is the Kafka key.
UPSERT = Workload(
    "upsert",
    20_000_000,
    _ONE_TABLE | _BY_DAY | {"iceberg.tables.upsert-mode-enabled": "true"},
    worker_arguments=("--memory", "512MiB"),
    is_variant_of_events=True,
)

WORKLOADS = {
    workload.name: workload
    for workload in [
        EVENTS,
        EVOLVING,
        FANOUT,
        SORTED,
        SKEWED,
        UPSERT,
        Workload("wide", 3_000_000, _ONE_TABLE, row_group_bytes=128 << 20),
        Workload("nested", 14_000_000, _ONE_TABLE, row_group_bytes=84_000_000),
    ]
}
