"""Event-time statistics, the frontier of each partition, and the options that shape them."""

import base64
import bisect
import json
import random
from datetime import UTC, datetime, timedelta

from datasketches import tdigest_double
from watermarks import (
    EVENT_TIME,
    FINALIZED,
    TIMESTAMP,
    WATERMARK,
    Timed,
    iso,
    millis,
    moment,
    options,
    parsed,
    published,
)

from changes import PARTITION_BY, key
from schemas import EVENT_COLUMNS, logical, record
from stack.tables import history

READING = record(
    "Reading",
    id="long",
    at=TIMESTAMP,
    local=logical("long", "local-timestamp-micros"),
    day=logical("int", "date"),
    meta=record("Meta", sent=TIMESTAMP),
    seen="long",
    seen_us="long",
    seen_ns="long",
)


def reading(number):
    """Each field has a time of its own."""
    value = {
        "id": number,
        "at": millis("2020-06-15T09:30"),
        "local": millis("01:00") * 1000,
        "day": moment("2020-05-20").date(),
        "meta": {"sent": millis("02:00")},
        "seen": millis("03:00:00.001"),
        "seen_us": millis("04:00:00.002") * 1000 + 999,
        "seen_ns": millis("05:00:00.003") * 1_000_000 + 999_999,
    }
    return key(number), (READING, value)


def tables_with(scenario, settings):
    """A config with one table for each name, which has those options."""
    config = {"iceberg.tables": ",".join(f"{scenario.namespace}.{name}" for name in settings)}
    for name, own in settings.items():
        config |= {f"iceberg.table.{scenario.namespace}.{name}.{k}": v for k, v in own.items()}
    return config | {PARTITION_BY: None}


def test_each_commit_describes_the_times_of_its_own_rows(scenario):
    feed = Timed(scenario, {"tasks.max": "2"}, partitions=2)
    delays = random.Random(1)
    times = [
        moment("12:00") - timedelta(seconds=int(delays.expovariate(0.001))) for _ in range(4000)
    ]

    feed.feed(*feed.clicks(*times[:2000]), partition=1)
    feed.add(*times[2000:], None, None, "2200-01-01")

    assert len(feed.head().summary[EVENT_TIME]) < 1000
    statistics = parsed(feed.head(), EVENT_TIME)
    digest = tdigest_double.deserialize(base64.b64decode(statistics.pop("t-digest")))
    bounds = {"min": iso(min(times)), "max": iso(max(times))}
    assert statistics == {"v": 1, "field": "at", "count": 4000, "null": 2, "future": 1, **bounds}
    exact = sorted(map(millis, times))
    assert digest.get_total_weight() == 4000
    assert (digest.get_min_value(), digest.get_max_value()) == (exact[0], exact[-1])
    # A digest this small is exact at its ends and coarse in the middle. The error varies with the
    # order in which the tasks' digests are merged.
    for rank, error in [(0.001, 0.002), (0.01, 0.01), (0.05, 0.05), (0.5, 0.15)]:
        assert abs(bisect.bisect(exact, digest.get_quantile(rank)) / 4000 - rank) <= error

    feed.add("13:00")

    statistics = parsed(feed.head(), EVENT_TIME)
    assert (statistics["count"], statistics["min"], statistics["null"]) == (1, iso("13:00"), 0)


def test_the_watermark_is_the_least_frontier_and_lands_with_the_data(scenario):
    feed = Timed(scenario, partitions=2)

    feed.add("12:10", "12:20")
    assert feed.watermark() is None
    feed.await_holder(topic=scenario.topic, partition=1, frontier=None)
    assert (feed.state()["time"], feed.state()["finalized_through"]) == (None, None)

    feed.add("09:45", "09:30", partition=1)
    assert feed.watermark() == iso("09:30")
    assert feed.head().summary[FINALIZED] == iso("09:00")
    assert feed.head().summary["added-records"] == "2"
    assert json.loads(feed.table().properties[f"frazil.frontiers.{scenario.name}"])["v"] == 1
    feed.await_holder(partition=1, reason="active")
    assert feed.state() == {
        "time": iso("09:30"),
        "finalized_through": iso("09:00"),
        "event_time_field": "at",
        "late_records": 0,
        "held_by": {
            "connector": scenario.name,
            "topic": scenario.topic,
            "partition": 1,
            "frontier": iso("09:30"),
            "reason": "active",
        },
    }

    feed.add("13:00", partition=1)
    assert feed.watermark() == iso("12:10")
    assert feed.head().summary[FINALIZED] == iso("12:00")
    feed.await_holder(partition=0, frontier=iso("12:10"))


def test_the_window_the_lateness_and_the_policy_are_set_for_each_table(scenario):
    settings = {
        "three": {},
        "two": {"watermark-window-commits": "2"},
        "late": {"watermark-window-commits": "1", "watermark-lateness-ms": "600000"},
        "off": {"watermark-policy": "none"},
    }
    by_at = options(event_time_field="at", watermark_window_commits=None)
    feed = Timed(scenario, tables_with(scenario, settings) | by_at)

    for time in ["09:00", "10:00", "11:00", "12:00"]:
        feed.add(time, "12:30")

    def course(name):
        return [snapshot.summary[WATERMARK] for snapshot in history(feed.table(name))]

    assert course("three") == [*map(iso, ["09:00", "09:00", "09:00", "10:00"])]
    assert course("two") == [*map(iso, ["09:00", "09:00", "10:00", "11:00"])]
    assert course("late") == [*map(iso, ["08:50", "09:50", "10:50", "11:50"])]
    assert feed.watermark("off") is None
    assert feed.head("off").summary[EVENT_TIME] is None


