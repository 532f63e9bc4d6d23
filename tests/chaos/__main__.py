"""Runs five connectors on a cluster of workers under faults, and judges their tables.

It exits with 0 only if every table holds what the producers' ledgers say, no connector has failed,
every kind of fault has taken effect, and commits and upkeep have gone on meanwhile.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from chaos.campaign import Campaign
from chaos.coverage import assess_faults, assess_work, has_done_enough
from chaos.faults import KINDS
from chaos.judge import judge
from chaos.report import Report
from chaos.seat import use_binary
from chaos.soak import LEAST_SECONDS, assess_growth, soak
from chaos.world import World


def main() -> int:
    options = parse_options()
    use_binary(find_binary())
    # So that the services are stopped, as they are after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    runs = Path(os.environ["FRAZIL_CACHE"], "chaos").absolute()
    runs.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"seed-{options.seed}-", dir=runs))
    print(f"running in {folder}", file=sys.stderr)

    report = Report()
    try:
        with ExitStack() as resources:
            world = World(
                folder, resources, options.seed, options.workers, options.rate, dict(options.set)
            )
            run(world, options, folder, report)
    except (Exception, KeyboardInterrupt):
        report.findings.append(f"the run broke off:\n{traceback.format_exc()}")
    print(report)
    if report.findings or options.keep:
        (folder / "report.txt").write_text(f"{report}\n")
        print(f"logs, ledgers and data are in {folder}", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return 1 if report.findings else 0


def run(world: World, options: argparse.Namespace, folder: Path, report: Report) -> None:
    report.say(
        f"Seed {options.seed}, {options.workers} workers, {options.rate} records a second for each "
        f"connector, tables of format version {world.format_version}."
    )
    for key, value in options.set:
        report.say(f"With {key}={value}.")
    if options.without:
        report.say(f"Without {', '.join(options.without)}.")
    start = time.monotonic()
    try:
        if options.soak:
            assess_growth(soak(world, options.seconds, folder / "samples.log"), report)
        else:
            kinds = [kind for kind in KINDS if kind.name not in options.without]
            campaign = Campaign(world, kinds, options.seed, folder / "faults.log")
            campaign.run(
                options.seconds, options.faults, partial(has_done_enough, world.commits, start)
            )
            assess_faults(kinds, campaign.outcomes, world.commits, report)
        end = time.monotonic()
        assess_work(world.commits, start, end, report)
        report.findings += world.settle()
    finally:
        report.findings += [alarm for seat in world.seats for alarm in seat.alarms()]
    report.say(f"It ran for {end - start:.0f} s, and settled in {time.monotonic() - end:.0f} s.")
    judge(world.catalog, world.feed.ledgers, report)


def find_binary() -> Path:
    if named := os.environ.get("FRAZIL_BIN"):
        return Path(named).absolute()
    subprocess.run(["cargo", "build", "--release", "--workspace", "--locked"], check=True)
    return Path(os.environ["CARGO_TARGET_DIR"], "release", "frazil").absolute()


def parse_options() -> argparse.Namespace:
    kinds = "".join(f"\n  {kind.name}\n      {kind.summary}" for kind in KINDS)
    parser = argparse.ArgumentParser(
        prog="tests/chaos/run",
        description=__doc__,
        epilog=f"faults:{kinds}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--seconds", type=int, help="how long to go on (default 60, or 3600 for a soak)")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--faults", type=int, default=0, help="go on until so many faults have taken effect")
    mode("--soak", action="store_true", help="no faults; fails if a worker grows or slows down")
    add("--seed", type=int, default=1, help="of faults and records; even ones use format version 3")
    add("--workers", type=int, choices=[2, 3], default=3, help="default 3")
    add("--rate", type=int, default=200, help="records a second for each connector (default 200)")
    add(
        "--without",
        nargs="+",
        choices=[kind.name for kind in KINDS],
        default=[],
        metavar="FAULT",
        help="kinds to leave out, to narrow a failure down",
    )
    add("--set", type=setting, action="append", default=[], help="KEY=VALUE for every connector")
    add("--keep", action="store_true", help="keep the logs and data of a run that passes")
    options = parser.parse_args()
    if options.seconds is None:
        options.seconds = 3600 if options.soak else 0 if options.faults else 60
    if options.soak and options.seconds < LEAST_SECONDS:
        parser.error(f"a soak takes at least {LEAST_SECONDS} seconds")
    return options


def setting(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


if __name__ == "__main__":
    sys.exit(main())
