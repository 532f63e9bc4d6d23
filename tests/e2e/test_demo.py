"""`frazil demo` does the whole job with no service beside it."""

import re

import requests

from stack.tables import file_faults, read_rows, read_rows_in_java


def start_demo(scenario, *flags):
    local = ["--data-dir", scenario.data_dir, "--listen", "127.0.0.1:0"]
    return scenario.start_binary("demo", *local, *flags)


def assert_holds_the_orders(rows):
    rows = sorted(rows, key=lambda row: row["order_id"])
    assert [row["order_id"] for row in rows] == list(range(10_000))
    assert not any(row["coupon"] for row in rows[:5000])
    assert any(row["coupon"] for row in rows[5000:])


def test_the_demo_fills_a_table_that_other_engines_open(scenario):
    demo = start_demo(scenario)

    assert demo.await_exit() == 0

    table = scenario.catalog.load("shop.orders")
    assert file_faults(table) == []
    assert_holds_the_orders(read_rows(table))
    assert_holds_the_orders(read_rows_in_java(scenario.catalog, "shop.orders"))
    shown = ["shop.orders", "order_id", "coupon", "pyiceberg", str(scenario.data_dir)]
    assert [text for text in shown if text not in demo.stdout()] == []
    assert "snapshot" in demo.stdout().lower()


def test_the_demo_stays_up_on_request_and_prints_curl_lines_that_work(scenario):
    demo = start_demo(scenario, "--keep-running")

    def curl_lines():
        demo.require_alive()
        return re.findall(r"^\s*(curl .*)\n", demo.stdout(), re.MULTILINE)

    lines = scenario.wait_for("curl lines", curl_lines)

    address = re.search(r"127\.0\.0\.1:\d+", lines[0])[0]
    assert f"http://{address}" == demo.url
    for line in lines:
        if not re.search(r" (-X|-d|--json|--data)", line):
            path = re.search(rf"{address}([^\s'\"]*)", line)[1]
            assert requests.get(demo.url + path, timeout=60).ok, line
    (name,) = demo.call("GET", "/connectors")
    demo.connector(name).await_healthy()
    assert demo.terminate() == 0
