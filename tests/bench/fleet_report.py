"""How the figures of `--committers` and `--handover` are shown."""

from statistics import median

from bench import committers, handover
from bench.report import table

# Each figure's key, label and format, in the order shown.
_COMMITTER_ROWS = [
    ("seconds", "seconds", ",.0f"),
    ("commits", "commits", ",.0f"),
    ("commits_per_minute", "commits a minute", ".1f"),
    ("conflicts", "conflicts", ",.0f"),
    ("retries_per_commit", "retries per commit", ".2f"),
    ("median_wait_seconds", "wait, median, s", ".2f"),
    ("longest_wait_seconds", "wait, longest, s", ".2f"),
    ("median_gap_seconds", "gap, median, s", ".1f"),
    ("longest_gap_seconds", "gap, longest, s", ".1f"),
    ("fewest_commits", "fewest commits of a worker", ".0f"),
    ("workers_that_committed", "workers that committed", ".0f"),
    ("shortest_interval_seconds", "interval, shortest, s", ".0f"),
    ("longest_interval_seconds", "interval, longest, s", ".0f"),
    ("upkeep_commits", "upkeep's commits", ",.0f"),
    ("upkeep_conflicts", "upkeep's conflicts", ",.0f"),
    ("fresh_starts", "fresh starts of reading", ",.0f"),
    ("requests", "catalog requests", ",.0f"),
    ("server_errors", "answers with 5xx", ",.0f"),
    ("catalog_commit_ms", "catalog's own commit time, ms", ",.0f"),
    ("snapshots", "snapshots", ",.0f"),
    ("metadata_kib", "metadata, KiB", ",.0f"),
    ("metadata_bytes_per_snapshot", "metadata per snapshot, bytes", ",.0f"),
    ("workers_cpu_seconds", "CPU seconds, all workers", ",.1f"),
    ("catalog_cpu_seconds", "CPU seconds, catalog", ",.1f"),
    ("driver_cpu_seconds", "CPU seconds, proxy and driver", ",.1f"),
    ("workers_rss_mib", "RSS, all workers, MiB", ",.0f"),
    ("largest_rss_mib", "RSS, largest worker, MiB", ",.0f"),
]

_COMMITTER_NOTES = f"""\
The same workers serve all latencies, and learn each from their own commits. So a settling round
comes before each window, and lasts until each has landed a commit, or for --settle-seconds.
The catalog's own time, a median, comes on top of the latency. A retry is an attempt that failed.
A wait runs from the load before a round's first attempt to the answer that its commit has landed.
A gap lies between two commits of one worker. The longest wait includes unfinished ones, and the
longest gap those that the span's ends cut off. In a span shorter than the interval in effect,
some workers have no turn. Intervals are those of up to {committers.WORKERS_ASKED} workers.
Intervals, metadata and RSS are as at the span's end. RSS counts shared code for each worker.
Unless --set says otherwise, upkeep runs every {committers.UPKEEP_INTERVALS} configured intervals,
and expires snapshots older than {committers.RETAINED_INTERVALS} interval."""

_HANDOVER_ROWS = [
    ("times", "times", ".0f"),
    ("median", "median, s", ".2f"),
    ("longest", "longest, s", ".2f"),
]

_HANDOVER_NOTES = f"""\
{handover.WORKERS} workers read {handover.PARTITIONS} partitions, with the default heartbeats and \
session time-outs.
The time runs from the signal until the others have logged that they read all partitions, and each
has read a record since. The tables hold each record once."""


def committers_as_text(plan: committers.Plan, outcome: committers.Outcome) -> str:
    heading = (
        f"Workers: {plan.workers}, with --memory {committers.MEMORY}. "
        f"Configured interval: {plan.interval_ms / 1000:g} s."
    )
    tables = [
        table(title, {f"{ms:,} ms": figures for ms, figures in spans.items()}, _COMMITTER_ROWS)
        for title, spans in [("window", outcome.windows), ("settling round", outcome.settling)]
    ]
    ending = (
        f"The table holds each of {outcome.records:,} records once. When all workers were stopped "
        f"at once,\n{outcome.unclean_exits} did not exit cleanly, and {outcome.records_left:,} "
        "records were left for one more worker."
    )
    return "\n\n".join([heading, *tables, ending, _COMMITTER_NOTES])


def handover_as_text(pauses: handover.Pauses) -> str:
    columns = {
        f"{protocol}, {sent}": {"times": len(its), "median": median(its), "longest": max(its)}
        for protocol, by_signal in pauses.items()
        for sent, its in by_signal.items()
    }
    return "\n\n".join([table("partitions unread", columns, _HANDOVER_ROWS), _HANDOVER_NOTES])
