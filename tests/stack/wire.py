"""The few requests to a lone Kafka broker that the Python client cannot make."""

import socket
import struct

from stack.waiting import PATIENCE_SECONDS

# Each request's key and version.
_PRODUCE = (0, 3)
_OFFSET_COMMIT = (8, 2)


class Wire:
    def __init__(self, bootstrap_servers: str) -> None:
        host, port = bootstrap_servers.rsplit(":", 1)
        self._socket = socket.create_connection((host, int(port)), PATIENCE_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def commit(self, group: str, topic: str, partition: int, offset: int, metadata: str) -> None:
        """From no member of the group. The Python client would add a NUL to the metadata."""
        head = _text(group) + struct.pack(">i", -1) + _text("") + struct.pack(">q", -1)
        entry = struct.pack(">q", offset) + _text(metadata)
        self._ask(_OFFSET_COMMIT, head, topic, partition, entry)

    def produce(self, topic: str, partition: int, batch: bytes) -> None:
        """Sends a record batch as a log holds it, outside any transaction."""
        head = struct.pack(">hhi", -1, -1, int(PATIENCE_SECONDS * 1000))
        # The broker wants its first offset to be zero.
        entry = struct.pack(">iq", len(batch), 0) + batch[8:]
        self._ask(_PRODUCE, head, topic, partition, entry)

    def _ask(
        self, kind: tuple[int, int], head: bytes, topic: str, partition: int, entry: bytes
    ) -> None:
        """Both requests, and their replies, have a list of topics with a list of partitions."""
        place = struct.pack(">i", 1) + _text(topic) + struct.pack(">ii", 1, partition)
        request = struct.pack(">hhi", *kind, 0) + _text("tests") + head + place + entry
        self._socket.sendall(struct.pack(">i", len(request)) + request)
        reply = self._replies.read(int.from_bytes(self._replies.read(4)))
        (error,) = struct.unpack_from(">h", reply, 4 + len(place))
        if error != 0:
            raise AssertionError(f"the broker has answered with error code {error}")


def _text(value: str) -> bytes:
    return struct.pack(">h", len(value.encode())) + value.encode()
