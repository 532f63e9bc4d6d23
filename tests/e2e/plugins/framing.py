"""The messages of the plugin protocol, for the plugins beside this file."""

import json
import struct
import sys
from collections.abc import Iterator


def requests() -> Iterator[tuple[dict, bytes]]:
    while lengths := sys.stdin.buffer.read(8):
        header, body = map(sys.stdin.buffer.read, struct.unpack("<II", lengths))
        yield json.loads(header), body


def message(header: object, body: bytes = b"") -> bytes:
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<II", len(text), len(body)) + text + body


def send(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def decode(body: bytes):
    # Importing it takes longer than all else that a plugin does in a test.
    import pyarrow as pa

    return pa.ipc.open_stream(body).read_next_batch()


def encode(rows: list | None, values: list | None) -> bytes:
    """A body with the columns `row` and `value`, less any that is None."""
    import pyarrow as pa

    columns = {"row": rows and pa.array(rows, pa.uint32()), "value": values and pa.array(values)}
    batch = pa.record_batch({name: c for name, c in columns.items() if c is not None})
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write_batch(batch)
    return stream.getvalue().to_pybytes()
