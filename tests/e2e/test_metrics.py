"""`/metrics` is valid OpenMetrics, and its figures are those of the topic and the table."""

import re
import time
from pathlib import Path

import pytest
from test_spill import SORTED, buffering, start_on_backlog
from upkeep import QUIET, Tended, keeping
from watermarks import Timed, moment

from scenario import NO_TIMED_COMMITS
from schemas import EVENT, event
from stack.catalogs import COMMIT_SNAPSHOT
from stack.metrics import Metrics
from stack.proxy import matching
from stack.tables import history, live_files
from stack.waiting import wait_for

MONITORING_PAGE = Path(__file__).parents[2] / "docs/monitoring.md"


def await_values(scenario, worker, labels, **expected):
    """Waits until each metric, named without `frazil_`, has its value. Returns that scrape."""
    labels, seen = {"connector": scenario.name, **labels}, {}

    def scrape():
        metrics = Metrics(worker)
        seen.update({name: metrics.value(f"frazil_{name}", **labels) for name in expected})
        return seen == expected and metrics

    return wait_for(lambda: f"{expected}; saw {seen}", scrape, 20)


def await_table_values(scenario, worker, **expected):
    return await_values(scenario, worker, {"table": scenario.table_name}, **expected)


def states(metrics, scenario):
    return metrics.by_label("frazil_connector_state", "state", connector=scenario.name)


def test_the_figures_of_a_worker_are_those_of_its_process(scenario):
    worker = scenario.start_worker("--memory", "256MiB")

    metrics = Metrics(worker)

    assert metrics.content_type.startswith("application/openmetrics-text")
    version = worker.call("GET", "/")["frazil_version"]
    assert metrics.value("frazil_build_info", version=version) == 1
    budget = metrics.value("frazil_memory_budget_bytes")
    assert 0 <= metrics.value("frazil_memory_used_bytes") < budget <= 256 << 20
    assert metrics.value("frazil_disk_used_bytes") == 0
    resident = metrics.value("process_resident_memory_bytes")
    assert resident == pytest.approx(worker.memory_bytes(), rel=0.3)
    assert 0 <= metrics.value("process_cpu_seconds_total") < 10


def test_counters_agree_with_the_topic_and_the_table(scenario):
    proxy = scenario.proxy_catalog()
    scenario.create_topic(2)
    connector = scenario.start(
        NO_TIMED_COMMITS | scenario.tolerant(table=False) | {"tasks.max": "2"}
    )
    worker, started = connector.worker, time.time()
    scenario.produce(10)
    scenario.producer.send_raw(scenario.topic, 3 * [b"not Avro"])
    scenario.commit_to_the_end(connector)
    proxy.refuse(COMMIT_SNAPSHOT, 409, times=2)
    scenario.produce(5)
    table = scenario.commit_to_the_end(connector)

    records, files = scenario.kafka.read(scenario.topic), live_files(table)
    size = sum(file.file_size_in_bytes for file in files)
    await_values(
        scenario,
        worker,
        {},
        records_read_total=len(records),
        read_bytes_total=sum(len(r.key() or b"") + len(r.value() or b"") for r in records),
        tombstones_skipped_total=4,
        records_rejected_total=3,
        connector_waiting=0,
    )
    metrics = await_table_values(
        scenario,
        worker,
        commits_total=len(history(table)),
        commit_conflicts_total=2,
        rows_committed_total=15,
        files_committed_total=len(files),
        committed_bytes_total=size,
        table_data_files=len(files),
        table_size_bytes=size,
        table_delete_files=0,
        table_snapshots=len(table.snapshots()),
        spills_total=0,
    )
    labels = {"connector": scenario.name, "table": scenario.table_name}
    assert 0 < metrics.value("frazil_commit_seconds_total", **labels) < time.time() - started
    committed_at = metrics.value("frazil_last_commit_timestamp_seconds", **labels)
    assert committed_at == pytest.approx(table.current_snapshot().timestamp_ms / 1000, abs=1)

    connector.delete()
    assert [sample for sample in Metrics(worker).samples if "connector" in sample.labels] == []


def send_aged(scenario, count, age_seconds, partition=0, schema=EVENT):
    payloads = [scenario.payload(schema, event(number)) for number in scenario.expect(count)]
    timestamp = round((time.time() - age_seconds) * 1000)
    scenario.producer.send_raw(scenario.topic, payloads, partition, timestamp=timestamp)


def test_lag_grows_during_a_pause_and_ends_after_it(scenario):
    scenario.create_topic(2)
    topic, started = {"topic": scenario.topic}, time.time()
    send_aged(scenario, 2, 600)
    connector = scenario.start()
    scenario.await_each_once()
    worker = connector.worker
    await_values(scenario, worker, topic, lag_records=0, lag_seconds=0)

    connector.pause()
    send_aged(scenario, 7, 0)
    send_aged(scenario, 4, 0, partition=1)

    metrics = await_values(scenario, worker, topic, lag_records=11)
    # The quiet time before the pause is no lag.
    seconds = metrics.value("frazil_lag_seconds", connector=scenario.name, **topic)
    assert 0 < seconds < time.time() - started
    assert states(metrics, scenario) == {"running": 0, "paused": 1, "stopped": 0, "failed": 0}
    connector.resume()
    metrics = await_values(scenario, worker, topic, lag_records=0, lag_seconds=0)
    assert states(metrics, scenario) == {"running": 1, "paused": 0, "stopped": 0, "failed": 0}


