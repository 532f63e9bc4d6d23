"""Runs `frazil verify`, and holds its exit code to its verdict."""

import json
from typing import Any

from scenario import Scenario
from stack.worker import Connector

EXIT_CODES = {"equal": 0, "different": 1, "unknown": 2}
FAULTS = ("missing", "doubled", "changed", "unexplained", "undecided")
LETTERS = "dead letters"

Finding = dict[str, Any]


def report(scenario: Scenario, connector: Connector) -> dict[str, Any]:
    url = connector.worker.url
    process = scenario.start_binary("verify", connector.name, "--url", url, "--json")
    code = process.await_exit()
    scenario.workers.remove(process)
    answer = json.loads(process.stdout())
    assert code == EXIT_CODES[answer["verdict"]], answer
    return answer


def verify(scenario: Scenario, connector: Connector, verdict: str) -> dict[str, Finding]:
    """The findings by their names, provided that they add up to this verdict."""
    answer = report(scenario, connector)
    assert (answer["verdict"], answer.get("error")) == (verdict, None), answer
    return {finding["name"]: finding for finding in answer["findings"]}


def of_table(scenario: Scenario, connector: Connector, verdict: str) -> Finding:
    return verify(scenario, connector, verdict)[scenario.table_name]


def faults(finding: Finding) -> dict[str, int]:
    return {name: count for name, count in finding["counts"].items() if count and name in FAULTS}


def said(finding: Finding, part: str) -> str:
    return "\n".join(finding[part])
