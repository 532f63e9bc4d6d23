"""Deals faults from a seed. That fixes their order and their dice, though not what they meet."""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from random import Random

from chaos.faults import KINDS, Kind
from chaos.report import Progress, note
from chaos.world import World

_PAUSE_SECONDS = (0.5, 2.0)
_MOST_AT_ONCE = 6
# A kind may have found nothing to strike, as when the broker was down.
_FURTHER_TRIES = 5


@dataclass(frozen=True)
class Outcome:
    kind: Kind
    start: float
    end: float
    took_effect: bool


class Campaign:
    def __init__(self, world: World, seed: int, log_path: Path) -> None:
        self.outcomes: list[Outcome] = []
        self._world = world
        self._seed = seed
        self._dice = Random(f"{seed}/faults")
        self._numbers = itertools.count(1)
        self._log_path = log_path
        self._running: set[Future[Outcome]] = set()

    def run(self, seconds: float, faults: int) -> None:
        """Goes on until both are reached, or a worker raises an alarm. Every fault is then over."""
        deadline = time.monotonic() + seconds
        progress = Progress()
        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            for kind in self._decks():
                effective = sum(outcome.took_effect for outcome in self.outcomes)
                if self._world.alarms() or (time.monotonic() > deadline and effective >= faults):
                    break
                progress.tell(f"{effective} faults, {len(self._world.commits)} commits of any kind")
                self._deal(pool, kind)
            for _ in range(_FURTHER_TRIES):
                self._await_fewer_than(1)
                proven = {outcome.kind for outcome in self.outcomes if outcome.took_effect}
                for kind in KINDS:
                    if kind not in proven and not self._world.alarms():
                        self._deal(pool, kind)
            self._await_fewer_than(1)

    def _decks(self) -> Iterator[Kind]:
        """The first has each kind once, so that a short run meets them all."""
        yield from self._dice.sample(KINDS, len(KINDS))
        deck = [kind for kind in KINDS for _ in range(kind.weight)]
        while True:
            yield from self._dice.sample(deck, len(deck))

    def _deal(self, pool: ThreadPoolExecutor, kind: Kind) -> None:
        self._await_fewer_than(_MOST_AT_ONCE)
        self._running.add(pool.submit(self._inflict, kind, next(self._numbers)))
        time.sleep(self._dice.uniform(*_PAUSE_SECONDS))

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
