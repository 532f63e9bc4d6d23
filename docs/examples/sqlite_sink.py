#!/usr/bin/env python3
"""A Frazil sink that writes each record to SQLite exactly once, in a table named for its topic."""

import base64
import json
import math
import sqlite3
import struct
import sys
from collections.abc import Callable
from typing import Any

import pyarrow as pa

Header = dict[str, Any]

DESCRIPTION = {
    "protocol": 1,
    "kind": "sink",
    "name": "sqlite",
    "version": "1.0",
    "settings": [
        {"name": "sqlite.path", "type": "string", "doc": "The database file.", "required": True}
    ],
}


def serve(answer: Callable[[Header, bytes], Header]) -> None:
    """Answers one request after another, until the host closes the pipe."""
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    while lengths := requests.read(8):
        header_length, body_length = struct.unpack("<II", lengths)
        request = json.loads(requests.read(header_length))
        reply = json.dumps(answer(request, requests.read(body_length))).encode()
        replies.write(struct.pack("<II", len(reply), 0) + reply)
        replies.flush()


class SqliteSink:
    def answer(self, request: Header, body: bytes) -> Header:
        try:
            match request["op"]:
                case "describe":
                    return DESCRIPTION
                case "open":
                    return self.open(request["connector"], request["config"]["sqlite.path"])
                case "load":
                    return {"checkpoint": self.load()}
                case "write":
                    return self.write(request["topic"], pa.ipc.open_stream(body).read_next_batch())
                case "commit":
                    return {"committed": self.commit(request["expected"], request["checkpoint"])}
                case other:
                    return {"error": f"unknown request {other}"}
        except sqlite3.Error as error:
            is_locked = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            return {"error": f"SQLite: {error}", "retry": is_locked}

    def open(self, connector: str, path: str) -> Header:
        self.connector = connector
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.execute(
            "CREATE TABLE IF NOT EXISTS _checkpoints (connector TEXT PRIMARY KEY, checkpoint TEXT)"
        )
        return {}

    def load(self) -> str | None:
        query = "SELECT checkpoint FROM _checkpoints WHERE connector = ?"
        found = self.db.execute(query, [self.connector]).fetchall()
        return found[0][0] if found else None

    def write(self, topic: str, batch: pa.RecordBatch) -> Header:
        values = batch["value"].cast(with_text(batch["value"].type))
        names = [field.name for field in values.type]
        if reason := fault_in_names(topic, names):
            return {"rejected": [{"row": row, "reason": reason} for row in range(len(batch))]}
        rows = ([cell(value) for value in row.values()] for row in values.to_pylist())
        columns, marks = ", ".join(map(quoted, names)), ", ".join("?" * len(names))
        with self.db:
            self.db.execute("BEGIN")
            self.add_columns("temp", topic, names)
            insert = f"INSERT INTO temp.{quoted(topic)} ({columns}) VALUES ({marks})"
            self.db.executemany(insert, rows)
        return {}

    def commit(self, expected: str | None, checkpoint: str) -> bool:
        with self.db:
            self.db.execute("BEGIN IMMEDIATE")
            if self.load() != expected:
                return False
            for (topic,) in self.db.execute("SELECT name FROM sqlite_temp_master").fetchall():
                names = self.columns("temp", topic)
                self.add_columns("main", topic, names)
                table, columns = quoted(topic), ", ".join(map(quoted, names))
                self.db.execute(f"INSERT INTO main.{table} ({columns}) SELECT * FROM temp.{table}")
                self.db.execute(f"DROP TABLE temp.{table}")
            self.db.execute("REPLACE INTO _checkpoints VALUES (?, ?)", [self.connector, checkpoint])
        return True

    def columns(self, database: str, topic: str) -> list[str]:
        return [row[1] for row in self.db.execute(f"PRAGMA {database}.table_info({quoted(topic)})")]

    def add_columns(self, database: str, topic: str, names: list[str]) -> None:
        table = f"{database}.{quoted(topic)}"
        self.db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(map(quoted, names))})")
        present = set(map(folded, self.columns(database, topic)))
        for name in names:
            if folded(name) not in present:
                self.db.execute(f"ALTER TABLE {table} ADD COLUMN {quoted(name)}")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def folded(name: str) -> bytes:
    """SQLite ignores the case of ASCII letters in a name, and of no others."""
    return name.encode().lower()


def fault_in_names(topic: str, names: list[str]) -> str | None:
    if folded(topic) == b"_checkpoints" or folded(topic).startswith(b"sqlite_"):
        return f"the table name {topic} is reserved"
    if not names:
        return "the record has no fields"
    if len(set(map(folded, names))) < len(names):
        return "two fields have names that differ only in case"
    return None


def with_text(kind: pa.DataType) -> pa.DataType:
    """The type with text for every time and decimal in it. Python's own would lose nanoseconds."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(with_text(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(with_text(kind.key_type), with_text(kind.item_type))
    if pa.types.is_list(kind):
        return pa.list_(with_text(kind.value_type))
    return pa.string() if pa.types.is_temporal(kind) or pa.types.is_decimal(kind) else kind


def cell(value: object) -> object:
    """A value as SQLite can hold it. A NaN would become NULL."""
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=text)
    if isinstance(value, float) and math.isnan(value):
        return "NaN"
    return value if value is None or isinstance(value, int | float | str | bytes) else text(value)


def text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


if __name__ == "__main__":
    serve(SqliteSink().answer)
