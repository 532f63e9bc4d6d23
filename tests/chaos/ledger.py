"""The producers' own account of what they sent to one topic, as lines of JSON."""

import json
import threading
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.json

from chaos.pipelines import Record


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)

    def enter(self, records: Iterable[Record], *, is_committed: bool) -> None:
        lines = [json.dumps({**vars(r), "is_committed": is_committed}) + "\n" for r in records]
        with self._lock, self._path.open("a") as file:
            file.writelines(lines)

    def read(self) -> pa.Table:
        """The fields of each record, and `is_committed`."""
        return pyarrow.json.read_json(self._path)
