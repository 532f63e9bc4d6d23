"""One worker through all of its lives, with its own proxies."""

import os
import re
import shutil
import signal
import threading
from pathlib import Path

from chaos.commits import CatalogProxy
from chaos.link import Link
from stack.store_proxy import StoreProxy
from stack.worker import Worker

SESSION_SECONDS = 3
# Workers share a connector's config, so each finds its own proxies through these variables.
CATALOG_VARIABLE, STORE_VARIABLE = "CHAOS_CATALOG", "CHAOS_STORE"

# A connector logs an error when it becomes FAILED. Unlike its status, that outlasts the next kill.
_ALARM = re.compile(r"^.*(?:ERROR .*stopped: |panicked at).*$", re.MULTILINE)


def use_binary(binary: Path) -> None:
    """Has every worker start through `launch`."""
    os.environ["CHAOS_BINARY"] = str(binary)
    os.environ["FRAZIL_BIN"] = str(Path(__file__).with_name("launch"))


class Seat:
    def __init__(self, folder: Path, link: Link, catalog: CatalogProxy, store: StoreProxy) -> None:
        self.name = folder.name
        self.link = link
        self.catalog = catalog
        self.store = store
        self._folder = folder
        self._lock = threading.Lock()
        self._lives = 0
        self._is_meant_to_run = False
        self._read_bytes = 0
        self._alarms: list[str] = []
        self.start()

    def start(self, *, on_empty_disk: bool = False) -> None:
        data = self._folder / "data"
        if on_empty_disk:
            shutil.rmtree(data, ignore_errors=True)
        arguments = ["--group-id=chaos", "--memory=256MiB", "--secret-env=CHAOS_(CATALOG|STORE)"]
        variables = {
            CATALOG_VARIABLE: self.catalog.url,
            STORE_VARIABLE: self.store.url,
            "CONNECT_SESSION_TIMEOUT_MS": str(SESSION_SECONDS * 1000),
        }
        with self._lock:
            if self._lives:
                self._scan_log()
            self._lives += 1
            log = self._folder / f"life-{self._lives}.log"
            self.worker = Worker.run(self.link.address, data, log, arguments, variables)
            self._read_bytes = 0
            self._is_meant_to_run = True

    def end(self, how: signal.Signals = signal.SIGKILL) -> int:
        """Returns the exit code."""
        with self._lock:
            self._check_alive()
            self._is_meant_to_run = False
        self.send(how)
        return self.worker.await_exit()

    def send(self, how: signal.Signals) -> None:
        if self.worker.exit_code is None:
            os.kill(self.worker.pid, how)

    def has_read(self) -> bool:
        """Whether it has been given partitions in this life."""
        return "reading partitions=" in self.worker.log()

    def alarm(self, what: str) -> None:
        self._alarms.append(f"{self.worker.log_path}: {what}")

    def alarms(self) -> list[str]:
        """Each failed connector, panic and exit of its own accord, in all lives so far."""
        with self._lock:
            self._check_alive()
            self._scan_log()
            return list(self._alarms)

    def _check_alive(self) -> None:
        if self._is_meant_to_run and self.worker.exit_code is not None:
            self._is_meant_to_run = False
            self.alarm(f"exited with {self.worker.exit_code}: {self.worker.log_tail(1)}")

    def _scan_log(self) -> None:
        with self.worker.log_path.open("rb") as log:
            log.seek(self._read_bytes)
            lines, newline, _ = log.read().rpartition(b"\n")
        self._read_bytes += len(lines) + len(newline)
        for line in _ALARM.findall(lines.decode(errors="replace")):
            self.alarm(line)
