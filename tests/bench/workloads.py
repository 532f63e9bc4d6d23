"""How each workload is run. Its records are defined in `src/workload`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# Every table of every workload is in this namespace.
NAMESPACE = "bench"

_ONE_TABLE = {"iceberg.tables": f"{NAMESPACE}.records"}
_TABLE_PER_TENANT = {"iceberg.tables.name-pattern": f"{NAMESPACE}.{{field:tenant}}"}
_BY_DAY = {"iceberg.tables.default-partition-by": "day(ts)"}


@dataclass(frozen=True)
class Workload:
    name: str
    # Each of these counts makes about 4 GB of Avro.
    default_records: int
    connector_config: Mapping[str, str]
    worker_arguments: Sequence[str] = ()
    # Whether it carries the data of `events`, so that their speeds can be compared.
    is_variant_of_events: bool = False


# This one alone has a floor, and has a worker's start and idle memory measured with it.
EVENTS = Workload("events", 20_000_000, _ONE_TABLE | _BY_DAY)

WORKLOADS = {
    workload.name: workload
    for workload in [
        EVENTS,
        Workload("evolving", 20_000_000, _ONE_TABLE | _BY_DAY, is_variant_of_events=True),
        Workload(
            "fanout",
            20_000_000,
            _TABLE_PER_TENANT | _BY_DAY,
            worker_arguments=("--memory", "512MiB"),
            is_variant_of_events=True,
        ),
        Workload("wide", 3_000_000, _ONE_TABLE),
        Workload("nested", 14_000_000, _ONE_TABLE),
    ]
}
