"""The medians of the runs, and how they are shown."""

from statistics import median

from bench.frazil import AFTER_DRAIN_SECONDS, COMMIT_INTERVAL_MS
from bench.measure import Figures

# Each figure's key, label and format, in the order shown.
_ROWS = [
    ("records_per_cpu_second", "records per CPU-second", ",.0f"),
    ("share_of_floor", "share of the floor", ".1%"),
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
Frazil's wall time ends at the commit that completes the table, so it is rounded up to a commit
(one every {COMMIT_INTERVAL_MS // 1000} s). The floor encodes Parquet but writes no file."""


def summarise(runs: dict[str, list[Figures]]) -> dict[str, Figures]:
    """Each system's median of each figure."""
    medians = {
        system: {key: median(run[key] for run in its_runs) for key in its_runs[0]}
        for system, its_runs in runs.items()
    }
    if "frazil" in medians and "floor" in medians:
        speed = "records_per_cpu_second"
        medians["frazil"]["share_of_floor"] = medians["frazil"][speed] / medians["floor"][speed]
    return {
        system: {key: round(value, 4) for key, value in figures.items()}
        for system, figures in medians.items()
    }


def as_line(figures: Figures) -> str:
    return (
        f"{figures['records_per_cpu_second']:,.0f} records per CPU-second, "
        f"{figures['peak_rss_mib']:.0f} MiB, {figures['wall_seconds']:.1f} s"
    )


def as_text(results: dict[str, dict[str, Figures]], records: int, runs: int, tasks: int) -> str:
    heading = f"Records: {records:,}. Tasks: {tasks}. Runs: {runs}, of which these are the medians."
    tables = [_table(workload, systems) for workload, systems in results.items()]
    return "\n\n".join([heading, *tables, _NOTES])


def _table(workload: str, systems: dict[str, Figures]) -> str:
    lines = [_row(workload, list(systems))]
    for key, label, style in _ROWS:
        cells = [format(its[key], style) if key in its else "" for its in systems.values()]
        if any(cells):
            lines.append(_row(label, cells))
    return "\n".join(lines)


def _row(label: str, cells: list[str]) -> str:
    columns = "".join(cell.rjust(_COLUMN_WIDTH) for cell in cells)
    return (label.ljust(_LABEL_WIDTH) + columns).rstrip()
