"""Each kind of fault. A call returns once it is over, with whether it took effect."""

import resource
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from random import Random

from chaos.commits import UPKEEP_COMMIT
from chaos.seat import SESSION_SECONDS, Seat
from chaos.world import CATALOG_TIMEOUT_SECONDS, World
from stack.catalogs import COMMIT_SNAPSHOT
from stack.proxy import ANY_REQUEST, Fault, Matcher, matching
from stack.store_proxy import creates_object, s3_error
from stack.waiting import wait_for

# How long a fault lies in wait for something to strike.
_AMBUSH_SECONDS = 8
# None closes the connection.
_LOST_ANSWERS = [500, 502, 503, 504, None]
_SERVER_ERRORS = [500, 502, 503, 504]


def kill(world: World, dice: Random) -> bool:
    """SIGKILL. The worker comes back before or after its session ends, at times on a new disk."""
    with world.take_seat(dice) as seat:
        was_reading = _soon(seat.has_read)
        seat.end()
        _revive(seat, dice)
        return was_reading


def kill_in_commit(world: World, dice: Random) -> bool:
    """SIGKILL while a commit is on its way, which reaches the catalog afterwards."""
    return _kill_with_request_held(world, dice, COMMIT_SNAPSHOT)


def kill_in_upkeep(world: World, dice: Random) -> bool:
    """The same for the commit of a compaction or a manifest merge."""
    return _kill_with_request_held(world, dice, UPKEEP_COMMIT)


def terminate(world: World, dice: Random) -> bool:
    """SIGTERM, and a new start."""
    with world.take_seat(dice) as seat:
        was_reading = _soon(seat.has_read)
        # It exits with 1 if another fault keeps it from its last commit.
        if (code := seat.end(signal.SIGTERM)) not in (0, 1) and was_reading:
            seat.alarm(f"exited with {code} at SIGTERM: {seat.worker.log_tail(1)}")
        seat.start()
        return was_reading


def freeze(world: World, dice: Random) -> bool:
    """SIGSTOP, for less or more than the session."""
    with world.take_seat(dice) as seat:
        was_reading = _soon(seat.has_read)
        with _frozen(seat):
            time.sleep(dice.uniform(0.5, SESSION_SECONDS + 2))
        return was_reading


def freeze_in_commit(world: World, dice: Random) -> bool:
    """SIGSTOP beyond the session, while a commit is held. That races its partitions' new owner."""
    with world.take_seat(dice) as seat, _lifted(seat.catalog.hold(COMMIT_SNAPSHOT)) as held:
        if not _strikes(held):
            return False
        with _frozen(seat):
            time.sleep(SESSION_SECONDS + dice.uniform(0.5, 3))
            held.lift()
        return True


def restart_broker(world: World, dice: Random) -> bool:
    """SIGKILL or SIGTERM to the only broker, and a new start on its data."""
    with world.broker.turn:
        world.broker.process.require_alive()
        if dice.random() < 0.5:
            world.broker.process.kill()
        else:
            world.broker.process.terminate()
        world.broker.start_again()
        return True


def freeze_broker(world: World, dice: Random) -> bool:
    """SIGSTOP to the only broker."""
    with world.broker.turn:
        world.broker.process.suspend()
        time.sleep(dice.uniform(0.5, SESSION_SECONDS + 1))
        world.broker.process.wake()
        return True


def cut_kafka(world: World, dice: Random) -> bool:
    """One worker's connections to Kafka are closed, and so is each new one."""
    return world.any_seat(dice).link.cut(dice.uniform(0.2, SESSION_SECONDS + 2))


def stall_kafka(world: World, dice: Random) -> bool:
    """One worker's bytes to and from Kafka are held, and delivered late."""
    return world.any_seat(dice).link.stall(dice.uniform(0.5, SESSION_SECONDS + 2))


def cut_catalog(world: World, dice: Random) -> bool:
    """One worker's connections to the catalog close without an answer."""
    return _outage(world.any_seat(dice).catalog.drop(ANY_REQUEST), dice)


def cut_store(world: World, dice: Random) -> bool:
    """The same for S3."""
    return _outage(world.any_seat(dice).store.drop(ANY_REQUEST), dice)


def catalog_5xx(world: World, dice: Random) -> bool:
    """One worker gets server errors in place of the catalog's answers."""
    proxy = world.any_seat(dice).catalog
    return _outage(proxy.refuse(ANY_REQUEST, dice.choice(_SERVER_ERRORS)), dice)


def store_5xx(world: World, dice: Random) -> bool:
    """The same for S3."""
    proxy = world.any_seat(dice).store
    return _outage(proxy.refuse(ANY_REQUEST, dice.choice(_SERVER_ERRORS)), dice)


def catalog_5xx_after_success(world: World, dice: Random) -> bool:
    """Commits land, and the worker gets a server error or no answer."""
    proxy, times = world.any_seat(dice).catalog, dice.randint(1, 5)
    commits = matching("POST", "/tables")
    return _loses_answers(proxy.apply_then_fail(commits, dice.choice(_LOST_ANSWERS), times), times)


