"""What the catalog's calls tell of the workers' commits in a span of time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from itertools import pairwise
from statistics import median

from bench.latency import Call, Kind
from bench.measure import Figures


@dataclass(frozen=True)
class Round:
    began: float
    # None while its commit has not landed.
    landed: float | None


def have_landed(calls: Sequence[Call], since: float) -> set[int]:
    """The workers that have sent a commit since then, and landed it."""
    return {call.worker for call in calls if _is_landing(call) and call.asked >= since}


def figures(calls: Sequence[Call], workers: int, start: float, end: float) -> Figures:
    """`calls` are in the order of their answers, and reach back before `start`."""
    calls = [call for call in calls if call.answered <= end]
    within = [call for call in calls if call.answered > start]
    attempts = [call for call in within if call.kind is Kind.COMMIT]
    upkeep = [call for call in within if call.kind is Kind.UPKEEP]
    commits = _count(attempts, HTTPStatus.OK)

    waits, gaps, whole_gaps, counts = [], [], [], []
    for worker in range(workers):
        rounds = _rounds([call for call in calls if call.worker == worker])
        ours = [its for its in rounds if (its.landed or end) > start]
        # A worker that starves must show, so what is unfinished counts up to the span's end.
        waits += [(its.landed or end) - its.began for its in ours]
        landings = [its.landed for its in ours if its.landed]
        gaps += _steps([start, *landings, end])
        whole_gaps += _steps(landings)
        counts.append(len(landings))

    found: Figures = {
        "seconds": end - start,
        "commits": commits,
        "commits_per_minute": commits / (end - start) * 60,
        "conflicts": _count(attempts, HTTPStatus.CONFLICT),
        "fewest_commits": min(counts),
        "workers_that_committed": sum(count > 0 for count in counts),
        "longest_gap_seconds": max(gaps),
        "upkeep_commits": _count(upkeep, HTTPStatus.OK),
        "upkeep_conflicts": _count(upkeep, HTTPStatus.CONFLICT),
        "requests": len(within),
        "server_errors": sum(call.status >= HTTPStatus.INTERNAL_SERVER_ERROR for call in within),
    }
    if waits:
        found |= {"median_wait_seconds": median(waits), "longest_wait_seconds": max(waits)}
    if whole_gaps:
        found["median_gap_seconds"] = median(whole_gaps)
    if commits:
        found["retries_per_commit"] = (len(attempts) - commits) / commits
        own_seconds = median(call.catalog_seconds for call in attempts if _is_landing(call))
        found["catalog_commit_ms"] = own_seconds * 1000
    return found


def _rounds(calls: Sequence[Call]) -> Iterator[Round]:
    """One worker's. A round begins with the load on which its first attempt builds."""
    loaded: float | None = None
    began: float | None = None
    for call in calls:
        if call.kind is Kind.LOAD:
            loaded = call.asked
        elif call.kind is Kind.COMMIT:
            began = began or min(loaded or call.asked, call.asked)
            if _is_landing(call):
                yield Round(began, call.answered)
                loaded = began = None
    if began:
        yield Round(began, None)


def _is_landing(call: Call) -> bool:
    return call.kind is Kind.COMMIT and call.status == HTTPStatus.OK


def _count(calls: Sequence[Call], status: HTTPStatus) -> int:
    return sum(call.status == status for call in calls)


def _steps(times: Sequence[float]) -> list[float]:
    return [later - earlier for earlier, later in pairwise(times)]
