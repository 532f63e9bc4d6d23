"""Frazil with one setting changed, to be shown beside plain `frazil`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench.driving import fresh_name
from bench.workloads import DISTRIBUTION_MODE, EVENTS, FANOUT, REPARTITION_TOPIC, SORTED, Workload


@dataclass(frozen=True)
class Variant:
    workloads: Collection[Workload]
    # These keys are added to the workload's.
    connector_config: Mapping[str, str] = field(default_factory=dict)
    # If there are any, they replace the workload's.
    worker_arguments: Sequence[str] = ()
    # Whether each run gets a repartition topic of its own.
    repartitions: bool = False

    def applied_to(self, workload: Workload) -> Workload:
        hop = {REPARTITION_TOPIC: fresh_name()} if self.repartitions else {}
        return replace(
            workload,
            connector_config={**workload.connector_config, **self.connector_config, **hop},
            worker_arguments=self.worker_arguments or workload.worker_arguments,
            measures_idling=False,
        )


_CONNECT = "org.apache.kafka.connect.transforms."
_THREE_TRANSFORMS = {
    "transforms": "stamp,rename,route",
    "transforms.stamp.type": f"{_CONNECT}InsertField$Value",
    "transforms.stamp.offset.field": "kafka_offset",
    "transforms.stamp.timestamp.field": "kafka_time",
    "transforms.rename.type": f"{_CONNECT}ReplaceField$Value",
    "transforms.rename.renames": "user_id:customer_id",
    "transforms.route.type": f"{_CONNECT}RegexRouter",
    "transforms.route.regex": "(.*)",
    "transforms.route.replacement": "lake-$1",
}
_PASS_THROUGH = {"transforms": "pass", "transforms.pass.type": "pass-through"}
_EXAMPLES = Path(__file__).parents[2] / "docs/examples"

VARIANTS = {
    # Plain `frazil` is `auto`. These tables have no sort order, so `range` goes by partition value.
    **{
        f"frazil-{mode}": Variant([EVENTS, FANOUT], {DISTRIBUTION_MODE: mode})
        for mode in ["forward", "round-robin", "hash", "range"]
    },
    # Beside `frazil-hash`, it shows the hop's cost to the worker. The broker's part is not counted.
    "frazil-repartition": Variant([EVENTS], {DISTRIBUTION_MODE: "hash"}, repartitions=True),
    "frazil-deltas": Variant(
        [EVENTS], {"iceberg.tables.write-props.write.parquet.page-version": "v2"}
    ),
    "frazil-no-watermark": Variant([EVENTS], {"iceberg.tables.default-watermark-policy": "none"}),
    "frazil-transforms": Variant([EVENTS], _THREE_TRANSFORMS),
    "frazil-outside": Variant([EVENTS], _PASS_THROUGH, ("--plugin-path", str(_EXAMPLES))),
    "frazil-unlimited": Variant([SORTED], worker_arguments=("--memory", "8GiB")),
    "frazil-no-spill": Variant([SORTED], {"iceberg.spill.enabled": "false"}),
}
