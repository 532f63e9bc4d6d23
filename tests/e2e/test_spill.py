"""Rows beyond the memory budget go to disk, so files stay whole. Failing that, files shrink."""

import os
import random
from typing import NamedTuple

import pyarrow.parquet as pq
import pytest

from scenario import NO_TIMED_COMMITS, on_catalogs
from schemas import encode, logical, record
from stack.producer import framed
from stack.tables import added_files, history, ids_in, live_files, local_path, rows_in
from stack.waiting import IS_FULL_SIZE

MEBIBYTE = 1 << 20
CAP = 128 * MEBIBYTE
TIGHT = ("--memory", "128MiB")

SORTED = NO_TIMED_COMMITS | {"iceberg.tables.default-sort-by": "key"}
PARTITION_BY = "iceberg.tables.default-partition-by"
CODEC = "iceberg.spill.codec"

HEAD = record("Head", id="long", key="long", note="string")
BULKY = record("Bulky", id="long", key="long", note="string", padding="string")
PADDING = "0123456789abcdef" * 2048
# These are 160 MiB, so more than the whole process may take.
BACKLOG = 5120


def head(number):
    """A row but for its padding. Each key comes up again all through the backlog."""
    return {"id": number, "key": number * 379 % 1000, "note": f"row {number}"}


def create_topic(scenario, config=None):
    scenario.create_topic(config=config)
    # The broker outlives the test, and would keep every backlog.
    scenario.resources.callback(scenario.kafka.delete_topic, scenario.topic)


def send_bulky(scenario, count, padding=PADDING):
    (schema_id,) = scenario.register(BULKY)
    tail = encode("string", padding)
    ids = scenario.expect(count)
    payloads = (framed(schema_id, encode(HEAD, head(number))) + tail for number in ids)
    scenario.producer.send_raw(scenario.topic, payloads)
    return ids


def start_on_backlog(scenario, config, *arguments, count=BACKLOG, **options):
    create_topic(scenario)
    send_bulky(scenario, count)
    return scenario.start(config, *TIGHT, *arguments, **options)


def await_sorted_files(scenario, paddings=(PADDING,)):
    """Checks that each row is there once and whole, and that equal keys are in arrival order."""
    table = scenario.await_each_once()
    files = live_files(table)
    for file in files:
        arrived = [head(number) for number in sorted(ids_in(file))]
        assert rows_in(file, "id", "key", "note") == sorted(arrived, key=lambda row: row["key"])
        assert file.sort_order_id == table.sort_order().order_id != 0
        assert paddings_in(file) <= set(paddings)
    return files


def paddings_in(file):
    parquet = pq.ParquetFile(local_path(file.file_path), read_dictionary=["padding"])
    chunks = parquet.read(["padding"])["padding"].chunks
    return {text for chunk in chunks for text in chunk.dictionary.to_pylist()}


def buffering(scenario, connector):
    return connector.tables()[scenario.table_name]["buffering"]


def runs(folder):
    """The runs in a spill folder, oldest first."""
    return sorted(folder.glob("*.run"), key=lambda run: run.stat().st_mtime_ns)


def await_no_runs(scenario, folder):
    scenario.wait_for("the runs to be deleted", lambda: not any(folder.glob("*.run")))


@on_catalogs("sqlite")
def test_a_tight_budget_makes_the_files_of_an_ample_one(scenario):
    config = SORTED | {PARTITION_BY: "bucket(id, 4)"}
    ample = scenario.sibling()
    create_topic(ample)
    send_bulky(ample, BACKLOG)
    unlimited = ample.start(config, "--memory", "2GiB", data_dir="ample")
    expected = sorted(map(ids_in, live_files(ample.commit_to_the_end(unlimited))))
    assert set(buffering(ample, unlimited).values()) == {0}
    assert unlimited.worker.terminate() == 0

    connector = start_on_backlog(scenario, config)
    scenario.await_end(connector)
    assert runs(scenario.data_dir / "spill")
    scenario.commit_to_the_end(connector)

    files = await_sorted_files(scenario)
    assert len(files) == 4
    assert sorted(map(ids_in, files)) == expected
    counts = buffering(scenario, connector)
    assert counts.pop("fallbacks") == 0
    assert counts.keys() == {"spills", "spilled_bytes", "merges", "preemptions"}
    assert min(counts.values()) > 0, counts
    assert connector.worker.peak_bytes() < CAP
    await_no_runs(scenario, scenario.data_dir / "spill")


