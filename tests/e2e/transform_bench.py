"""Puts the same records through Java's transforms and through one Frazil worker."""

import json
import shlex
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import transform_probe
from transform_cases import Case
from transform_facts import frazil_facts, java_facts
from transform_records import TOPICS

from stack.transform_oracle import Question, ask

PARTITION = 1
CONNECTORS_AT_ONCE = 12
CONTEXT = "__connect.errors."
ANY_TIMESTAMP = {"retention.ms": "-1", "message.timestamp.after.max.ms": str(2**63 - 1)}


class Bench:
    """Each result is a mapping from a case's name and a record's label to the facts of it."""

    def __init__(self, scenario, cases):
        self.scenario = scenario
        self.cases = cases
        self.names = {name: f"{scenario.name}-{number}" for number, name in enumerate(cases)}
        self.reasons = {}
        self.worker = scenario.start_worker("--plugin-path", self._install_probe())
        scenario.kafka.create_topic(scenario.dead_letter_topic, 1, ANY_TIMESTAMP)
        for topic in {case.topic for case in cases.values()}:
            self._fill(topic)
        self.outcomes, self._untouched = self._ask_java()

    def topic(self, short_name):
        return f"{self.scenario.name}.{short_name}"

    def java(self, parts=("key", "value")):
        return {place: java_facts(outcome, parts) for place, outcome in self.outcomes.items()}

    def untouched(self, parts=("key", "value")):
        return {place: java_facts(outcome, parts) for place, outcome in self._untouched.items()}

    def through_probe(self):
        self._run(lambda folder: {"connector.class": "probe", "probe.path": str(folder)})
        return self._results(_probed)

    def through_files(self):
        """The cases must put each record's offset in the field `_offset`."""
        self._run(lambda folder: {"connector.class": "file", "file.path": str(folder)})
        return self._results(_filed)

    def _install_probe(self):
        launcher = self.scenario.folder / "plugins/probe"
        launcher.parent.mkdir()
        command = shlex.join([sys.executable, "-S", "-I", transform_probe.__file__])
        launcher.write_text(f"#!/bin/sh\nexec {command}\n")
        launcher.chmod(0o755)
        return launcher.parent

    def _fill(self, short_name):
        topic = self.topic(short_name)
        self.scenario.kafka.create_topic(topic, PARTITION + 1, ANY_TIMESTAMP)
        for record in TOPICS[short_name].records.values():
            fields = {"headers": list(record.headers), "timestamp": record.timestamp}
            self.scenario.producer.send_raw(topic, [record.value], PARTITION, record.key, **fields)

    def _ask_java(self):
        """The outcomes of the cases, and those of their topics without any transform."""
        plain = {case.topic: Case(case.topic, ()) for case in self.cases.values()}
        cases = self.cases | plain
        questions = [
            Question(case.config, self.topic(case.topic), PARTITION, [*_records(case).values()])
            for case in cases.values()
        ]
        answers = dict(zip(cases, ask(questions, self.scenario.folder), strict=True))
        assert {name: answer.refused for name, answer in answers.items() if answer.refused} == {}
        outcomes, untouched = {}, {}
        for name, case in self.cases.items():
            places = [(name, label) for label in _records(case)]
            outcomes.update(zip(places, answers[name].outcomes, strict=True))
            untouched.update(zip(places, answers[case.topic].outcomes, strict=True))
        return outcomes, untouched

    def _folder(self, name):
        return self.scenario.folder / "results" / self.names[name]

    def _run(self, sink):
        with ThreadPoolExecutor(CONNECTORS_AT_ONCE) as pool:
            list(pool.map(partial(self._run_case, sink), self.cases))

    def _run_case(self, sink, name):
        case = self.cases[name]
        self._folder(name).mkdir(parents=True)
        config = {
            **sink(self._folder(name)),
            **case.config,
            "topics": self.topic(case.topic),
            "consumer.override.fetch.wait.max.ms": "100",
            "errors.tolerance": "all",
            "errors.deadletterqueue.topic.name": self.scenario.dead_letter_topic,
            "errors.deadletterqueue.context.headers.enable": "true",
        }
        connector = self.worker.create(self.names[name], config)
        source, end = (self.topic(case.topic), PARTITION), len(_records(case))

        def committed():
            status = connector.status()["connector"]
            assert status["state"] != "FAILED", (name, status["trace"])
            return connector.commit().get(source) == end

        self.scenario.wait_for(f"the end of {name}", committed)
        connector.delete()

    def _results(self, read):
        kept = {place: facts for place, facts in self.java().items() if facts["fate"] == "kept"}
        java, letters, results = self.untouched() | kept, self._letters(), {}
        for name, case in self.cases.items():
            labels = list(_records(case))
            found = defaultdict(list)
            for offset, topic, parts in read(self._folder(name)):
                found[offset].append(frazil_facts(topic, parts, java[name, labels[offset]]))
            for offset, letter in letters[self.names[name]].items():
                found[offset].append({"fate": letter["stage"]})
                self.reasons[name, labels[offset]] = letter["exception.message"]
            for offset, label in enumerate(labels):
                assert len(found[offset]) <= 1, (name, label, found[offset])
                results[name, label] = found[offset][0] if found[offset] else {"fate": "dropped"}
        return results

    def _letters(self):
        letters = defaultdict(dict)
        for message in self.scenario.kafka.read(self.scenario.dead_letter_topic):
            headers = (header for header in message.headers() if header[0].startswith(CONTEXT))
            letter = {key.removeprefix(CONTEXT): text.decode() for key, text in headers}
            letters[letter["connector.name"]][int(letter["offset"])] = letter
        return letters


def _records(case):
    return TOPICS[case.topic].records


def _probed(folder):
    for file in folder.iterdir():
        topic, _, stream = file.read_bytes().partition(b"\n")
        batch = pa.ipc.open_stream(stream).read_next_batch()
        parts = [part for part in ("key", "value") if part in batch.schema.names]
        for row, offset in enumerate(batch["offset"].to_pylist()):
            yield offset, json.loads(topic), {part: batch[part][row] for part in parts}


def _filed(folder):
    for file in folder.glob("*/*.parquet"):
        for row in pq.ParquetFile(file).read().to_struct_array():
            yield row["_offset"].as_py(), file.parent.name, {"value": row}
