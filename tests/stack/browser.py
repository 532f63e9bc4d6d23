"""Headless Chromium, driven through its DevTools pipe."""

import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any, Self

from stack.waiting import PATIENCE_SECONDS, wait_for

_FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--window-size=1280,900",
    "--no-first-run",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    # The browser reaches nothing but loopback.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
# Chromium reads commands from descriptor 3 and answers on 4.
_WITH_PIPES = ("sh", "-c", 'exec "$0" "$@" 3<&0 4>&1 </dev/null >&2')


class Browser:
    """One tab. `complaints` gathers uncaught exceptions and what the security policy blocked."""

    def __init__(self, folder: Path) -> None:
        program = shutil.which("chromium")
        if program is None:
            raise FileNotFoundError("chromium is not on PATH")
        # Chromium refuses to start its sandbox as root.
        flags = [*_FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        with (folder / "chromium.log").open("wb") as log:
            self._child = subprocess.Popen(
                [*_WITH_PIPES, program, *flags, f"--user-data-dir={folder / 'chromium'}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )
        self.complaints: list[str] = []
        self._unread = b""
        self._ids = itertools.count(1)
        self._session: dict[str, str] = {}
        tab = self.command("Target.createTarget", url="about:blank")
        self._session = self.command("Target.attachToTarget", **tab, flatten=True)
        self.command("Runtime.enable")
        self.command("Log.enable")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # It exits, with its own children, when its pipe closes.
        try:
            self._child.communicate(timeout=PATIENCE_SECONDS)
        finally:
            self._child.kill()

    def command(self, method: str, **parameters: object) -> Any:
        assert self._child.stdin
        number = next(self._ids)
        request = {"id": number, "method": method, "params": parameters, **self._session}
        self._child.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != number:
            event = message.get("params", {})
            if "exceptionDetails" in event or event.get("entry", {}).get("source") == "security":
                self.complaints.append(json.dumps(event))
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def _receive(self) -> Any:
        assert self._child.stdout
        while b"\0" not in self._unread:
            if not (more := self._child.stdout.read(1 << 16)):
                raise ChildProcessError("chromium has exited")
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def open(self, url: str) -> None:
        self.command("Page.navigate", url=url)

    def evaluate(self, script: str) -> Any:
        reply = self.command("Runtime.evaluate", expression=script, returnByValue=True)
        if "exceptionDetails" in reply:
            raise RuntimeError(f"{script}: {reply['exceptionDetails']}")
        return reply["result"].get("value")

    def texts(self, selector: str) -> list[str]:
        """The text of each visible element that matches, with its white space collapsed."""
        texts = self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})]"
            ".filter(e => e.checkVisibility()).map(e => e.innerText ?? e.textContent)"
        )
        return [" ".join(text.split()) for text in texts]

    def await_text(self, selector: str, part: str) -> str:
        """Waits for a visible element whose text contains `part`, and returns all of that text."""
        return wait_for(
            lambda: f"{part!r} in {selector}; saw {self.texts('body')} and {self.complaints}",
            lambda: next((text for text in self.texts(selector) if part in text), None),
        )

    def click(self, selector: str) -> None:
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def type(self, selector: str, text: str) -> None:
        self.evaluate(f"document.querySelector({json.dumps(selector)}).focus()")
        self.command("Input.insertText", text=text)