@pytest.mark.parametrize("codec", ["lz4", "zstd", "none"])
def test_runs_are_written_with_the_codec_to_the_chosen_folder(scenario, codec):
    folder = scenario.folder / "scratch"
    connector = start_on_backlog(scenario, SORTED | {CODEC: codec}, "--spill-dir", folder)
    scenario.await_end(connector)
    size = sum(run.stat().st_size for run in runs(folder))

    scenario.commit_to_the_end(connector)

    assert len(await_sorted_files(scenario)) == 1
    # At least this much of the backlog cannot have been in memory.
    excess = BACKLOG * len(PADDING) - CAP
    assert size > excess if codec == "none" else 0 < size < excess / 2


def test_with_spilling_off_files_are_flushed_early(scenario):
    connector = start_on_backlog(scenario, SORTED | {"iceberg.spill.enabled": "false"})

    table = scenario.commit_to_the_end(connector)

    assert len(await_sorted_files(scenario)) > 1
    assert len(table.snapshots()) == 1
    counts = buffering(scenario, connector)
    assert (counts["spills"], counts["spilled_bytes"]) == (0, 0)
    assert counts["preemptions"] > 0
    assert connector.worker.peak_bytes() < CAP


@pytest.mark.parametrize(
    ("config", "arguments", "env"),
    [
        ({CODEC: "none"}, ["--disk", "1MiB"], {}),
        ({}, [], {"FAILPOINTS": "spill.write=return"}),
        ({"iceberg.spill.max-runs": "1"}, [], {}),
    ],
    ids=["disk-limit", "full-disk", "run-limit"],
)
def test_a_spill_that_cannot_be_made_falls_back_to_an_early_flush(scenario, config, arguments, env):
    connector = start_on_backlog(scenario, SORTED | config, *arguments, env=env)

    table = scenario.commit_to_the_end(connector)

    assert len(await_sorted_files(scenario)) > 1
    assert len(table.snapshots()) == 1
    assert buffering(scenario, connector)["fallbacks"] > 0
    connector.await_healthy()
    await_no_runs(scenario, scenario.data_dir / "spill")


