"""What `deploy` holds: manifests, alert rules, the dashboard and the release archive."""

import json
import os
import re
import subprocess
from pathlib import Path

import kubernetes_validate
import promql_parser
import pytest
import requests
import yaml
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from stack.catalogs import Catalog
from stack.process import Process
from stack.tables import read_rows

DEPLOY = Path(__file__).parents[2] / "deploy"
MANIFESTS = ["kubernetes/deployment.yaml", "kubernetes/sidecar.yaml"]
# Prometheus adds these.
SCRAPE_LABELS = {"job", "instance"}


def documents(name):
    return list(yaml.safe_load_all((DEPLOY / name).read_text()))


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_manifest_fits_the_schemas_of_kubernetes(name):
    workload, service = documents(name)

    for resource in workload, service:
        kubernetes_validate.validate(resource, "1.34", strict=True)

    workload["spec"]["template"]["spec"]["containers"][-1]["livenesProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError, match="livenesProbe"):
        kubernetes_validate.validate(workload, "1.34", strict=True)


def test_the_compose_file_fits_its_schema():
    output("check-jsonschema", "--builtin-schema", "vendor.compose-spec", DEPLOY / "compose.yaml")


def settings_of(name):
    """The variables of the example's Frazil container, and the paths that it probes."""
    document = documents(name)[0]
    if "services" in document:
        return document["services"]["frazil"]["environment"], []
    container = document["spec"]["template"]["spec"]["containers"][-1]
    env = {variable["name"]: variable.get("value", "name:secret") for variable in container["env"]}
    return env, [probe["httpGet"]["path"] for key, probe in container.items() if "Probe" in key]


@pytest.mark.parametrize("name", ["compose.yaml", *MANIFESTS])
def test_a_worker_takes_the_variables_of_an_example(scenario, name):
    env, probes = settings_of(name)
    known = re.findall(r"FRAZIL_\w+", output(os.environ["FRAZIL_BIN"], "run", "--help"))
    assert {key for key in env if key.startswith("FRAZIL_")} <= set(known)
    # Each service of the example becomes a loopback server that is of no use to the connector.
    connector = json.loads(re.sub(r'http://[^"]+', scenario.registry.url, env["FRAZIL_CONNECTORS"]))
    connector["name"] = scenario.name
    connector["config"]["topics"] = scenario.topic
    env["FRAZIL_CONNECTORS"] = json.dumps(connector)
    env["FRAZIL_BOOTSTRAP_SERVERS"] = scenario.kafka.bootstrap_servers

    worker = scenario.start_worker(env=env)

    assert [path for path in probes if not worker.request("GET", path).ok] == []
    listed = requests.get(f"{worker.url}/connectors", auth=("name", "secret"), timeout=60)
    assert listed.json() == [scenario.name]


def queries():
    """Each PromQL expression, with the text that quotes labels of its result."""
    for group in documents("monitoring/alerts.yaml")[0]["groups"]:
        for rule in group["rules"]:
            yield rule["expr"], " ".join(rule["annotations"].values())
    dashboard = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
    for variable in dashboard["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            yield found[1], f"$labels.{found[2]}"
    for panel in dashboard["panels"]:
        for target in panel.get("targets", []):
            yield re.sub(r"\$__\w+", "5m", target["expr"]), target.get("legendFormat", "")


def selectors(expression):
    found = []

    def visit(node):
        if isinstance(node, promql_parser.MatrixSelector):
            node = node.vector_selector
        if isinstance(node, promql_parser.VectorSelector):
            found.append(node)

    promql_parser.walk(promql_parser.parse(expression), pre_visit=visit)
    assert found, expression
    return found


def test_the_rules_and_the_dashboard_ask_for_metrics_and_labels_that_exist(scenario):
    scenario.create_topic()
    scenario.produce(10)
    worker = scenario.start().worker
    scenario.await_each_once()

    def unknown():
        labels = {"up": SCRAPE_LABELS}
        for family in text_string_to_metric_families(worker.request("GET", "/metrics").text):
            labels |= {sample.name: {*sample.labels, *SCRAPE_LABELS} for sample in family.samples}
        missing = set()
        for expression, text in queries():
            quoted = re.findall(r"(?:\$labels\.|\{\{)(\w+)", text)
            grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", expression)))
            for selector in selectors(expression):
                matched = [matcher.name for matcher in selector.matchers.matchers]
                wanted = {"job", *quoted, *grouped, *matched}
                missing |= {(selector.name, n) for n in wanted - labels.get(selector.name, set())}
        return missing

    scenario.wait_for(lambda: f"the metrics {unknown()}", lambda: not unknown())


def test_the_release_archive_runs_the_demo_outside_the_checkout(tmp_path):
    archive = Path(output(DEPLOY / "release", tmp_path / "dist").strip())

    output("sha256sum", "--check", f"{archive.name}.sha256", cwd=archive.parent)
    output("tar", "--extract", "--file", archive, cwd=tmp_path)
    folder = tmp_path / archive.name.removesuffix(".tar.gz")
    assert "Apache License" in (folder / "LICENSE").read_text()
    assert (folder / "README.md").exists()
    for script in "frazil.bash", "_frazil", "frazil.fish":
        assert "bootstrap-servers" in (folder / "completions" / script).read_text()
    assert ".symtab" not in output("readelf", "--sections", folder / "frazil")
    assert output(folder / "frazil", "--version").split()[1] in archive.name

    command = [folder / "frazil", "demo", "--data-dir", "data"]
    with Process(command, tmp_path / "demo.log", env={}) as demo:
        assert demo.await_exit() == 0, demo.log_tail()
    assert len(read_rows(Catalog.embedded(tmp_path / "data").load("shop.orders"))) == 10_000
