"""Preloads a topic for each workload, lets each system drain it in turn, and prints the medians."""

import argparse
import json
import os
import subprocess
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from bench import (
    aging,
    aging_report,
    committers,
    fleet_report,
    floor,
    frazil,
    freshness,
    handover,
    key_index,
    report,
    verify,
)
from bench.measure import Figures, progress
from bench.peers import PEERS
from bench.remote import REMOTES
from bench.topic import Topic, built_binary, keys_among, preload
from bench.variants import VARIANTS
from bench.workloads import EVENTS, SORT_BY, UPSERT, WORKLOADS
from stack.kafka import Broker, Kafka
from stack.registry import Registry

# Each is given the loaded topic, an empty folder and the number of tasks.
SYSTEMS: dict[str, Callable[[Topic, Path, int], Figures]] = {
    "frazil": frazil.run,
    **{name: partial(frazil.run_variant, variant) for name, variant in VARIANTS.items()},
    **{name: partial(frazil.run_remote, remote) for name, remote in REMOTES.items()},
    "verify": verify.run,
    "floor": floor.run,
    "floor-tuned": floor.run_tuned,
    **PEERS,
}
DEFAULT_SYSTEMS = "frazil,floor"

# Unlike in the tests, the broker works hard for minutes, so it gets the optimising compiler.
BROKER_JVM = ("-Xmx1g", "-XX:+UseSerialGC")


def main() -> None:
    options = parse_options()
    if not options.no_build:
        build(options)
    if not (options.no_build and os.environ.get("FRAZIL_BIN")):
        os.environ["FRAZIL_BIN"] = str(built_binary("frazil"))
    if options.upkeep:
        print(measure_upkeep(options))
    elif options.committers:
        print(measure_committers(options))
    elif options.handover:
        print(measure_handover(options))
    elif options.freshness:
        print(measure_freshness(options))
    elif options.finalization:
        scratch = options.scratch or aging.default_scratch(options.commits)
        print(json.dumps(aging.finalization(scratch), indent=2))
    else:
        print(measure_index(options) if options.index else measure_throughput(options))


def build(options: argparse.Namespace) -> None:
    """Only the binaries that are needed, since `shipped` takes minutes to link each."""
    needs_no_broker = options.upkeep or options.finalization
    names = ["frazil-bench-upkeep"] if needs_no_broker else ["frazil", "frazil-bench"]
    flags = ["--workspace", "--locked", f"--profile={os.environ['FRAZIL_PROFILE']}"]
    subprocess.run(["cargo", "build", *flags, *(f"--bin={name}" for name in names)], check=True)


def measure_upkeep(options: argparse.Namespace) -> str:
    scratch = options.scratch or aging.default_scratch(options.commits)
    is_in_memory = aging.is_in_memory(scratch)
    runs: dict[str, aging.Run] = {}
    for name in options.upkeep:
        progress(f"{name}: starting in {scratch}")
        runs[name] = aging.run(name, options.commits, scratch)
        # The runs are long, so one that fails should not take the others' figures with it.
        progress(f"{name}: {json.dumps(runs[name])}")
    if options.json:
        place = {"scratch": str(scratch), "scratch_is_in_memory": is_in_memory}
        return json.dumps({**place, **runs, **aging_report.ratios(runs)})
    return aging_report.as_text(runs, options.commits, scratch, is_in_memory)


def measure_committers(options: argparse.Namespace) -> str:
    windows = options.seconds or [None]
    plan = committers.Plan(
        workers=options.committers,
        interval_ms=options.interval_ms,
        latencies_ms=options.latencies_ms,
        window_seconds=windows * len(options.latencies_ms) if len(windows) == 1 else windows,
        most_settling_seconds=options.settle_seconds,
        connector_config=dict(options.set),
    )
    with services() as (scratch, kafka, _):
        outcome = committers.run(kafka, scratch, plan)
    if options.json:
        return json.dumps(asdict(outcome))
    return fleet_report.committers_as_text(plan, outcome)


def measure_handover(options: argparse.Namespace) -> str:
    with services() as (scratch, kafka, _):
        pauses = handover.run(kafka, scratch, options.handover, options.kills)
    return json.dumps(pauses) if options.json else fleet_report.handover_as_text(pauses)


def measure_freshness(options: argparse.Namespace) -> str:
    with services() as (scratch, kafka, registry_url):
        backlog = preload(kafka, registry_url, EVENTS, options.records or EVENTS.default_records)
        figures = freshness.run(
            backlog, scratch, scratch / "kafka/data", options.tasks, options.freshness
        )
    return json.dumps(figures) if options.json else report.freshness_as_text(figures)