def flip_a_byte(run):
    with run.open("r+b") as file:
        middle = file.seek(run.stat().st_size // 2)
        (byte,) = file.read(1)
        file.seek(middle)
        file.write(bytes([byte ^ 1]))


@pytest.mark.parametrize("damage", [flip_a_byte, os.unlink], ids=["flipped", "missing"])
def test_a_damaged_run_is_never_committed_and_its_records_are_read_again(scenario, damage):
    # Without compression, the flipped byte is valid text that only a checksum can tell.
    connector = start_on_backlog(scenario, SORTED | {CODEC: "none"})
    scenario.await_end(connector)
    damage(runs(scenario.data_dir / "spill")[0])

    connector.worker.request("POST", f"{connector.path}/commit")

    connector.worker.await_log("spill run .* is damaged")
    ends = {(scenario.topic, 0): scenario.kafka.end_offsets(scenario.topic)[0]}
    scenario.wait_for("all to be committed", lambda: connector.commit() == ends)
    await_sorted_files(scenario)
    connector.await_healthy()
    await_no_runs(scenario, scenario.data_dir / "spill")


def test_more_runs_than_the_fan_in_are_merged_in_passes(scenario):
    connector = start_on_backlog(scenario, SORTED | {"iceberg.spill.fan-in": "2"}, count=8192)

    scenario.commit_to_the_end(connector)

    assert len(await_sorted_files(scenario)) == 1
    counts = buffering(scenario, connector)
    assert counts["spills"] > 2
    assert counts["merges"] > 1
    assert counts["fallbacks"] == 0
    await_no_runs(scenario, scenario.data_dir / "spill")


def test_a_row_that_is_larger_than_a_batch_survives_a_spill(scenario):
    giant = random.Random(0).randbytes(3 * MEBIBYTE).hex()
    create_topic(scenario, {"max.message.bytes": str(8 * MEBIBYTE)})
    ordinary = scenario.producer
    send_bulky(scenario, 10)
    scenario.producer = scenario.new_producer({"message.max.bytes": 8 * MEBIBYTE})
    (number,) = send_bulky(scenario, 1, giant)
    scenario.producer = ordinary
    send_bulky(scenario, BACKLOG)
    connector = scenario.start(SORTED, *TIGHT)

    scenario.commit_to_the_end(connector)

    (file,) = await_sorted_files(scenario, (PADDING, giant))
    column = pq.ParquetFile(local_path(file.file_path)).read(["padding"])["padding"]
    is_intact = column[ids_in(file).index(number)].as_py() == giant
    assert is_intact
    assert buffering(scenario, connector)["spills"] > 0


@pytest.mark.parametrize("failpoint", ["spill.before-merge", "spill.mid-merge@2"])
def test_a_kill_during_a_merge_loses_nothing_and_its_runs_go_at_the_restart(scenario, failpoint):
    folder = scenario.data_dir / "spill"
    connector = start_on_backlog(scenario, SORTED, stop_at=failpoint)
    scenario.await_end(connector)
    connector.commit_until_suspended()
    connector.worker.kill()
    leftovers = runs(folder)
    assert leftovers
    assert scenario.ids() == []
    (folder / "notes.txt").write_text("not a run")

    connector = scenario.start_worker(*TIGHT).connector(scenario.name)

    scenario.await_end(connector)
    assert [run for run in leftovers if run.exists()] == []
    assert (folder / "notes.txt").exists()
    scenario.commit_to_the_end(connector)
    assert len(await_sorted_files(scenario)) == 1


def test_a_second_worker_is_refused_the_spill_folder_and_deletes_no_run(scenario):
    folder = scenario.folder / "scratch"
    scenario.start_worker("--spill-dir", folder).await_url()
    run = folder / "00000000-0000-4000-8000-000000000000.run"
    run.touch()

    second = scenario.start_worker("--spill-dir", folder, data_dir="second")

    assert second.await_exit() != 0
    assert str(folder) in second.log()
    assert run.exists()


def test_an_unsorted_table_with_many_partitions_gets_one_file_for_each(scenario):
    connector = start_on_backlog(scenario, NO_TIMED_COMMITS | {PARTITION_BY: "truncate(key, 10)"})

    scenario.commit_to_the_end(connector)

    files = live_files(scenario.await_each_once())
    assert sorted(file.partition[0] for file in files) == list(range(0, 1000, 10))
    for file in files:
        rows = rows_in(file, "id", "key", "note")
        assert rows == [head(row["id"]) for row in rows]
        assert {row["key"] // 10 * 10 for row in rows} == {file.partition[0]}
        assert paddings_in(file) == {PADDING}
        assert not file.sort_order_id
    assert buffering(scenario, connector)["spills"] > 0
    assert connector.worker.peak_bytes() < CAP


def test_tasks_that_cannot_fit_wait_and_name_the_remedy(scenario):
    scenario.create_topic(64)
    scenario.produce(64)
    connector = scenario.start({"tasks.max": "64"}, *TIGHT)

    connector.await_waiting_for("raise --memory or lower tasks.max")

    connector.reconfigure(scenario.config())
    scenario.await_each_once()
    connector.await_healthy()


class Size(NamedTuple):
    records: int
    days: int
    cell_bytes: int
    mebibytes: int
    interval_seconds: int
    patience_seconds: int


FULL = Size(500_000, 5000, cell_bytes=8, mebibytes=512, interval_seconds=30, patience_seconds=1800)
# Few but long cells fill the memory with little work for a debug binary.
SMALL = Size(10_000, 200, cell_bytes=64, mebibytes=192, interval_seconds=5, patience_seconds=900)
SIZE = FULL if IS_FULL_SIZE else SMALL


@pytest.mark.timeout(2 * SIZE.patience_seconds)
def test_a_wide_backlog_that_is_shuffled_over_many_days_stays_under_the_cap(scenario):
    cells = {f"c{n}": str(n).rjust(SIZE.cell_bytes, "x") for n in range(298)}
    keys, columns = {"id": "long", "day": logical("int", "date")}, dict.fromkeys(cells, "string")
    (schema_id,) = scenario.register(record("Wide", **keys, **columns))
    tail = encode(record("Tail", **columns), cells)
    days = [number % SIZE.days for number in scenario.expect(SIZE.records)]
    random.Random(0).shuffle(days)
    create_topic(scenario)
    heads = (encode("long", number) + encode("int", day) for number, day in enumerate(days))
    scenario.producer.send_raw(scenario.topic, (framed(schema_id, each) + tail for each in heads))
    interval = {"iceberg.control.commit.interval-ms": str(1000 * SIZE.interval_seconds)}

    connector = scenario.start(
        interval | {PARTITION_BY: "day(day)"}, "--memory", f"{SIZE.mebibytes}MiB"
    )

    def is_committed():
        report = connector.tables().get(scenario.table_name, {})
        return report.get("offsets") == {scenario.topic: {"0": SIZE.records}}

    scenario.wait_for("all to be committed", is_committed, SIZE.patience_seconds)
    assert connector.worker.peak_bytes() < SIZE.mebibytes * MEBIBYTE
    table = scenario.await_each_once()
    for snapshot in history(table):
        files = added_files(table, snapshot)
        assert len({file.partition[0] for file in files}) == len(files), "one file for a day"
        for file in files:
            assert {days[number] for number in ids_in(file)} == {file.partition[0]}
    for row in rows_in(live_files(table)[0], *cells):
        assert row == cells
