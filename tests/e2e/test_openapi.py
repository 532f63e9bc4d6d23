"""`/openapi.json` is a valid document, and the worker answers as it says, whatever it is sent."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis.configuration import set_hypothesis_home_dir
from offsets import stop
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
EXAMPLES = 8
CHANGES_OF_OFFSETS = [f"{method} /connectors/{{name}}/offsets" for method in ("PATCH", "DELETE")]


@pytest.fixture
def connector(scenario):
    """One with a table, a warning and a skipped record, so that its replies are full."""
    scenario.create_topic()
    scenario.producer.send_raw(scenario.topic, [None])
    connector = scenario.start(scenario.tolerant(table=False))
    scenario.prove_recovery()
    return connector


@pytest.fixture
def document(connector, tmp_path):
    set_hypothesis_home_dir(tmp_path / "hypothesis")
    document = schemathesis.openapi.from_url(f"{connector.worker.url}/openapi.json")
    document.validate()
    return document


def operations(document):
    """All of them, with the one that deletes the connector last."""
    found = [result.ok() for result in document.get_all_operations()]
    return sorted(found, key=lambda operation: operation.label == "DELETE /connectors/{name}")


def test_each_route_succeeds_with_a_reply_that_is_described(scenario, connector, document):
    other, first = scenario.sibling(), {"kafka_topic": scenario.topic, "kafka_partition": 0}
    bodies = {
        "POST /connectors": {"name": other.name, "config": other.config()},
        "PUT /connectors/{name}/config": scenario.config(),
        "PATCH /connectors/{name}/config": {"tasks.max": "1"},
        "PUT /connector-plugins/{plugin}/config/validate": scenario.config(),
        "PUT /admin/loggers/{logger}": {"level": "INFO"},
        "PATCH /connectors/{name}/offsets": {"offsets": [{"partition": first, "offset": None}]},
    }
    queries = {"GET /connectors": {"expand": ["status", "info"]}}
    queries |= {label: {"existing_rows": "keep"} for label in CHANGES_OF_OFFSETS}
    names = {"name": connector.name, "plugin": "iceberg", "logger": "root", "task": 0}

    for operation in operations(document):
        parts = {"query": queries.get(operation.label, {})}
        parts["path_parameters"] = {n: v for n, v in names.items() if f"{{{n}}}" in operation.path}
        if operation.label in bodies:
            parts["body"] = bodies[operation.label]
        connector.resume()
        connector.commit()
        if operation.label in CHANGES_OF_OFFSETS:
            stop(connector)

        response = operation.Case(**parts).call_and_validate(checks=CHECKS)

        assert response.status_code < 300, (operation.label, response.text)
        assert str(response.status_code) in operation.definition.raw["responses"]
    assert connector.worker.call("GET", "/connectors") == [other.name]


def test_generated_requests_get_replies_that_are_described(connector, document):
    statuses = set()

    def exercise(cases, name):
        @seed(8083)
        @settings(
            max_examples=EXAMPLES,
            phases=[Phase.generate],
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        # A config without a class is refused, so none can send the worker to an address of its own.
        @given(cases.filter(lambda case: "connector.class" not in repr(case.body)))
        def send(case):
            if name:
                case.path_parameters["name"] = name
            statuses.add(case.call_and_validate(checks=CHECKS).status_code)

        send()

    for operation in operations(document):
        has_input = bool(operation.body or operation.query)
        # Anything is a name, so only a body can be of the wrong shape in many ways.
        modes = list(GenerationMode) if operation.body else [GenerationMode.POSITIVE]
        for mode in modes:
            cases = operation.as_strategy(generation_mode=mode)
            exercise(cases, None)
            if has_input and "{name}" in operation.path:
                exercise(cases, connector.name)

    assert statuses >= {200, 400, 404}
    assert connector.worker.call("GET", "/connectors") == [connector.name]
