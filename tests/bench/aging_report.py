"""The figures of `--upkeep`, each beside its target."""

import operator
from collections.abc import Iterator
from pathlib import Path

from bench.aging import WEEK_COMMITS, Run

# A label, a figure, and its target if it has one.
_Row = tuple[str, str, str]

_COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}
_LABEL_WIDTH = 52
_FIGURE_WIDTH = 12

_NOTES = """\
A commit's time runs from durable data files to the catalog's answer; writing those files is apart.
Upkeep runs between commits, as the route runs it, so each run includes a search for orphans.
The last hours are the day's last eighth, sampled after each commit and before any upkeep.
A partition is closed half an hour after its day. Write amplification is what was ingested and
rewritten, over what was ingested. PyIceberg plans a scan of the whole table, in a new process."""


def ratios(runs: dict[str, Run]) -> dict[str, dict[str, float]]:
    """What follows from the runs that were made."""
    found: dict[str, dict[str, float]] = {}
    if week := runs.get("week"):
        second, last = week["second_part"]["commit_ms"], week["last_part"]["commit_ms"]
        found["slowdown"] = {kind: last[kind] / second[kind] for kind in ["median", "mean"]}
        if day := runs.get("day"):
            found["times_fewer_files"] = {
                kind: day["live_files"] / files for kind, files in _first_day_files(week).items()
            }
    return found


def as_text(runs: dict[str, Run], commits: int, scratch: Path, is_in_memory: bool) -> str:
    medium = "in memory: syncing a file costs nothing" if is_in_memory else "on disk: times show it"
    parts = [f"The tables were in {scratch}, {medium}."]
    if commits != WEEK_COMMITS:
        parts[0] += f"\nThe targets are meant for {WEEK_COMMITS:,} commits, not {commits:,}."
    for name, title, rows in [
        ("week", "With upkeep, snapshots kept for an hour", _week(runs)),
        ("day", "The first day without upkeep", _other(runs, "day")),
        ("retention", "With upkeep, default retention", _other(runs, "retention")),
    ]:
        if name in runs:
            heading = f"{title}: {runs[name]['commits']:,} commits, {runs[name]['rows']:,} rows"
            parts.append("\n".join([heading, *map(_line, rows)]))
    return "\n\n".join([*parts, _NOTES])


def _first_day_files(week: Run) -> dict[str, float]:
    first_day = week["first_day"]
    sawtooth = first_day["live_files_in_last_hours"]
    return {"end": first_day["live_files"], "mean": sawtooth["mean"], "most": sawtooth["most"]}


def _week(runs: dict[str, Run]) -> Iterator[_Row]:
    week, found = runs["week"], ratios(runs)
    for kind, files in _first_day_files(week).items():
        when = "at its end" if kind == "end" else f"{kind} in its last hours"
        yield _row(f"live files on day 1, {when}", files)
        if fewer := found.get("times_fewer_files"):
            label = "  times fewer than a day without upkeep leaves"
            yield _judged(label, fewer[kind], ",.1f", "at least", 100)
    yield _row("PyIceberg after day 1: planning, s", week["first_day"]["plan_seconds"], ".3f")

    if closed := week["files_per_closed_partition"]:
        label = f"files per closed partition, most of {closed['count']:,}"
        yield _judged(label, closed["most"], ",.0f", "at most", 3)
    else:
        yield "files per closed partition", "none closed", ""
    yield _judged("manifests, most", week["most_manifests"], ",.0f", "under", 100)
    for unit, times in week["write_amplification"].items():
        yield _judged(f"write amplification in {unit}", times, ".2f", "under", 5)

    yield from _commit_times("second", week["second_part"])
    yield from _commit_times("last", week["last_part"])
    for kind, slowdown in found["slowdown"].items():
        yield _judged(f"commit time, last over second, {kind}", slowdown, ".2f", "at most", 1.5)
    yield from _ending(week)


def _other(runs: dict[str, Run], name: str) -> Iterator[_Row]:
    yield from _commit_times("last", runs[name]["last_part"])
    yield from _ending(runs[name])


def _commit_times(which: str, part: Run) -> Iterator[_Row]:
    commits = f"{which} {part['commit_ms']['count']:,} commits"
    for kind in ["median", "mean"]:
        yield _row(f"{commits}: commit, {kind}, ms", part["commit_ms"][kind], ",.1f")
    yield _row(f"{commits}: data files, median, ms", part["write_ms"]["median"], ",.1f")


def _ending(run: Run) -> Iterator[_Row]:
    if upkeep := run.get("upkeep_ms"):
        for kind in ["median", "most"]:
            yield _row(f"upkeep, {kind} of {upkeep['count']:,} runs, ms", upkeep[kind])
        yield _row("upkeep, total, s", upkeep["total"] / 1000, ",.1f")
    yield _row("live files at the end", run["live_files"])
    yield _row("manifests at the end", run["manifests"])
    yield _row("snapshots at the end", run["snapshots"])
    yield _row("metadata file, KiB", run["metadata_bytes"] / 2**10)
    yield _row("files on disk", run["files_on_disk"])
    yield _row("size on disk, MiB", run["bytes_on_disk"] / 2**20, ",.1f")
    if orphans := (run["last_upkeep"] or {}).get("orphans"):
        yield _row("orphans reported", orphans["files"])
    yield _row("peak RSS, MiB", run["peak_rss_mib"], ",.1f")
    yield _row("wall seconds", run["wall_seconds"], ",.1f")
    yield _row("PyIceberg at the end: loading, s", run["load_seconds"], ".3f")
    yield _row("PyIceberg at the end: planning, s", run["plan_seconds"], ".3f")


def _row(label: str, figure: float, style: str = ",.0f") -> _Row:
    return label, format(figure, style), ""


def _judged(label: str, figure: float, style: str, comparison: str, bound: float) -> _Row:
    verdict = "met" if _COMPARISONS[comparison](figure, bound) else "MISSED"
    return label, format(figure, style), f"{comparison} {bound}: {verdict}"


def _line(row: _Row) -> str:
    label, figure, target = row
    return f"{label:<{_LABEL_WIDTH}}{figure:>{_FIGURE_WIDTH}}  {target}".rstrip()
