#!/usr/bin/env python3
"""The SQLite sink, or a transform that changes nothing, with the fault that a test has ordered.

Its file name is its name, and ends with its kind. The order is the file `fault` beside its folder,
which holds a step and a fault. Each process adds its id to `pids`, and a fault makes `struck`.
"""

import os
import struct
import sys
import time
from functools import cache
from pathlib import Path

from framing import decode, encode, message, requests, send

NAME = Path(__file__).name
KIND = NAME.rpartition("-")[2]
OUTSIDE = Path(__file__).parents[1]
SETTINGS = [
    {"name": "sqlite.path", "type": "string", "doc": "The database file."},
    {"name": "pin", "type": "password", "doc": "Is among its last words."},
]

# What is written in place of a reply.
REPLIES = {
    "error": message({"error": "out of luck"}),
    "retry": message({"error": "out of luck", "retry": True}),
    "print": b"Hello, world! This was meant for stderr.\n",
    "huge-header": struct.pack("<II", 2**32 - 1, 0),
    "huge-body": struct.pack("<II", 2, 2**32 - 1) + b"{}",
    "bad-json": message(b"{not json"),
    "not-an-object": message([1, 2]),
    "empty-reply": message({}),
    "wrong-types": message({"checkpoint": 7, "committed": "yes", "rejected": 1, "topic": 2}),
    "foreign-checkpoint": message({"checkpoint": "not what the host gave"}),
    "rejects-unknown-row": message({"rejected": [{"row": 1_000_000, "reason": "imagined"}]}),
    "bad-arrow": message({}, b"\xff\xff\xff\xff\x10\x00\x00\x00" + b"not a flatbuffer"),
}


@cache
def sqlite():
    from sqlite_sink import SqliteSink

    return SqliteSink()


def honest_reply(request, body):
    if request["op"] == "describe":
        return message({"protocol": 1, "kind": KIND, "name": NAME, "settings": SETTINGS})
    return message(sqlite().answer(request, body)) if KIND == "sink" else message({}, body)


def faulty_reply(fault, request, body):
    match fault:
        case "crash":
            sys.exit(f"last words {config.get('pin', '')}")
        case "crash-when-done":
            honest_reply(request, body)
            sys.exit("last words")
        case "half-a-reply":
            send(honest_reply(request, body)[:9])
            sys.exit("last words")
        case "hang":
            time.sleep(120)
            sys.exit()
        case "cut-arrow":
            return message({}, body[:-40])
        case "unknown-row":
            return message({}, encode([len(decode(body))], [{"id": -1}]))
        case "no-row-column":
            return message({}, encode(None, [{"id": -1}]))
        case "no-value-column":
            return message({}, encode([0], None))
        case "value-is-no-struct":
            return message({}, encode([0], [-1]))
    return REPLIES[fault]


with (OUTSIDE / "pids").open("a") as pids:
    print(os.getpid(), file=pids)
config = {}
for request, body in requests():
    config = request.get("config", config)
    step, _, fault = (OUTSIDE / "fault").read_text().partition(" ")
    if step == request["op"]:
        (OUTSIDE / "struck").touch()
        send(faulty_reply(fault, request, body))
    else:
        send(honest_reply(request, body))
