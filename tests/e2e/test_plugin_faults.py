"""An outside plugin that crashes, hangs or writes nonsense fails its own connector, and no more."""

import shutil
from pathlib import Path

import pytest

from sinks import EXAMPLES, TEST_PLUGINS, JsonLines, Sqlite, install, offsets_of, stop
from stack.waiting import wait_for

NONSENSE = "wrote nonsense"
# What the trace says of each fault that is not nonsense.
WORDS = {
    "crash": ["exited", "last words"],
    "crash-when-done": ["exited", "last words"],
    "half-a-reply": ["exited", "last words"],
    "hang": ["did not answer"],
    "error": ["out of luck"],
}
AT_ANY_STEP = ["crash", "hang", "print", "error"]
BAD_FRAMES = ["half-a-reply", "huge-header", "huge-body", "bad-json", "not-an-object"]
BAD_BODIES = [
    "bad-arrow",
    "cut-arrow",
    "unknown-row",
    "no-row-column",
    "no-value-column",
    "value-is-no-struct",
]
FAULTS = {
    "sink-open": AT_ANY_STEP,
    "sink-load": [*AT_ANY_STEP, "wrong-types", "foreign-checkpoint"],
    "sink-write": [*AT_ANY_STEP, "wrong-types", "rejects-unknown-row"],
    "sink-commit": [*AT_ANY_STEP, "wrong-types", "empty-reply"],
    "transform-open": AT_ANY_STEP,
    "transform-transform": [*AT_ANY_STEP, "wrong-types", "rejects-unknown-row"],
}


class Sabotage:
    """A connector with `plugins/saboteur.py` as its sink or its transform."""

    def __init__(self, scenario, kind):
        self.scenario, self.name = scenario, f"bad-{kind}"
        self.folder = install(scenario, TEST_PLUGINS / "framing.py")
        shutil.copy(TEST_PLUGINS / "saboteur.py", self.folder / self.name)
        shutil.copyfile(EXAMPLES / "sqlite_sink.py", self.folder / "sqlite_sink.py")
        if kind == "sink":
            self.sink, self.prefix = Sqlite(scenario), ""
            self.overrides = {"connector.class": self.name}
        else:
            self.sink, self.prefix = JsonLines(scenario), "transforms.bad."
            self.overrides = {"transforms": "bad", "transforms.bad.type": self.name}
        self.order("")

    def start(self, overrides=None):
        self.overrides |= overrides or {}
        self.scenario.create_topic(2)
        self.worker = self.scenario.start_worker("--plugin-path", self.folder)
        self.connector = self.sink.create(self.worker, self.overrides)
        self.sink.prove_recovery()
        return self.connector

    def order(self, fault):
        (self.scenario.folder / "struck").unlink(missing_ok=True)
        (self.scenario.folder / "fault").write_text(fault)

    def resume_with(self, step, fault):
        """Has a new process meet the fault with new records ahead. Returns the offsets before."""
        stop(self.connector)
        before = offsets_of(self.connector)
        if fault == "hang":
            impatient = {f"{self.prefix}plugin.timeout.ms": "8000"}
            self.connector.reconfigure(self.sink.full_config(self.overrides | impatient))
        self.sink.produce(4)
        self.order(f"{step} {fault}")
        self.worker.call("PUT", f"{self.connector.path}/resume", expect=202)
        wait_for(f"{fault} to strike at {step}", (self.scenario.folder / "struck").exists)
        return before

    def fail_and_recover(self, step, fault):
        stored = self.sink.ids()
        before = self.resume_with(step, fault)

        trace = self.connector.await_failure()

        assert trace.startswith(f"plugin {self.name}"), (fault, trace)
        assert all(word in trace for word in WORDS.get(fault, [NONSENSE])), (fault, trace)
        self.await_no_children()
        self.order("")
        assert self.sink.ids() == stored, fault
        assert offsets_of(self.connector) == self.scenario.floor() == before, fault

        if fault == "hang":
            self.connector.reconfigure(self.sink.full_config(self.overrides))
        else:
            self.connector.restart()
        self.connector.await_state("RUNNING")
        self.sink.await_each_once()

    def children(self, zombies=True):
        """The saboteur's processes that are still there."""
        found = []
        for pid in (self.scenario.folder / "pids").read_text().split():
            try:
                status = Path(f"/proc/{pid}/status").read_text()
            except (FileNotFoundError, ProcessLookupError):
                continue
            if zombies or "(zombie)" not in status:
                found.append(pid)
        return found

    def await_no_children(self, zombies=True):
        wait_for("the plugin's processes to end", lambda: not self.children(zombies), timeout=20)


