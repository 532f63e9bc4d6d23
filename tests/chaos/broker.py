"""A Kafka broker that can be restarted, with a link for each worker."""

import threading
from contextlib import ExitStack
from pathlib import Path

from chaos.link import Link
from stack.kafka import RestartableBroker
from stack.process import Process, free_ports


class LinkedBroker:
    """Each link leads to a listener that advertises it, so no client finds a way around its own."""

    def __init__(self, folder: Path, links: int, resources: ExitStack) -> None:
        # Held by the fault that acts on the process.
        self.turn = threading.Lock()
        self._resources = resources
        ports = dict(zip((f"LINK{n}" for n in range(links)), free_ports(links), strict=True))
        self.links = [resources.enter_context(Link(port)) for port in ports.values()]
        advertised = [
            f"{name}://{link.address}" for name, link in zip(ports, self.links, strict=True)
        ]
        (direct_port,) = free_ports(1)
        self.direct_address = f"127.0.0.1:{direct_port}"
        direct = f"DIRECT://{self.direct_address}"
        names = ["PLAINTEXT", "CONTROLLER", "DIRECT", *ports]
        self._broker = resources.enter_context(
            RestartableBroker(
                folder,
                listeners=[direct, *(f"{name}://127.0.0.1:{port}" for name, port in ports.items())],
                settings={
                    "advertised.listeners": ",".join([direct, *advertised]),
                    "inter.broker.listener.name": "DIRECT",
                    "listener.security.protocol.map": ",".join(f"{n}:PLAINTEXT" for n in names),
                },
            )
        )
        self.process: Process = self._broker

    def await_started(self) -> None:
        self._broker.await_started()

    def start_again(self) -> None:
        self.process = self._broker.start_again(self._resources)