def measure_index(options: argparse.Namespace) -> str:
    most = keys_among(options.records or UPSERT.default_records)
    results: dict[int, Figures] = {}
    with services() as (scratch, kafka, registry_url):
        for keys in sorted({max(most // 10, 1), most}):
            progress(f"key index: {keys:,} keys")
            folder = Path(mkdtemp(dir=scratch))
            results[keys] = key_index.run(kafka, registry_url, keys, folder, options.tasks)
    return json.dumps(results) if options.json else report.index_as_text(results, options.tasks)


def measure_throughput(options: argparse.Namespace) -> str:
    records = {
        name: options.records or WORKLOADS[name].default_records for name in options.workload
    }
    results = report.summarise(run_all(records, options))
    if options.json:
        return json.dumps(results)
    return report.as_text(results, records, options.runs, options.tasks)


@contextmanager
def services() -> Iterator[tuple[Path, Kafka, str]]:
    """A scratch folder, a broker, and the URL of a schema registry."""
    # The system's folder for temporary files may be in memory, where writing costs less.
    cache = Path(os.environ["FRAZIL_CACHE"]).absolute()
    with (
        TemporaryDirectory(prefix="bench-", dir=cache) as scratch,
        Broker(Path(scratch, "kafka"), BROKER_JVM) as broker,
        Registry() as registry,
    ):
        yield Path(scratch), broker.await_ready(), registry.url


def run_all(
    records: dict[str, int], options: argparse.Namespace
) -> dict[str, dict[str, list[Figures]]]:
    """Each round runs everything once, so that a machine's changing speed affects all alike."""
    runs: dict[str, dict[str, list[Figures]]] = {
        name: {system: [] for system in systems_for(name, options.systems)} for name in records
    }
    with services() as (scratch, kafka, registry_url):
        topics = []
        for name, its_records in records.items():
            progress(f"{name}: loading {its_records:,} records")
            topic = preload(kafka, registry_url, WORKLOADS[name], its_records)
            if options.commit_at_end or runs[name].keys() & REMOTES.keys():
                topic = replace(topic, workload=replace(topic.workload, commits_at_the_end=True))
            progress(f"{name}: loaded, {topic.bytes / topic.records:.1f} bytes a record")
            topics.append(topic)

        for number in range(1, options.runs + 1):
            for topic in topics:
                for system, its_runs in runs[topic.name].items():
                    # No run should compete with the write-back of what came before it.
                    os.sync()
                    folder = Path(mkdtemp(dir=scratch))
                    figures = SYSTEMS[system](topic, folder, options.tasks)
                    empty_files(folder)
                    its_runs.append(figures)
                    progress(f"{topic.name}: {system}, run {number}: {report.as_line(figures)}")
                require_same_values(topic.name, runs[topic.name])
    return runs


def require_same_values(workload: str, runs: dict[str, list[Figures]]) -> None:
    """A system that wrote nulls in place of values would have had less to do."""
    counts = {
        system: its_runs[-1]["values"]
        for system, its_runs in runs.items()
        if (system == "frazil" or system in PEERS) and "values" in its_runs[-1]
    }
    if len(set(counts.values())) > 1:
        raise AssertionError(f"the tables of {workload} differ in their values: {counts}")


def empty_files(folder: Path) -> None:
    """Deleting them would slow the next run: ext4 searches past inodes that were freed lately."""
    for path in [*folder.rglob("*.parquet"), *folder.rglob("*.index"), *folder.rglob("part.*")]:
        # The S3 server keeps an object as a folder of parts.
        if path.is_file():
            os.truncate(path, 0)


def systems_for(workload: str, chosen: list[str]) -> list[str]:
    return [system for system in chosen if suits(system, workload)]


def suits(system: str, workload: str) -> bool:
    if system in VARIANTS:
        return WORKLOADS[workload] in VARIANTS[system].workloads
    if system in PEERS:
        # No peer sorts its files, and an upsert needs Flink's shuffle.
        is_sorted = SORT_BY in WORKLOADS[workload].connector_config
        return not is_sorted and (workload != UPSERT.name or system == "flink-shuffle")
    return system in ("frazil", "verify") or workload == EVENTS.name


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    for flag, known, default in [
        ("--workload", list(WORKLOADS), "all"),
        ("--systems", list(SYSTEMS), DEFAULT_SYSTEMS),
    ]:
        choices = f"all, or any of {', '.join(known)}, joined by commas ({default})"
        parser.add_argument(flag, type=names_among(known), default=default, help=choices)
    parser.add_argument("--records", type=count, help="per topic (as many as make 2 to 4 GB)")
    parser.add_argument("--runs", type=count, default=3, help="per system (3)")
    parser.add_argument("--tasks", type=count, default=2, help="the connector's tasks.max (2)")
    parser.add_argument(
        "--commit-at-end",
        action="store_true",
        help="have Frazil commit once it has read the topic, so that wall times can be compared",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--index",
        action="store_true",
        help="measure small commits and a rebuild of the key index instead, with as many keys as "
        "upsert loads (half of --records) and a tenth of that; ignores --workload, --systems "
        "and --runs",
    )
    mode.add_argument(
        "--freshness",
        nargs="?",
        type=count,
        const=60,
        metavar="SECONDS",
        help="measure instead how soon events are visible, at half the peak load for so long (60)",
    )
    mode.add_argument(
        "--finalization",
        action="store_true",
        help="compare the watermark policies on an accelerated clock instead, and print JSON",
    )
    mode.add_argument(
        "--upkeep",
        nargs="?",
        type=names_among(aging.RUNS),
        const=aging.RUNS,
        metavar="RUNS",
        help="measure upkeep on an accelerated clock instead, with no broker: all, or any of week "
        "(with upkeep), day (without) and retention (five days of snapshots), joined by commas",
    )
    mode.add_argument(
        "--committers",
        nargs="?",
        type=count,
        const=100,
        metavar="WORKERS",
        help="have so many workers (100) commit to one table of a slow REST catalog instead",
    )
    mode.add_argument(
        "--handover",
        nargs="?",
        type=count,
        const=5,
        metavar="LEAVES",
        help="measure instead how long partitions go unread when one of three workers leaves, so "
        "many times (5) under each consumer protocol",
    )
    parser.add_argument("--kills", type=count, default=2, help="per protocol in --handover (2)")
    add_committer_options(parser)
    parser.add_argument(
        "--commits",
        type=count,
        default=aging.WEEK_COMMITS,
        help="in the week of --upkeep (20,000); with fewer, all its runs shrink in proportion",
    )
    parser.add_argument(
        "--scratch",
        type=Path,
        help="the folder for the tables of --upkeep (/dev/shm if it has room, or else the cache)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--no-build", action="store_true", help="use the binaries as they are")
    options = parser.parse_args()
    if options.commits < aging.LEAST_COMMITS:
        parser.error(f"--commits must be at least {aging.LEAST_COMMITS}")
    if len(set(options.latencies_ms)) < len(options.latencies_ms):
        parser.error("--latencies-ms names a latency twice")
    if options.seconds and len(options.seconds) not in (1, len(options.latencies_ms)):
        parser.error("--seconds takes one number, or one for each latency")
    if options.scratch and not options.scratch.is_dir():
        parser.error(f"{options.scratch} is not a folder")
    options.workload = [name for name in options.workload if systems_for(name, options.systems)]
    if not options.workload:
        suited = [name for name in WORKLOADS if systems_for(name, options.systems)]
        parser.error(f"those systems run only on {', '.join(suited)}")
    return options


def add_committer_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("with --committers")
    group.add_argument(
        "--latencies-ms",
        type=counts,
        default="50,300,5000",
        help="added to each catalog request, in turn, joined by commas (50,300,5000)",
    )
    group.add_argument("--interval-ms", type=count, default=60_000, help="between commits (60,000)")
    group.add_argument(
        "--seconds",
        type=counts,
        help="of the measured window: one number, or one for each latency, joined by commas (three "
        "intervals, or the interval in effect if that is longer)",
    )
    group.add_argument(
        "--settle-seconds",
        type=count,
        default=600,
        help="the longest wait for each worker to commit once at a new latency (600)",
    )
    group.add_argument(
        "--set",
        type=setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a key of the connector; may be repeated",
    )


def names_among(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if text == "all":
            return list(known)
        names = text.split(",")
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return names

    return parse


def count(text: str) -> int:
    value = int(text.replace(",", ""))
    if value < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return value


def counts(text: str) -> list[int]:
    return [count(part) for part in text.split(",")]


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError("must be KEY=VALUE")
    return key, value


if __name__ == "__main__":
    main()