@pytest.mark.parametrize("place", FAULTS)
def test_a_fault_fails_its_own_connector_and_a_restart_recovers(scenario, place):
    kind, step = place.split("-")
    sabotage = Sabotage(scenario, kind)
    sabotage.start()
    bystander = JsonLines(scenario.sibling())
    bystander.scenario.create_topic()
    bystander.create(sabotage.worker)

    with bystander.scenario.streaming():
        for fault in FAULTS[place]:
            sabotage.fail_and_recover(step, fault)

    sabotage.sink.prove_recovery()
    bystander.prove_recovery()


@pytest.mark.parametrize("faults", [BAD_FRAMES, BAD_BODIES], ids=["frames", "bodies"])
def test_nonsense_is_never_taken_for_a_bad_record(scenario, faults):
    sabotage = Sabotage(scenario, "transform")
    sabotage.start({"errors.tolerance": "all"})

    for fault in faults:
        sabotage.fail_and_recover("transform", fault)

    assert sabotage.worker.peak_bytes() < 512 << 20


def test_a_sink_that_dies_between_its_commit_and_its_reply_doubles_nothing(scenario):
    sabotage = Sabotage(scenario, "sink")
    connector = sabotage.start()
    before = sabotage.resume_with("commit", "crash-when-done")

    assert "exited" in connector.await_failure()

    assert scenario.floor() == before
    assert len(sabotage.sink.ids()) > sum(before.values())
    sabotage.order("")
    connector.restart()
    sabotage.sink.prove_recovery()


@pytest.mark.parametrize("place", FAULTS)
def test_a_plugin_that_asks_for_a_retry_is_waited_for(scenario, place):
    kind, step = place.split("-")
    sabotage = Sabotage(scenario, kind)
    connector = sabotage.start()
    stored = sabotage.sink.ids()

    sabotage.resume_with(step, "retry")

    assert connector.await_waiting_for("out of luck")["connector"]["state"] == "RUNNING"
    assert sabotage.sink.ids() == stored
    sabotage.order("")
    sabotage.sink.prove_recovery()
    connector.await_healthy()
    wait_for("one process to be left", lambda: len(sabotage.children()) == 1)


@pytest.mark.parametrize("kind", ["sink", "transform"])
def test_a_hanging_plugin_holds_up_neither_others_nor_a_shutdown(scenario, kind):
    sabotage = Sabotage(scenario, kind)
    worker = sabotage.start().worker
    assert worker.terminate() == 0
    sabotage.order(f"{'write' if kind == 'sink' else 'transform'} hang")
    sabotage.sink.produce(4)
    flags = ["--plugin-path", sabotage.folder, "--shutdown-timeout", "1000ms"]
    worker = scenario.start_worker(*flags)
    wait_for("the plugin to hang", (scenario.folder / "struck").exists)

    bystander = JsonLines(scenario.sibling())
    bystander.scenario.create_topic()
    bystander.create(worker)
    bystander.prove_recovery()

    assert worker.terminate(timeout=20) > 0
    sabotage.await_no_children(zombies=False)


@pytest.mark.parametrize(("kind", "processes"), [("sink", 1), ("transform", 2)])
def test_no_process_outlives_its_connector_or_its_worker(scenario, kind, processes):
    sabotage = Sabotage(scenario, kind)
    connector = sabotage.start({"tasks.max": "2"})
    # The one that described the plugin may still be exiting.
    wait_for(f"{processes} processes", lambda: len(sabotage.children()) == processes)

    connector.delete()
    sabotage.await_no_children()

    sabotage.sink.create(connector.worker, sabotage.overrides)
    sabotage.sink.prove_recovery()
    connector.worker.kill()
    sabotage.await_no_children(zombies=False)


def test_a_password_among_a_plugins_last_words_is_masked(scenario):
    sabotage = Sabotage(scenario, "sink")
    connector = sabotage.start({"pin": "open-sesame"})

    sabotage.resume_with("write", "crash")

    assert "last words ********" in connector.await_failure()
    assert "last words" in connector.worker.log()
    assert "open-sesame" not in connector.worker.log()
