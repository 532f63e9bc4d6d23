"""Whether a run proves anything: its faults took effect, and commits went on between them."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from chaos.campaign import Outcome
from chaos.commits import Commit, Work
from chaos.faults import Kind
from chaos.pipelines import PIPELINES, Pipeline
from chaos.report import Report

_LEAST_SHARE_OF_GAPS = 0.25
_LONGEST_PAUSE_SECONDS = 120
_LEAST_WORK = {Work.ROWS: 5, Work.COMPACTION: 1, Work.EXPIRY: 1}


def assess_faults(
    kinds: Sequence[Kind], outcomes: Sequence[Outcome], commits: Sequence[Commit], report: Report
) -> None:
    dealt = Counter(outcome.kind for outcome in outcomes)
    effective = Counter(outcome.kind for outcome in outcomes if outcome.took_effect)
    rows = [(kind.name, dealt[kind], effective[kind]) for kind in kinds]
    report.tabulate(
        ["fault", "dealt", "took effect"], [*rows, ("all", dealt.total(), effective.total())]
    )
    for kind in kinds:
        if not effective[kind]:
            report.findings.append(f"{kind.name} never {'took effect' if dealt[kind] else 'ran'}")

    times = sorted(commit.time for commit in commits if commit.work == Work.ROWS)
    gaps = list(pairwise(sorted(outcome.start for outcome in outcomes)))
    fruitful = sum(bisect(times, start) < bisect(times, end) for start, end in gaps)
    report.say(f"Rows were committed in {fruitful} of the {len(gaps)} gaps between two faults.")
    if fruitful < _LEAST_SHARE_OF_GAPS * len(gaps):
        report.findings.append("too few commits came between the faults")


def has_done_enough(commits: Sequence[Commit], start: float) -> bool:
    return not any(_shortfalls(p, _own(p, commits, start, math.inf)) for p in PIPELINES)


def assess_work(commits: Sequence[Commit], start: float, end: float, report: Report) -> None:
    """Counts only what landed from `start` to `end`, and so not the catching up afterwards."""
    rows = []
    for pipeline in PIPELINES:
        own = _own(pipeline, commits, start, end)
        counts = Counter(commit.work for commit in own)
        times = sorted(commit.time for commit in own if commit.work == Work.ROWS)
        pause = max(later - earlier for earlier, later in pairwise([start, *times, end]))
        rows.append([pipeline.name, *(counts[work] for work in Work), pause])
        report.findings += _shortfalls(pipeline, own)
        if pause > _LONGEST_PAUSE_SECONDS:
            report.findings.append(f"{pipeline.name} committed no rows for {pause:.0f} s")
    report.tabulate(["connector", *Work, "longest pause, s"], rows)


def _own(pipeline: Pipeline, commits: Sequence[Commit], start: float, end: float) -> list[Commit]:
    return [c for c in commits if pipeline.owns(c.table) and start <= c.time <= end]


def _shortfalls(pipeline: Pipeline, own: Sequence[Commit]) -> list[str]:
    counts = Counter(commit.work for commit in own)
    lacking = [work for work, least in _LEAST_WORK.items() if counts[work] < least]
    return [f"{pipeline.name} made only {counts[work]} {work}" for work in lacking]
