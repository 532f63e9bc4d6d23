"""The status page in a real browser: on a live worker, and on replies that are slow to arrange."""

import mimetypes
import re
from pathlib import Path
from urllib.parse import quote

import pytest

from stack.browser import Browser
from stack.loopback import LoopbackServer, Response

PAGE = Path(__file__).parents[2] / "rest-api/src/ui"
MARKUP = """<img src=x onerror="alert('&amp;')"> #1?"""


@pytest.fixture
def browser(tmp_path):
    with Browser(tmp_path) as browser:
        yield browser
        assert browser.complaints == []


def figures(browser, selector):
    labels, values = (browser.texts(f"{selector} {tag}") for tag in ("dt", "dd"))
    return dict(zip(labels, values, strict=True))


def test_the_page_follows_a_worker_from_empty_to_gone(scenario, browser):
    scenario.create_topic(2)
    scenario.produce(120)
    worker = scenario.start_worker("--api-user", "ann:opensesame")
    login = worker.url = worker.url.replace("//", "//ann:opensesame@")
    browser.open(f"{login}/ui")
    browser.await_text("#empty", "No connectors yet")

    connector = worker.create(MARKUP, scenario.config())
    connector.path = f"/connectors/{quote(MARKUP)}"
    scenario.await_table(120)

    assert browser.await_text(".connector h2", "<img") == MARKUP
    browser.await_text(".connector .figures", "Records read 120 Rows committed 120")
    browser.await_text("figcaption", "Lag, records 0")
    browser.await_text("tr.table", scenario.table_name)
    # Tables are polled less often than the rest, so a reload is quicker.
    browser.open(f"{login}/ui")
    watermark = connector.tables()[scenario.table_name]["watermark"]["time"]
    row = browser.await_text("tr.table", watermark[:19].replace("T", " "))
    assert re.search(rf"\d files?, median .* {scenario.topic}, partition [01]", row)
    assert browser.texts(".badge") == ["running"]

    scenario.producer.send_raw(scenario.topic, [b"not Avro"])
    browser.await_text(".notice.bad", " ".join(connector.await_failure().split()))
    assert figures(browser, "#worker")["Failed"] == "1"
    assert browser.evaluate("document.images.length") == 0

    worker.kill()
    browser.await_text("#trouble", "Cannot reach the worker")
    assert browser.texts(".connector h2") == [MARKUP]


class BusyWorker(LoopbackServer):
    """Serves the page under a prefix, as a reverse proxy would, with made-up data."""

    is_down = True

    def respond(self, request):
        if not request.path.startswith("/prefix/"):
            return Response(404, b"")
        path = request.path.removeprefix("/prefix")
        if path.startswith("/ui"):
            file = PAGE / (path.removeprefix("/ui").lstrip("/") or "index.html")
            return Response(200, file.read_bytes(), mimetypes.guess_type(file)[0])
        if self.is_down:
            return Response(502, b"")
        if path == "/metrics":
            lags = [
                'frazil_lag_records{connector="many",topic="a"} 1000000',
                'frazil_lag_records{connector="many",topic="b"} 500000',
                'frazil_lag_seconds{connector="many",topic="a"} 5400.0',
                'frazil_lag_seconds{connector="many",topic="b"} 60.0',
            ]
            return Response(200, "\n".join(lags).encode(), "text/plain")
        if path == "/connectors":
            running = {"state": "RUNNING"}
            states = {"many": running, "stuck": running | {"waiting_for": [MARKUP]}}
            statuses = {name: {"connector": state, "tasks": []} for name, state in states.items()}
            return Response.json({name: {"status": status} for name, status in statuses.items()})
        if path == "/connectors/many/tables":
            tables = [{"name": f"lake.t{number:03}", "branch": "main"} for number in range(500)]
            tables[321]["last_error"] = {"message": MARKUP, "time": "2026-01-01T09:00:00.000Z"}
            return Response.json({"tables": tables})
        return Response(503, b"")


@pytest.fixture
def worker():
    with BusyWorker() as worker:
        yield worker


def test_trouble_comes_first_among_hundreds_of_tables(worker, browser):
    browser.open(f"{worker.url}/prefix/ui")
    browser.await_text("#trouble", "HTTP 502")
    assert browser.texts("#empty") == []

    worker.is_down = False

    browser.await_text(".count", "10 of 500 tables")
    assert browser.texts("#trouble") == []
    assert browser.texts(".connector h2, .badge") == ["stuck", "waiting", "many", "running"]
    browser.await_text(".notice", "Cannot refresh the tables")
    assert browser.texts(".notice span") == [MARKUP, "HTTP 503", MARKUP]
    assert browser.texts("td.name")[:2] == ["lake.t321", "lake.t000"]
    many = ".connector:last-child"
    assert browser.texts(f"{many} figcaption")[:2] == ["Lag, records 1.5M", "Lag, time 1.5 h"]
    axes = browser.texts(f"{many} figure:nth-child(2) text")
    assert axes[::2] == ["0 s", "1 h", "2 h"]
    assert len(browser.texts(f"{many} path.line")) == 2

    browser.click(f"{many} button")
    assert len(browser.texts("td.name")) == 500
    browser.type(f"{many} input", "T49")
    assert browser.texts("td.name") == [f"lake.t{number}" for number in range(490, 500)]
