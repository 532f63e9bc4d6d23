"""Upkeep beside ingestion, other workers and other engines loses no row and brings none back."""

import random

import pytest
from upkeep import (
    COMMIT_REWRITE,
    QUIET,
    SCHEDULED,
    Tended,
    in_background,
    keeping,
    last_run,
    maintenance,
)

from changes import TIMED_COMMITS, UPSERT, format_version, on_v2_and_v3, put, tombstone, tuples
from scenario import on_catalogs, on_shared_catalogs
from stack.catalogs import COMMIT_SNAPSHOT
from stack.tables import change_in_java, read_rows_in_java

WRITTEN = "compaction.after-write"


def undo_the_last_commit(feed):
    feed.scenario.table().manage_snapshots().rollback_to_snapshot(feed.snapshot_ids()[-2]).commit()


@on_v2_and_v3
@pytest.mark.parametrize("first", ["deletes", "rewrite"])
def test_a_rewrite_that_races_with_deletes_brings_no_row_back(scenario, version, first):
    proxy = scenario.proxy_catalog()
    feed = Tended(scenario, UPSERT | QUIET | format_version(version))
    feed.fill(*[10] * 10)
    janitor = feed.janitor()

    for turn in range(5):
        changes = [tombstone(10 + turn), put(20 + turn, -1)]
        if first == "deletes":
            late = proxy.hold(COMMIT_REWRITE)
            pending = feed.run_in_background(janitor)
            late.await_hits()
            feed.add(*changes)
            late.lift()
            run = pending.result()
        else:
            late = proxy.hold(COMMIT_SNAPSHOT)
            pending = in_background(feed.add, *changes)
            late.await_hits()
            run = feed.run_in_background(janitor).result()
            late.lift()
            pending.result()

        assert late.upstream_statuses == [409]
        assert (run["rewrites_abandoned"], run["files_written"] > 0) == (0, True)
        feed.check()
        # The next turn then has the large file to rewrite.
        feed.add(*(put(number, turn) for number in range(60, 100)))

    assert len(feed.expected) == 95
    feed.check()


@on_v2_and_v3
def test_a_worker_that_compacts_all_the_time_keeps_its_own_changes_right(scenario, version):
    feed = Tended(scenario, UPSERT | QUIET | SCHEDULED | format_version(version) | keeping(8))
    feed.start(env={"FAILPOINTS": f"{WRITTEN}=sleep(200)"})
    feed.fill(40)
    dice, rewrites = random.Random(version), set()

    def enough():
        gone, *changed = dice.sample(range(40), 4)
        feed.add(tombstone(gone), *(put(number, dice.randrange(1000)) for number in changed))
        snapshots = scenario.table().snapshots()
        rewrites.update(s.snapshot_id for s in snapshots if s.summary["frazil.upkeep"])
        return len(rewrites) >= 5

    scenario.wait_for("five rewrites", enough)

    feed.stop()
    feed.check()


def test_ingestion_goes_on_while_a_rewrite_is_stuck(scenario):
    feed = Tended(scenario, UPSERT | QUIET)
    feed.start(env={"FAILPOINTS": f"{WRITTEN}=pause"})
    feed.fill(3, 3)
    run = feed.run_in_background(feed.connector)
    scenario.wait_for("the rewritten file", feed.strays)

    feed.add(put(0, -1), tombstone(4))
    feed.fill(1)

    assert not run.done()
    feed.check()


@on_shared_catalogs
def test_appends_during_a_rewrite_cost_no_rework(scenario):
    feed = Tended(scenario, QUIET)
    feed.fill(30, 30)

    with feed.halted_at(WRITTEN) as run:
        (output,) = feed.strays()
        feed.fill(10, 1)

    assert (run["files_written"], run["rewrites_abandoned"]) == (1, 0)
    assert output in feed.paths()
    assert feed.sizes() == [1, 10, 60]
    feed.stop()
    feed.restart()
    feed.fill(1)
    feed.check()


@on_catalogs("sqlite")
@pytest.mark.parametrize("sort_by", [None, "qty"], ids=["unsorted", "sorted"])
def test_an_input_that_dies_whole_during_a_rewrite_stays_dead(scenario, sort_by):
    feed = Tended(scenario, UPSERT | QUIET | {"iceberg.tables.default-sort-by": sort_by})
    feed.fill(10, 10, 4)
    feed.add(tombstone(0))

    with feed.halted_at(WRITTEN) as run:
        feed.add(*map(tombstone, [1, 15, 20, 21, 22, 23]))

    assert run["rewrites_abandoned"] == 0
    feed.check()
    feed.add(put(2, -1), put(20, -1))
    feed.check()


