#!/usr/bin/env python3
"""A Frazil transform that decodes each batch and encodes it again. Put your work in `transform`."""

import json
import struct
import sys

import pyarrow as pa

DESCRIPTION = {"protocol": 1, "kind": "transform", "name": "pass-through", "version": "1.0"}


def transform(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.select(["row", "value"])


def encode(batch: pa.RecordBatch, stream: object) -> None:
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write_batch(batch)


def reply(header: object, batch: pa.RecordBatch | None = None) -> None:
    text = json.dumps(header).encode()
    # A dry run gives the body's length, so that the columns go to the pipe without a copy.
    body = pa.MockOutputStream()
    if batch is not None:
        encode(batch, body)
    sys.stdout.buffer.write(struct.pack("<II", len(text), body.size()) + text)
    if batch is not None:
        encode(batch, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def main() -> None:
    requests = sys.stdin.buffer
    while lengths := requests.read(8):
        header_length, body_length = struct.unpack("<II", lengths)
        request, body = json.loads(requests.read(header_length)), requests.read(body_length)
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
