#!/usr/bin/env python3
"""A Frazil transform that decodes each batch and encodes it again. Put your work in `transform`."""

import json
import os
import struct
import sys
from io import BufferedReader
from typing import cast

import pyarrow as pa

DESCRIPTION = {"protocol": 1, "kind": "transform", "name": "pass-through", "version": "1.0"}


def transform(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.select(["row", "value"])


class Parts:
    """Gathers what Arrow writes, so that it can be sent in one call and without a copy."""

    closed = False

    def __init__(self) -> None:
        self.all: list[pa.Buffer | bytes] = []

    def write(self, part: pa.Buffer | bytes) -> None:
        self.all.append(part)


def reply(header: object, batch: pa.RecordBatch | None = None) -> None:
    text, body = json.dumps(header).encode(), Parts()
    if batch is not None:
        with pa.ipc.new_stream(body, batch.schema) as writer:
            writer.write_batch(batch)
    head = struct.pack("<II", len(text), sum(map(len, body.all))) + text
    parts = [head, *body.all]
    while parts:
        sent = os.writev(sys.stdout.fileno(), parts[:1024])
        while parts and sent >= len(parts[0]):
            sent -= len(parts.pop(0))
        if sent:
            parts[0] = parts[0][sent:]


def main() -> None:
    requests, room = sys.stdin.buffer, memoryview(bytearray())
    while lengths := requests.read(8):
        header_length, body_length = struct.unpack("<II", lengths)
        request = json.loads(requests.read(header_length))
        # Fresh memory for each batch would cost more than reading it.
        if body_length > len(room):
            room = memoryview(bytearray(2 * body_length))
        body = room[:body_length]
        cast(BufferedReader, requests).readinto(body)
        match request["op"]:
            case "describe":
                reply(DESCRIPTION)
            case "open":
                reply({})
            case "transform":
                reply({}, transform(pa.ipc.open_stream(body).read_next_batch()))
            case other:
                reply({"error": f"unknown request {other}"})


if __name__ == "__main__":
    main()