@on_catalogs("sqlite")
@pytest.mark.parametrize("cause", ["most-rows-died", "rollback", "sorted-append-only", "rival"])
def test_a_rewrite_that_was_overtaken_is_abandoned(scenario, cause):
    config = {
        "most-rows-died": UPSERT,
        "rollback": UPSERT,
        "sorted-append-only": {"iceberg.tables.default-sort-by": "qty"},
    }
    feed = Tended(scenario, QUIET | config.get(cause, {}))
    feed.fill(5, 5, 5)
    if cause == "rollback":
        feed.add(tombstone(0))

    with feed.halted_at(WRITTEN) as run:
        (output,) = feed.strays()
        if cause == "most-rows-died":
            feed.add(*map(tombstone, range(1, 13)))
        elif cause == "rollback":
            undo_the_last_commit(feed)
        elif cause == "sorted-append-only":
            scenario.table().delete("id < 5")
            feed.note(map(tombstone, range(5)))
        else:
            assert feed.run()["files_rewritten"] == 3

    assert run["rewrites_abandoned"] == 1
    assert not output.exists()
    feed.fill(1)
    assert scenario.ids() == sorted(feed.expected)


@on_catalogs("sqlite")
def test_an_input_that_is_rolled_back_during_a_rewrite_is_ingested_once_again(scenario):
    feed = Tended(scenario, QUIET)
    feed.fill(5, 5, 5)

    with feed.halted_at(WRITTEN) as run:
        undo_the_last_commit(feed)

    assert run["rewrites_abandoned"] == 0
    assert scenario.ids() == list(range(10))
    feed.fill(1)
    feed.check()


@on_catalogs("rest")
@pytest.mark.parametrize("action", ["delete-by-equality", "delete-by-position", "compact"])
def test_what_another_engine_does_during_a_rewrite_stands(scenario, action):
    feed = Tended(scenario, QUIET)
    feed.fill(5, 5)

    with feed.halted_at(WRITTEN):
        change_in_java(scenario.catalog, scenario.table_name, action, 1, 7)

    if action != "compact":
        feed.note(map(tombstone, [1, 7]))
    rows = read_rows_in_java(scenario.catalog, scenario.table_name)
    assert tuples(rows, "id", "qty") == sorted(feed.expected.items())


@on_shared_catalogs
def test_two_workers_that_expire_at_once_do_no_harm(scenario):
    feed = Tended(scenario, QUIET | keeping(1))
    feed.fill(1, 1)

    with feed.halted_at("expiry.before-commit"):
        assert feed.run()["snapshots_expired"] == 2
        feed.fill(1)

    feed.check()


@pytest.mark.parametrize(
    ("scenario", "change"),
    [("sqlite", "tag"), ("sqlite", "rollback"), ("rest", "rollback")],
    indirect=["scenario"],
)
def test_a_snapshot_that_is_claimed_during_its_expiry_is_kept(scenario, change):
    feed = Tended(scenario, QUIET | keeping(1))
    feed.fill(1, 1)
    claimed = feed.snapshot_ids()[-1]

    with feed.halted_at("expiry.before-commit", clean=False):
        snapshots = scenario.table().manage_snapshots()
        if change == "tag":
            snapshots.create_tag(claimed, "wanted").commit()
        else:
            snapshots.rollback_to_snapshot(claimed).commit()

    feed.check(branch="wanted" if change == "tag" else "main")


@on_catalogs("sqlite")
def test_one_of_two_workers_does_the_upkeep_and_the_other_takes_over(scenario):
    feed = Tended(scenario, SCHEDULED | TIMED_COMMITS | maintenance(interval_ms=100), partitions=2)
    both = [feed.start(data_dir=name) for name in ("first", "second")]
    scenario.await_members(2)
    for partition in scenario.partitions:
        feed.note(changes := feed.fresh(1))
        feed.send(*changes, partition=partition)
    scenario.await_table(2)
    seen = []

    def sole_keeper():
        """The worker that has made the last five runs."""
        for connector in both:
            run = last_run(connector, scenario.table_name)
            if run and (connector, run) not in seen:
                seen.append((connector, run))
        keepers = {connector for connector, _ in seen[-5:]}
        return len(seen) >= 5 and len(keepers) == 1 and keepers.pop()

    keeper = scenario.wait_for("one worker to do the upkeep", sole_keeper)
    assert keeper.worker.terminate() == 0

    both.remove(keeper)
    feed.await_runs(2, *both)
    feed.check()
