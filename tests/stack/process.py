"""Child processes that log to a file and are signalled only by their own id."""

import os
import re
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from stack.waiting import PATIENCE_SECONDS, wait_for

# The services live for minutes and share a few cores, so start-up counts for more than peak speed.
QUICK_JVM = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")


class Process:
    """A running child. Leaving the `with` block kills it."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log_path: Path,
        env: Mapping[str, str] | None = None,
        stdout_path: Path | None = None,
    ) -> None:
        """Starts `command` in the log's folder. Stdout joins the log unless it has a path."""
        self.log_path = log_path
        log_path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as files:
            log = files.enter_context(log_path.open("wb"))
            stdout = files.enter_context(stdout_path.open("wb")) if stdout_path else log
            self._child = subprocess.Popen(
                command,
                cwd=log_path.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=log,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        """None while the process lives; negative if a signal ended it."""
        return self._child.poll()

    @property
    def is_suspended(self) -> bool:
        if self.exit_code is not None:
            return False
        try:
            return os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:
            # It has exited since the line above.
            return False

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def log_tail(self, lines: int = 60) -> str:
        return "\n".join(self.log().splitlines()[-lines:])

    def require_alive(self) -> None:
        if self.exit_code is not None:
            raise ChildProcessError(
                f"exited with {self.exit_code}; {self.log_path} ends:\n{self.log_tail()}"
            )

    def await_log(self, pattern: str) -> re.Match[str]:
        """Waits for a line of the log, and fails at once if the process exits without it."""

        def find() -> re.Match[str] | None:
            found = re.search(pattern, self.log())
            if not found:
                self.require_alive()
            return found

        return wait_for(f"{pattern!r} in {self.log_path}", find)

    def await_url(self) -> str:
        """Waits for the line that gives the address that a server was granted."""
        return self.await_log(r"[Ll]istening on:? (http://127\.0\.0\.1:\d+)\D")[1]

    def await_exit(self, timeout: float = PATIENCE_SECONDS) -> int:
        return self._child.wait(timeout)

    def await_suspended(self) -> None:
        def suspended() -> bool:
            self.require_alive()
            return self.is_suspended

        wait_for(f"process {self.pid} to be suspended", suspended)

    def terminate(self, timeout: float = PATIENCE_SECONDS) -> int:
        """Sends SIGTERM and returns the exit code."""
        self._child.terminate()
        return self.await_exit(timeout)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def suspend(self) -> None:
        """Freezes it between two SQLite transactions, since a frozen lock would stop everybody."""

        def frozen_without_a_lock() -> bool:
            self._child.send_signal(signal.SIGSTOP)
            self.await_suspended()
            # SQLite locks the bytes at 1 GiB.
            locks = Path("/proc/locks").read_text()
            is_locking = re.search(rf" {self.pid} \S+ 10737418\d\d ", locks)
            if is_locking:
                self.wake()
            return not is_locking

        wait_for(f"process {self.pid} to hold no lock", frozen_without_a_lock)

    def wake(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def memory_bytes(self, field: str = "VmRSS") -> int:
        """One figure of Linux's `/proc/PID/status`, such as VmRSS or its peak, VmHWM."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        (kibibytes,) = re.findall(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)
        return int(kibibytes) * 1024

    def peak_bytes(self) -> int:
        """Its peak resident size, with its code counted as no more than an optimised binary's."""
        return self.memory_bytes("VmHWM") - max(self.memory_bytes("RssFile") - (32 << 20), 0)


def installed(part: str) -> Path:
    """The folder in which `setup.sh` put a part."""
    return Path(os.environ["FRAZIL_CACHE"]) / part


def java(jars: str, main_class: str, options: Sequence[str] = QUICK_JVM) -> list[str]:
    """The command that runs a class from one set of installed jars, or from `java/src`."""
    class_path = os.pathsep.join([f"{installed(jars)}/*", str(installed("classes"))])
    return ["java", *options, "--class-path", class_path, main_class]


def free_ports(count: int) -> list[int]:
    """Distinct unused ports, for a service that must be told its address before it starts."""
    with ExitStack() as sockets:
        held = [sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]