def test_the_lag_in_seconds_of_a_backlog_is_its_age_even_after_a_slow_start(scenario):
    scenario.create_topic()
    topic, registry = {"topic": scenario.topic}, scenario.proxy(scenario.registry.url)
    later_schema = EVENT | {"doc": "later"}
    send_aged(scenario, 2, 600)
    first, _ = (
        registry.refuse(matching("GET", f"/ids/{schema_id}$"), 503)
        for schema_id in scenario.register(EVENT, later_schema)
    )
    worker = scenario.start({"value.converter.schema.registry.url": registry.url}).worker
    # These come in a batch of their own, at which reading stays stuck.
    first.await_hits()
    send_aged(scenario, 3, 500, schema=later_schema)
    await_values(scenario, worker, topic, lag_records=5)

    first.lift()

    metrics = await_values(scenario, worker, topic, lag_records=3)
    assert 600 < metrics.value("frazil_lag_seconds", connector=scenario.name, **topic) < 700


def test_a_wait_and_a_failure_show_under_a_name_that_needs_escaping(scenario):
    scenario.name = 'say "é"'
    connector = scenario.start({"consumer.override.group.id": scenario.group})
    await_values(scenario, connector.worker, {}, connector_waiting=1)

    scenario.create_topic()
    scenario.producer.send_raw(scenario.topic, [b"not Avro"])
    connector.await_failure()

    metrics = await_values(
        scenario, connector.worker, {}, connector_waiting=0, records_rejected_total=0
    )
    assert states(metrics, scenario) == {"running": 0, "paused": 0, "stopped": 0, "failed": 1}


def test_the_metrics_are_those_that_are_documented(scenario):
    feed = Timed(scenario)
    feed.add("10:30")

    metrics = await_values(
        scenario, feed.connector.worker, {"topic": scenario.topic}, lag_records=0
    )

    documented = re.findall(r"^\| `((?:frazil|process)_\w+)", MONITORING_PAGE.read_text(), re.M)
    assert {sample.name for sample in metrics.samples} == set(documented)


def test_late_rows_and_the_watermarks_delay(scenario):
    feed = Timed(scenario)
    feed.add("10:30")
    feed.add("08:00", "09:00", "10:29", "11:00")

    metrics = await_table_values(scenario, feed.connector.worker, late_records_total=3)

    delays = metrics.by_label("frazil_watermark_delay_seconds", "table")
    delay = time.time() - moment(feed.watermark()).timestamp()
    assert delays == {scenario.table_name: pytest.approx(delay, abs=30)}


def test_spills_are_counted_and_take_disk_until_the_commit(scenario):
    connector = start_on_backlog(scenario, SORTED, count=3072)
    scenario.await_end(connector)
    held = Metrics(connector.worker)
    assert held.value("frazil_disk_used_bytes") > 0
    assert held.value("frazil_memory_used_bytes") > 0

    connector.commit()

    counts = buffering(scenario, connector)
    assert counts["spills"] > 0
    await_table_values(
        scenario,
        connector.worker,
        spills_total=counts["spills"],
        spilled_bytes_total=counts["spilled_bytes"],
    )
    scenario.wait_for(
        "the disk to be free",
        lambda: Metrics(connector.worker).value("frazil_disk_used_bytes") == 0,
    )


def test_upkeep_is_counted(scenario):
    feed = Tended(scenario, QUIET | keeping(1))
    feed.fill(1, 2, 3)
    merged, snapshots, on_disk = feed.data_files(), feed.snapshot_ids(), feed.on_disk()

    feed.run()

    assert feed.sizes() == [6]
    await_table_values(
        scenario,
        feed.connector.worker,
        upkeep_runs_total=1,
        upkeep_errors_total=0,
        upkeep_files_rewritten_total=3,
        upkeep_rewritten_bytes_total=sum(file.file_size_in_bytes for file in merged),
        upkeep_snapshots_expired_total=len(set(snapshots) - set(feed.snapshot_ids())),
        upkeep_files_deleted_total=len(feed.logged_deletions()),
        table_data_files=1,
        table_snapshots=len(feed.snapshot_ids()),
        rows_committed_total=6,
    )
    assert on_disk - feed.on_disk() <= feed.logged_deletions()


def test_tables_beyond_a_hundred_share_one_label(scenario):
    scenario.create_topic()
    scenario.produce_orders(*(f"kind{number}" for number in range(103)))
    connector = scenario.start(NO_TIMED_COMMITS | scenario.by_kind())
    scenario.await_end(connector)
    connector.commit()

    metrics = Metrics(connector.worker)

    rows = metrics.by_label("frazil_rows_committed_total", "table")
    assert rows.pop("_other") == 3
    assert list(rows.values()) == 100 * [1]
    tables = {sample.labels["table"] for sample in metrics.samples if "table" in sample.labels}
    assert tables == {*rows, "_other"}

    # A counter that moved to another label would seem to have been reset.
    scenario.produce_orders("a_first_name")
    scenario.await_end(connector)
    connector.commit()
    later = Metrics(connector.worker).by_label("frazil_rows_committed_total", "table")
    assert later == rows | {"_other": 4}