def test_a_percentile_leaves_the_stragglers_behind(scenario):
    settings = {
        name: {"watermark-policy": name.replace("_", ".")} for name in ["min", "p0_1", "p5"]
    }
    feed = Timed(scenario, tables_with(scenario, settings) | options(event_time_field="at"))
    stragglers = [moment("06:00") + timedelta(seconds=n) for n in range(20)]
    others = [moment("10:00") + timedelta(seconds=n) for n in range(1980)]

    feed.add(*random.Random(1).sample(stragglers + others, 2000))

    assert feed.watermark("min") == iso("06:00")
    assert iso("06:00") <= feed.watermark("p0_1") <= iso("06:00:10")
    # The exact fifth percentile is 10:01:20, and each per cent is 20 seconds.
    assert iso("10:00:50") <= feed.watermark("p5") <= iso("10:01:50")


def test_the_event_time_is_any_field_that_holds_a_time(scenario):
    times = {
        "at": "2020-06-15T09:30",
        "local": "01:00",
        "day": "2020-05-20",
        "meta.sent": "02:00",
        "seen": "03:00:00.001",
        "seen_us": "04:00:00.002",
        "seen_ns": "05:00:00.003",
        "kafka-timestamp": "06:00",
    }
    settings = {f"t{n}": {"event-time-field": field} for n, field in enumerate(times)}
    feed = Timed(scenario, tables_with(scenario, settings | {"default": {}}))

    feed.feed(reading(1), timestamp=millis("06:00"))
    feed.connector.commit()

    found = {
        parsed(feed.head(name), EVENT_TIME)["field"]: feed.watermark(name) for name in settings
    }
    assert found == {field: iso(time) for field, time in times.items()}
    assert parsed(feed.head("default"), EVENT_TIME)["field"] == "kafka-timestamp"
    assert feed.watermark("default") == iso("06:00")
    assert {feed.head(name).summary[FINALIZED] for name in [*settings, "default"]} == {None}


def test_the_finest_time_partition_gives_the_event_time_and_the_grain(scenario):
    cases = {
        "year(at)": ("at", iso("2020-01-01")),
        "month(at)": ("at", iso("2020-06-01")),
        "bucket(id, 4), day(at)": ("at", iso("2020-06-15")),
        "month(day), hour(at)": ("at", iso("2020-06-15T09:00")),
        "day": ("day", iso("2020-05-20")),
    }
    settings = {f"t{n}": {"partition-by": spec} for n, spec in enumerate(cases)}
    settings["apart"] = {"partition-by": "hour(at)", "event-time-field": "seen"}
    feed = Timed(scenario, tables_with(scenario, settings))

    feed.apply(reading(1))

    heads = [feed.head(name) for name in settings]
    found = [(parsed(head, EVENT_TIME)["field"], head.summary[FINALIZED]) for head in heads]
    assert found == [*cases.values(), ("seen", None)]


def test_the_event_time_need_not_be_stored(scenario):
    scenario.catalog.create_table(scenario.table_name, EVENT_COLUMNS)
    fixed = {"iceberg.tables.evolve-schema-enabled": "false", PARTITION_BY: None}
    feed = Timed(scenario, fixed | options(event_time_field="at"))

    feed.add("09:00")

    assert feed.table().schema().column_names == ["id", "note"]
    assert feed.watermark() == iso("09:00")


def test_a_branch_has_a_watermark_of_its_own(scenario):
    feed = Timed(scenario, options(commit_branch="staging"))

    feed.add("09:30")

    assert published(feed.table(), "staging") == iso("09:30")
    assert {WATERMARK, FINALIZED} & feed.table().properties.keys() == set()


def test_a_frontier_never_passes_the_wall_clock(scenario):
    feed = Timed(scenario)
    start = datetime.now(UTC)

    feed.add(start + timedelta(minutes=30))

    assert iso(start) <= feed.watermark() <= iso(datetime.now(UTC))
    assert parsed(feed.head(), EVENT_TIME)["count"] == 1


def test_a_field_that_the_records_lack_stops_the_connector_before_the_table_exists(scenario):
    feed = Timed(scenario, options(event_time_field="happened"))

    feed.emit("09:00")

    trace = feed.connector.await_failure()
    assert "event-time-field:" in trace
    assert "happened" in trace
    assert scenario.catalog.find(scenario.table_name) is None


def test_a_bad_value_is_refused_under_its_key(scenario):
    worker = scenario.start_worker()
    bad = {
        "watermark-policy": ["max", "p", "p0", "p50.1", "p-1", "pNaN"],
        "watermark-window-commits": ["0", "101", "three"],
        "watermark-lateness-ms": ["-1", "5m"],
        "watermark-idle-ms": ["-1", "soon"],
        "watermark-max-future-ms": ["-1"],
        "watermark-wall-clock": ["perhaps"],
        "late-webhook-url": ["no url", "ftp://127.0.0.1/late"],
    }
    accepted = []

    for option, values in bad.items():
        for prefix in ["iceberg.tables.default-", f"iceberg.table.{scenario.table_name}."]:
            for value in values:
                body = {"name": scenario.name, "config": scenario.config({prefix + option: value})}
                answer = worker.request("POST", "/connectors", body)
                if answer.status_code != 400 or prefix + option not in answer.text:
                    accepted.append((prefix + option, value, answer.status_code))
                    worker.request("DELETE", f"/connectors/{scenario.name}")

    assert accepted == []
    extremes = options(watermark_policy="p50", watermark_window_commits=100)
    worker.create(scenario.name, scenario.config(extremes))
