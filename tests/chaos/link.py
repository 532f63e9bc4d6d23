"""A TCP link that can be cut or stalled."""

import select
import socket
import threading
import time
from contextlib import suppress

from stack.relay import Relay

_CHUNK_BYTES = 64 * 1024


class Link(Relay):
    """Carries bytes to a port on loopback. Faults take turns, and each returns once it is over."""

    def __init__(self, upstream_port: int) -> None:
        self._upstream_port = upstream_port
        self._turn = threading.Lock()
        self._clients: set[socket.socket] = set()
        self._is_cut = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._has_held = False
        super().__init__(f"tcp://127.0.0.1:{upstream_port}")
        self.address = self.url.removeprefix("http://")

    def cut(self, seconds: float) -> bool:
        """Closes every connection, and each new one. Returns whether there were any."""
        with self._turn:
            self._is_cut = True
            clients = self._clients.copy()
            for client in clients:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
            time.sleep(seconds)
            self._is_cut = False
            return bool(clients)

    def stall(self, seconds: float) -> bool:
        """Delivers nothing, and then all of it late. Returns whether there was anything."""
        with self._turn:
            self._has_held = False
            self._flowing.clear()
            time.sleep(seconds)
            self._flowing.set()
            return self._has_held

    def serve(self, client: socket.socket) -> None:
        with socket.create_connection(("127.0.0.1", self._upstream_port)) as service:
            for end in (client, service):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._clients.add(client)
            try:
                self._carry(client, service)
            finally:
                self._clients.remove(client)

    def _carry(self, client: socket.socket, service: socket.socket) -> None:
        ways = {client.fileno(): (client, service), service.fileno(): (service, client)}
        readable = select.poll()
        for descriptor in ways:
            readable.register(descriptor, select.POLLIN)
        while not self._is_cut:
            for descriptor, _ in readable.poll():
                source, target = ways[descriptor]
                if not (chunk := source.recv(_CHUNK_BYTES)):
                    return
                if not self._flowing.is_set():
                    self._has_held = True
                    self._flowing.wait()
                target.sendall(chunk)
