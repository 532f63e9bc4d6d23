"""What Kafka Connect's own converters and transforms make of records."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stack.process import QUICK_JVM, java
from stack.waiting import PATIENCE_SECONDS

# Names of months and rules of weeks follow the JVM's locale.
_JVM = (*QUICK_JVM, "-Duser.language=en", "-Duser.country=US", "-Duser.timezone=UTC")


@dataclass(frozen=True)
class Record:
    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    timestamp: int = 1767323045678


@dataclass(frozen=True)
class Question:
    """A connector's converters and transforms, and the records of one partition from offset 0."""

    config: Mapping[str, str]
    topic: str = ""
    partition: int = 0
    records: Sequence[Record] = ()


@dataclass(frozen=True)
class Answer:
    """Why the config was refused, or else the outcome of each record.

    An outcome's `fate` is "kept", "dropped", or the stage that failed for a `reason`. A kept record
    has a `topic` and `headers`, and a `key` and a `value` that are each a schema and a datum.
    """

    refused: str | None = None
    outcomes: Sequence[dict[str, Any]] = ()


def ask(questions: Sequence[Question], folder: Path) -> list[Answer]:
    """Answers all questions in one run of `TransformOracle.java`."""
    asked, answered = folder / "questions.json", folder / "answers.json"
    asked.write_text(json.dumps([_as_json(question) for question in questions], default=bytes.hex))
    command = [*java("connect", "TransformOracle", _JVM), str(asked), str(answered)]
    child = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    if child.returncode != 0:
        raise ChildProcessError(f"TransformOracle failed:\n{child.stderr[-4000:]}")
    return [Answer(**answer) for answer in json.loads(answered.read_bytes())]


def _as_json(question: Question) -> dict[str, object]:
    place = {"topic": question.topic, "partition": question.partition}
    records = [
        {**vars(record), **place, "offset": offset}
        for offset, record in enumerate(question.records)
    ]
    return {"config": dict(question.config), "records": records}