def store_5xx_after_success(world: World, dice: Random) -> bool:
    """Uploads are stored, and the worker gets a server error or no answer."""
    proxy, times = world.any_seat(dice).store, dice.randint(1, 12)
    fault = proxy.apply_then_fail(creates_object, dice.choice(_LOST_ANSWERS), times)
    return _loses_answers(fault, times)


def late_commit(world: World, dice: Random) -> bool:
    """A commit reaches the catalog at about the time that its worker gives up and tries again."""
    with _lifted(world.any_seat(dice).catalog.hold(COMMIT_SNAPSHOT)) as held:
        if not _strikes(held):
            return False
        time.sleep(CATALOG_TIMEOUT_SECONDS + dice.uniform(-0.2, 1))
        return True


def full_store(world: World, dice: Random) -> bool:
    """One worker's uploads get the answer of a MinIO whose disks are full."""
    full = s3_error(507, "XMinioStorageFull")
    return _outage(world.any_seat(dice).store.answer(creates_object, full), dice)


def full_disk(world: World, dice: Random) -> bool:
    """RLIMIT_FSIZE is 0, so each write to a local file fails, though with EFBIG and not ENOSPC."""
    with world.take_seat(dice) as seat:
        _soon(seat.has_read)
        worker = seat.worker
        before = len(worker.log())
        soft, hard = resource.prlimit(worker.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (0, hard))
        has_struck = _soon(lambda: "cannot use the key index" in worker.log()[before:])
        time.sleep(dice.uniform(0, 2))
        if worker.exit_code is None:
            resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (soft, hard))
        return has_struck


def aborted_transaction(world: World, dice: Random) -> bool:
    """A producer writes to every topic, and aborts."""
    return world.feed.send_doomed(dice, abandon=False)


def abandoned_transaction(world: World, dice: Random) -> bool:
    """A producer writes to every topic and vanishes, so that the broker has to abort."""
    return world.feed.send_doomed(dice, abandon=True)


@dataclass(frozen=True)
class Kind:
    inflict: Callable[[World, Random], bool]
    # How many of it there are in a deck. What halts every worker is rare, so that commits go on.
    weight: int

    @property
    def name(self) -> str:
        return self.inflict.__name__.replace("_", "-")

    @property
    def summary(self) -> str:
        return self.inflict.__doc__ or ""


KINDS = [
    Kind(kill, 4),
    Kind(kill_in_commit, 3),
    Kind(kill_in_upkeep, 2),
    Kind(terminate, 2),
    Kind(freeze, 3),
    Kind(freeze_in_commit, 3),
    Kind(restart_broker, 1),
    Kind(freeze_broker, 1),
    Kind(cut_kafka, 3),
    Kind(stall_kafka, 3),
    Kind(cut_catalog, 4),
    Kind(cut_store, 4),
    Kind(catalog_5xx, 4),
    Kind(store_5xx, 4),
    Kind(catalog_5xx_after_success, 8),
    Kind(store_5xx_after_success, 5),
    Kind(late_commit, 4),
    Kind(full_store, 3),
    Kind(full_disk, 3),
    Kind(aborted_transaction, 4),
    Kind(abandoned_transaction, 2),
]


def _kill_with_request_held(world: World, dice: Random, request: Matcher) -> bool:
    with world.take_seat(dice) as seat, _lifted(seat.catalog.hold(request)) as held:
        if not _strikes(held):
            return False
        seat.end()
        if dice.random() < 0.5:
            held.lift()
        _revive(seat, dice)
        if not held.lifted.is_set():
            time.sleep(dice.uniform(0, SESSION_SECONDS))
        return True


def _revive(seat: Seat, dice: Random) -> None:
    time.sleep(dice.choice([0, dice.uniform(0, SESSION_SECONDS + 1)]))
    seat.start(on_empty_disk=dice.random() < 0.3)


@contextmanager
def _frozen(seat: Seat) -> Iterator[None]:
    seat.send(signal.SIGSTOP)
    try:
        seat.worker.await_suspended()
        yield
    finally:
        seat.send(signal.SIGCONT)


def _outage(fault: Fault, dice: Random) -> bool:
    with _lifted(fault):
        if not _strikes(fault):
            return False
        time.sleep(dice.uniform(0.2, 3))
        return True


def _loses_answers(fault: Fault, times: int) -> bool:
    with _lifted(fault):
        _soon(lambda: len(fault.upstream_statuses) == times)
    return 200 in fault.upstream_statuses


@contextmanager
def _lifted(fault: Fault) -> Iterator[Fault]:
    try:
        yield fault
    finally:
        fault.lift()


def _strikes(fault: Fault) -> bool:
    return _soon(lambda: fault.hits > 0)


def _soon(condition: Callable[[], bool]) -> bool:
    with suppress(TimeoutError):
        return wait_for("a fault to strike", condition, _AMBUSH_SECONDS)
    return False
