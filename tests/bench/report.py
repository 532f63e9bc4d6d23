"""The medians of the runs, and how they are shown."""

from bench.driving import COMMIT_INTERVAL_MS
from bench.frazil import AFTER_DRAIN_SECONDS, BUFFERING_COUNTERS
from bench.key_index import CHANGES, COMMITS
from bench.measure import Figures, medians
from bench.peers import PEERS
from bench.remote import REMOTES
from bench.variants import VARIANTS
from bench.workloads import EVENTS, WORKLOADS

# The figures of each workload and system, as `--json` prints them.
Results = dict[str, dict[str, Figures]]

_SPEED = "records_per_cpu_second"

# Each figure's key, label and format, in the order shown.
_ROWS = [
    ("records_per_cpu_second", "records per CPU-second", ",.0f"),
    ("share_of_frazil", "speed relative to frazil", ".1%"),
    ("share_of_floor", "share of the floor", ".1%"),
    ("share_of_events", "share of events", ".1%"),
    ("peak_rss_mib", "peak RSS, MiB", ".1f"),
    ("cpu_seconds", "CPU seconds", ".1f"),
    ("wall_seconds", "wall seconds", ".1f"),
    ("files", "files", ",.0f"),
    ("commits", "commits per table", ",.1f"),
    ("files_per_commit", "files per commit, mean", ",.1f"),
    ("largest_files_per_commit", "files per commit, largest", ",.0f"),
    ("overlapping_files", "pairs of overlapping files", ",.0f"),
    ("writer_skew", "writer skew, worst commit", ".2f"),
    ("bytes", "bytes", ",.0f"),
    ("delete_files", "delete files", ",.0f"),
    ("delete_bytes", "bytes of delete files", ",.0f"),
    ("index_bytes_per_key", "index bytes per key", ".1f"),
    ("commit_ms", "commit, ms", ",.0f"),
    ("commit_cpu_ms", "commit, CPU ms", ",.0f"),
    ("rebuild_seconds", "rebuild, seconds", ".2f"),
    ("rebuild_cpu_seconds", "rebuild, CPU seconds", ".2f"),
    ("rebuild_peak_rss_mib", "rebuild, peak RSS, MiB", ".1f"),
    ("rebuilt_bytes_per_key", "rebuilt index bytes per key", ".1f"),
    *((name, name.replace("_", " "), ",.0f") for name in BUFFERING_COUNTERS),
    ("startup_seconds", "seconds until healthy", ".3f"),
    ("idle_rss_mib", "idle RSS, no connector, MiB", ".1f"),
    ("idle_connector_rss_mib", "idle RSS, empty topic, MiB", ".1f"),
    ("after_drain_rss_mib", f"RSS {AFTER_DRAIN_SECONDS} s after the drain, MiB", ".1f"),
]
_FRESHNESS_ROWS = [
    ("peak_records_per_second", "peak, records per second", ",.0f"),
    ("records_per_second", "load, records per second", ",.0f"),
    ("p50_seconds", "p50, seconds", ".2f"),
    ("p99_seconds", "p99, seconds", ".2f"),
    ("longest_seconds", "longest, seconds", ".2f"),
]
_LABEL_WIDTH = 30
_COLUMN_GAP = 2

_NOTES = f"""\
CPU time (user plus system) and peak RSS cover the whole process, from exec to exit, but a peer's
times begin after its warm-up.
Frazil's wall time ends at the commit that completes the drain, so it is rounded up to a commit
(one every {COMMIT_INTERVAL_MS // 1000} s), except with --commit-at-end or a system on S3:
then every worker is asked to commit once it has read the topic.
The floor encodes Parquet but writes no file. A commit is a snapshot that added files to a table."""

_INDEX_NOTES = f"""\
A commit has {CHANGES:,} random changes, and its figures are the medians of {COMMITS}. Its time is
the worker's `last_commit.duration_ms`. Its CPU time is the whole process's, from the request to the
answer, and so includes finishing the data files.
The rebuild's time is `key_index.last_rebuild_ms`. Its CPU time and peak RSS cover the life of a
worker that starts without the index and commits {CHANGES:,} changes."""


def summarise(runs: dict[str, dict[str, list[Figures]]]) -> Results:
    """The median of each figure of each workload and system, and the shares that follow."""
    results = {
        workload: {system: medians(its_runs) for system, its_runs in systems.items()}
        for workload, systems in runs.items()
    }
    events = results.get(EVENTS.name, {})
    for workload, systems in results.items():
        if not (frazil := systems.get("frazil")):
            continue
        for variant in systems.keys() & {*VARIANTS, *REMOTES, *PEERS}:
            systems[variant]["share_of_frazil"] = _share(systems[variant], frazil)
        if "floor" in systems:
            frazil["share_of_floor"] = _share(frazil, systems["floor"])
        if WORKLOADS[workload].is_variant_of_events and "frazil" in events:
            frazil["share_of_events"] = _share(frazil, events["frazil"])
    return results


def _share(figures: Figures, yardstick: Figures) -> float:
    return round(figures[_SPEED] / yardstick[_SPEED], 4)


def as_line(figures: Figures) -> str:
    return (
        f"{figures['records_per_cpu_second']:,.0f} records per CPU-second, "
        f"{figures['cpu_seconds']:.1f} CPU seconds, "
        f"{figures['peak_rss_mib']:.0f} MiB, {figures['wall_seconds']:.1f} s"
    )


def as_text(results: Results, records: dict[str, int], runs: int, tasks: int) -> str:
    heading = f"Tasks: {tasks}. Runs: {runs}, of which these are the medians."
    tables = [
        table(f"{workload}, {records[workload]:,} records", systems)
        for workload, systems in results.items()
    ]
    return "\n\n".join([heading, *tables, _NOTES])


def index_as_text(results: dict[int, Figures], tasks: int) -> str:
    columns = {f"{keys:,}": figures for keys, figures in results.items()}
    return "\n\n".join([f"Tasks: {tasks}.", table("keys loaded", columns), _INDEX_NOTES])


def freshness_as_text(figures: Figures) -> str:
    return table("from produce to visible", {"frazil": figures}, _FRESHNESS_ROWS + _ROWS)


def table(
    title: str, systems: dict[str, Figures], shown: list[tuple[str, str, str]] = _ROWS
) -> str:
    rows = {title: list(systems)}
    for key, label, style in shown:
        if key in BUFFERING_COUNTERS and not any(its.get(key) for its in systems.values()):
            continue
        cells = [format(its[key], style) if key in its else "" for its in systems.values()]
        if any(cells):
            rows[label] = cells
    widths = [max(map(len, column)) + _COLUMN_GAP for column in zip(*rows.values(), strict=True)]
    return "\n".join(_row(label, cells, widths) for label, cells in rows.items())


def _row(label: str, cells: list[str], widths: list[int]) -> str:
    columns = "".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))
    return (label.ljust(_LABEL_WIDTH) + columns).rstrip()
