"""A TCP relay that makes an HTTP service seem far away, or puts TLS in front of it.

It parses nothing, so it takes little CPU from a benchmark.
"""

import select
import socket
import ssl
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread
from typing import Self
from urllib.parse import urlsplit

_CHUNK_BYTES = 256 * 1024


class Relay:
    """Holds back each answer by `delay_seconds`, without limiting how many are under way."""

    def __init__(
        self, upstream_url: str, delay_seconds: float = 0, tls: ssl.SSLContext | None = None
    ) -> None:
        self._upstream = ("127.0.0.1", urlsplit(upstream_url).port or 80)
        self._delay_seconds = delay_seconds
        self._tls = tls
        self._server = _Server(self)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_address[1]}"
        Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def serve(self, client: socket.socket) -> None:
        if self._tls:
            client = self._tls.wrap_socket(client, server_side=True)
        with client, socket.create_connection(self._upstream) as service:
            for end in (client, service):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._carry(client, service)

    def _carry(self, client: socket.socket, service: socket.socket) -> None:
        """Clients do not pipeline, so an answer starts wherever the direction turns."""
        buffer = memoryview(bytearray(_CHUNK_BYTES))
        last = service
        while True:
            source = select.select([client, service], [], [])[0][0]
            if not (count := source.recv_into(buffer)):
                return
            if source is service and last is client:
                time.sleep(self._delay_seconds)
            (service if source is client else client).sendall(buffer[:count])
            last = source


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, relay: Relay) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.relay = relay


class _Handler(BaseRequestHandler):
    server: _Server

    def handle(self) -> None:
        # Clients are killed, and handshakes refused, on purpose.
        with suppress(OSError):
            self.server.relay.serve(self.request)
