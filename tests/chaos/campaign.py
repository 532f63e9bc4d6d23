"""Deals faults from a seed. That fixes their order and their dice, though not what they meet."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

from chaos.commits import Work
from chaos.faults import Kind
from chaos.report import Progress, note
from chaos.world import World
from stack.waiting import wait_for

_PAUSE_SECONDS = (0.5, 1.5)
_MOST_AT_ONCE = 6
# The next fault waits for a commit, but only so long that it can still fall into an outage.
_COMMIT_PATIENCE_SECONDS = 2
# In a short run or on a busy machine, a kind may have found nothing to strike, or upkeep no time.
_OVERTIME_SECONDS = 180


@dataclass(frozen=True)
class Outcome:
    kind: Kind
    start: float
    end: float
    took_effect: bool


class Campaign:
    def __init__(self, world: World, kinds: Sequence[Kind], seed: int, log_path: Path) -> None:
        self.outcomes: list[Outcome] = []
        self._world = world
        self._kinds = kinds
        self._seed = seed
        self._dice = Random(f"{seed}/faults")
        self._numbers = itertools.count(1)
        self._log_path = log_path
        self._running: set[Future[Outcome]] = set()

    def run(self, seconds: float, faults: int, has_done_enough: Callable[[], bool]) -> None:
        """Goes on until all three are met or there is an alarm, and lets the last faults end."""
        deadline = time.monotonic() + seconds
        progress = Progress()
        decks = self._decks()
        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            while not self._world.alarms():
                effective = sum(outcome.took_effect for outcome in self.outcomes)
                if time.monotonic() > deadline and effective >= faults:
                    break
                progress.tell(f"{effective} faults, {len(self._world.commits)} commits of any kind")
                self._deal(pool, next(decks))

            deadline = time.monotonic() + _OVERTIME_SECONDS
            while time.monotonic() < deadline and not self._world.alarms():
                self._await_fewer_than(2)
                proven = {outcome.kind for outcome in self.outcomes if outcome.took_effect}
                unproven = [kind for kind in self._kinds if kind not in proven]
                if not unproven and has_done_enough():
                    break
                self._deal(pool, self._dice.choice(unproven) if unproven else next(decks))
            self._await_fewer_than(1)

    def _decks(self) -> Iterator[Kind]:
        """The first has each kind once, so that a short run meets them all."""
        yield from self._dice.sample(self._kinds, len(self._kinds))
        deck = [kind for kind in self._kinds for _ in range(kind.weight)]
        while True:
            yield from self._dice.sample(deck, len(deck))

    def _deal(self, pool: ThreadPoolExecutor, kind: Kind) -> None:
        self._await_fewer_than(_MOST_AT_ONCE)
        commits = self._world.commits
        before = len(commits)
        self._running.add(pool.submit(self._inflict, kind, next(self._numbers)))
        time.sleep(self._dice.uniform(*_PAUSE_SECONDS))
        with suppress(TimeoutError):
            wait_for(
                "a commit",
                lambda: any(commit.work == Work.ROWS for commit in commits[before:]),
                _COMMIT_PATIENCE_SECONDS,
            )

    def _await_fewer_than(self, count: int) -> None:
        while True:
            over = {future for future in self._running if future.done()}
            self._running -= over
            self.outcomes += [future.result() for future in over]
            if len(self._running) < count:
                return
            wait(self._running, return_when=FIRST_COMPLETED)

    def _inflict(self, kind: Kind, number: int) -> Outcome:
        start = time.monotonic()
        note(self._log_path, f"{number} {kind.name} begins")
        took_effect = kind.inflict(self._world, Random(f"{self._seed}/{number}"))
        note(self._log_path, f"{number} {kind.name} {'ends' if took_effect else 'had no effect'}")
        return Outcome(kind, start, time.monotonic(), took_effect)
