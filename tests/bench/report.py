"""The medians of the runs, and how they are shown."""

from statistics import median

from bench.frazil import AFTER_DRAIN_SECONDS, COMMIT_INTERVAL_MS
from bench.measure import Figures
from bench.workloads import EVENTS, WORKLOADS

# The figures of each workload and system, as `--json` prints them.
Results = dict[str, dict[str, Figures]]

_SPEED = "records_per_cpu_second"

# Each figure's key, label and format, in the order shown.
_ROWS = [
    ("records_per_cpu_second", "records per CPU-second", ",.0f"),
    ("share_of_floor", "share of the floor", ".1%"),
    ("share_of_events", "share of events", ".1%"),
    ("peak_rss_mib", "peak RSS, MiB", ".1f"),
    ("wall_seconds", "wall seconds", ".1f"),
    ("files", "files", ",.0f"),
    ("bytes", "bytes", ",.0f"),
    ("startup_seconds", "seconds until healthy", ".3f"),
    ("idle_rss_mib", "idle RSS, no connector, MiB", ".1f"),
    ("idle_connector_rss_mib", "idle RSS, empty topic, MiB", ".1f"),
    ("after_drain_rss_mib", f"RSS {AFTER_DRAIN_SECONDS} s after the drain, MiB", ".1f"),
]
_LABEL_WIDTH = 34
_COLUMN_WIDTH = 16

_NOTES = f"""\
CPU time (user plus system) and peak RSS cover the whole process, from exec to exit.
Frazil's wall time ends at the commit that completes the drain, so it is rounded up to a commit
(one every {COMMIT_INTERVAL_MS // 1000} s). The floor encodes Parquet but writes no file."""


def summarise(runs: dict[str, dict[str, list[Figures]]]) -> Results:
    """The median of each figure of each workload and system, and the shares that follow."""
    results = {
        workload: {system: _medians(its_runs) for system, its_runs in systems.items()}
        for workload, systems in runs.items()
    }
    events = results.get(EVENTS.name, {})
    for workload, systems in results.items():
        if not (frazil := systems.get("frazil")):
            continue
        if "floor" in systems:
            frazil["share_of_floor"] = _share(frazil, systems["floor"])
        if WORKLOADS[workload].is_variant_of_events and "frazil" in events:
            frazil["share_of_events"] = _share(frazil, events["frazil"])
    return results


def _medians(runs: list[Figures]) -> Figures:
    return {key: round(median(run[key] for run in runs), 4) for key in runs[0]}


def _share(figures: Figures, yardstick: Figures) -> float:
    return round(figures[_SPEED] / yardstick[_SPEED], 4)


def as_line(figures: Figures) -> str:
    return (
        f"{figures['records_per_cpu_second']:,.0f} records per CPU-second, "
        f"{figures['peak_rss_mib']:.0f} MiB, {figures['wall_seconds']:.1f} s"
    )


def as_text(results: Results, records: dict[str, int], runs: int, tasks: int) -> str:
    heading = f"Tasks: {tasks}. Runs: {runs}, of which these are the medians."
    tables = [
        _table(f"{workload}, {records[workload]:,} records", systems)
        for workload, systems in results.items()
    ]
    return "\n\n".join([heading, *tables, _NOTES])


def _table(title: str, systems: dict[str, Figures]) -> str:
    lines = [_row(title, list(systems))]
    for key, label, style in _ROWS:
        cells = [format(its[key], style) if key in its else "" for its in systems.values()]
        if any(cells):
            lines.append(_row(label, cells))
    return "\n".join(lines)


def _row(label: str, cells: list[str]) -> str:
    columns = "".join(cell.rjust(_COLUMN_WIDTH) for cell in cells)
    return (label.ljust(_LABEL_WIDTH) + columns).rstrip()
