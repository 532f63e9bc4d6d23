#!/usr/bin/env python3
"""A sink that needs keys, and only writes down each request as a line of JSON."""

import json
from pathlib import Path

from framing import decode, message, requests, send

DESCRIPTION = {
    "protocol": 1,
    "kind": "sink",
    "name": "recorder",
    "version": "2.5",
    "needs_keys": True,
    "settings": [
        {"name": "tape", "type": "string", "doc": "The file to write.", "required": True},
        {"name": "speed", "type": "number", "doc": "Unused.", "default": "19"},
        {"name": "stereo", "type": "boolean", "doc": "Unused."},
        {"name": "tracks", "type": "list", "doc": "Unused."},
        {"name": "side", "type": "string", "doc": "Unused.", "choices": ["a", "b"]},
        {"name": "pin", "type": "password", "doc": "Unused."},
    ],
}

checkpoint = None
for request, body in requests():
    reply = {}
    match request["op"]:
        case "describe":
            send(message(DESCRIPTION))
            continue
        case "open":
            tape = Path(request["config"]["tape"])
        case "load":
            reply = {"checkpoint": checkpoint}
        case "write":
            batch = decode(body)
            request["types"] = {field.name: str(field.type) for field in batch.schema}
            request["records"] = batch.to_pylist()
        case "commit":
            reply = {"committed": request["expected"] == checkpoint}
            checkpoint = request["checkpoint"]
    with tape.open("a") as file:
        print(json.dumps(request), file=file)
    send(message(reply))
