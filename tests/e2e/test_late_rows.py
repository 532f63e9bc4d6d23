"""Rows behind the watermark, rows with no usable time, and dead letters."""

import json
import re
import threading
from datetime import UTC, datetime, timedelta

import pytest
from watermarks import (
    EVENT_TIME,
    LATE_RECORDS,
    TIMESTAMP,
    Timed,
    iso,
    millis,
    moment,
    options,
    parsed,
)

from schemas import record
from stack.loopback import LoopbackServer, Response


class Webhook(LoopbackServer):
    """Answers with these statuses and then with 200, but not while `open` is clear."""

    def __init__(self, *statuses):
        self.requests = []
        self.open = threading.Event()
        self.open.set()
        self._statuses = iter(statuses)
        super().__init__()

    def respond(self, request):
        self.requests.append(request)
        self.open.wait(60)
        return Response.json({}, next(self._statuses, 200))

    def snapshot_ids(self):
        return [json.loads(request.body)["snapshot_id"] for request in self.requests]


def with_webhook(scenario, *statuses):
    webhook = scenario.resources.enter_context(Webhook(*statuses))
    scenario.resources.callback(webhook.open.set)
    return Timed(scenario, options(late_webhook_url=f"{webhook.url}/late?team=data")), webhook


def warnings(feed):
    return re.findall(r"WARN.*\blate\b.*", feed.connector.worker.log())


def test_late_rows_are_written_counted_logged_and_posted(scenario):
    feed, webhook = with_webhook(scenario)
    feed.add("10:30")
    feed.add("10:30", "11:00")
    assert (feed.head().summary[LATE_RECORDS], warnings(feed)) == (None, [])

    feed.add("08:50", "06:00", "08:10", "10:29:59.999", "10:30", "11:00")

    head = scenario.await_each_once().current_snapshot()
    # The hour from 10:00 has a late row too, but was not final.
    late = {"v": 1, "count": 4, "partitions": [iso("06:00"), iso("08:00")], "dead-letters": 0}
    assert parsed(head, LATE_RECORDS) == late
    assert feed.watermark() == iso("10:30")
    (warning,) = scenario.wait_for("a warning", lambda: warnings(feed))
    assert scenario.table_name in warning
    (request,) = scenario.wait_for("the webhook", lambda: webhook.requests)
    assert (request.method, request.target) == ("POST", "/late?team=data")
    assert {k.lower(): v for k, v in request.headers.items()}["content-type"] == "application/json"
    assert json.loads(request.body) == {
        "connector": scenario.name,
        "table": scenario.table_name,
        "branch": "main",
        "snapshot_id": head.snapshot_id,
        "watermark": iso("10:30"),
        "late_records": late,
    }

    feed.add("12:00")
    assert feed.head().summary[LATE_RECORDS] is None
    feed.add("11:00")
    assert feed.state()["late_records"] == 5


def test_a_webhook_that_fails_is_tried_three_times(scenario):
    feed, webhook = with_webhook(scenario, 503, 500, 503)
    feed.add("10:00")

    feed.add("09:00")
    first = feed.head().snapshot_id
    scenario.wait_for("three tries", lambda: len(webhook.requests) == 3)
    feed.add("09:00")
    second = feed.head().snapshot_id

    scenario.wait_for("the next notice", lambda: second in webhook.snapshot_ids())
    assert webhook.snapshot_ids() == [first, first, first, second]


def test_a_webhook_that_hangs_holds_up_no_commit(scenario):
    feed, webhook = with_webhook(scenario)
    webhook.open.clear()
    feed.add("10:00")

    feed.add("09:00")
    scenario.wait_for("the webhook", lambda: webhook.requests)
    feed.add("11:00")

    assert feed.watermark() == iso("11:00")
    assert len(webhook.requests) == 1, "the commit came only after the first try had timed out"


def test_at_most_twenty_partitions_are_named(scenario):
    feed = Timed(scenario)
    feed.add("10:00")
    hours = [moment("10:00") - timedelta(hours=n) for n in range(1, 26)]

    feed.add(*hours)

    late = parsed(feed.head(), LATE_RECORDS)
    assert (late["count"], late["more-partitions"], len(set(late["partitions"]))) == (25, True, 20)
    assert set(late["partitions"]) < set(map(iso, hours))


@pytest.mark.parametrize("rows", [200, 20_000])
def test_rows_that_it_overtakes_before_their_commit_are_late(scenario, rows):
    feed = Timed(scenario)
    feed.add("08:00")
    sibling = scenario.sibling()
    sibling.table_name = scenario.table_name
    hasty = Timed(sibling, options(watermark_ignored_connectors=scenario.name))
    hasty.start_beside(feed)
    feed.feed(*feed.clicks(*(moment("09:00") + n * timedelta(hours=4) / rows for n in range(rows))))

    hasty.add("12:00")
    feed.connector.commit()

    late = parsed(feed.head(), LATE_RECORDS)
    assert late.get("estimated", False) == (rows * 3 / 4 > 4096)
    assert late["count"] == pytest.approx(rows * 3 / 4, rel=0.1 if "estimated" in late else 0)
    assert late["partitions"] == [iso("09:00"), iso("10:00"), iso("11:00")]


def test_null_and_far_future_times_are_only_counted(scenario):
    feed = Timed(scenario, options(watermark_max_future_ms=60_000))
    beyond = datetime.now(UTC) + timedelta(minutes=30)

    feed.add(None, beyond, "9999-01-01")

    counts = {"v": 1, "field": "at", "count": 0, "null": 1, "future": 2}
    assert parsed(feed.head(), EVENT_TIME) == counts
    assert feed.watermark() is None
    feed.await_holder(partition=0, frontier=None, reason="no-event-time")

    feed.add("09:00")
    feed.add(None, beyond)

    assert feed.watermark() == iso("09:00")
    assert feed.head().summary[LATE_RECORDS] is None
    scenario.await_each_once()


def test_dead_letters_are_counted_beside_late_rows_and_have_no_time(scenario):
    feed = Timed(scenario, scenario.tolerant())
    feed.add("09:00")
    unfit = record("Click", id="string", at=TIMESTAMP), {"id": "seven", "at": millis("06:00")}

    feed.feed((None, b"not Avro"), (None, unfit))
    feed.add("10:00")

    late = {"v": 1, "count": 0, "partitions": [], "dead-letters": 2}
    assert parsed(feed.head(), LATE_RECORDS) == late
    assert parsed(feed.head(), EVENT_TIME)["count"] == 1
    assert feed.watermark() == iso("10:00")
    assert len(scenario.await_letters(2)) == 2

    feed.add("11:00")
    assert feed.head().summary[LATE_RECORDS] is None
