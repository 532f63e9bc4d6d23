"""A Kafka broker that can be restarted, with a link for each worker."""

import threading
from contextlib import ExitStack
from pathlib import Path

from chaos.link import Link
from stack.kafka import Broker
from stack.process import Process, free_ports, java


class LinkedBroker:
    """Each link leads to a listener that advertises it, so no client finds a way around its own."""

    def __init__(self, folder: Path, links: int, resources: ExitStack) -> None:
        # Held by the fault that acts on the process.
        self.turn = threading.Lock()
        self._folder = folder
        self._resources = resources
        self._lives = 1
        ports = dict(zip((f"LINK{n}" for n in range(links)), free_ports(links), strict=True))
        self.links = [resources.enter_context(Link(port)) for port in ports.values()]
        advertised = [
            f"{name}://{link.address}" for name, link in zip(ports, self.links, strict=True)
        ]
        (direct_port,) = free_ports(1)
        self.direct_address = f"127.0.0.1:{direct_port}"
        direct = f"DIRECT://{self.direct_address}"
        names = ["PLAINTEXT", "CONTROLLER", "DIRECT", *ports]
        self.process: Process = resources.enter_context(
            Broker(
                folder,
                listeners=[direct, *(f"{name}://127.0.0.1:{port}" for name, port in ports.items())],
                settings={
                    "advertised.listeners": ",".join([direct, *advertised]),
                    "inter.broker.listener.name": "DIRECT",
                    "listener.security.protocol.map": ",".join(f"{n}:PLAINTEXT" for n in names),
                    # A killed broker cannot register again until its session has ended.
                    "broker.session.timeout.ms": "3000",
                    "broker.heartbeat.interval.ms": "500",
                },
            )
        )

    def await_started(self) -> None:
        self.process.await_log("Kafka Server started")

    def start_again(self) -> None:
        """On the same data and ports. Returns once it serves."""
        self._lives += 1
        command = [*java("kafka", "kafka.Kafka"), str(self._folder / "server.properties")]
        log = self._folder / f"kafka-{self._lives}.log"
        self.process = self._resources.enter_context(Process(command, log))
        self.await_started()
