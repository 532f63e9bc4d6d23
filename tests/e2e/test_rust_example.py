"""The example crate is a whole worker with one more transform."""

import os

from schemas import record


def test_the_example_lists_validates_and_applies_its_transform(scenario, monkeypatch):
    monkeypatch.setenv("FRAZIL_BIN", f"{os.environ['CARGO_TARGET_DIR']}/debug/frazil-uppercase")
    scenario.create_topic()
    scenario.producer.send(scenario.topic, record("Mute", id="long"), [{"id": -1}])
    scenario.produce(2)
    config = scenario.tolerant() | {"transforms": "up", "transforms.up.type": "Uppercase"}
    worker = scenario.start_worker()

    plugins = worker.request("GET", "/connector-plugins?connectorsOnly=false").json()
    refusal = worker.request("PUT", "/connectors/mute/config", scenario.config(config))
    worker.create(scenario.name, scenario.config(config | {"transforms.up.field": "note"}))

    assert "Uppercase" in [plugin["class"] for plugin in plugins]
    assert refusal.status_code == 400
    assert "transforms.up.field" in refusal.text
    assert sorted(row["note"] for row in scenario.await_rows(2)) == ["EVENT 0", "EVENT 1"]
    (letter,) = scenario.await_letters(1)
    assert "no text field `note`" in str(letter)
