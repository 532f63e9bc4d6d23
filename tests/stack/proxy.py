"""An HTTP proxy that injects faults between a worker and its catalog, registry or store.

outage = proxy.refuse(matching("POST", "/tables/"), 503)
outage.await_hits(3)
outage.lift()
"""

import re
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from typing import Any, ClassVar
from urllib.parse import urlsplit

from stack.loopback import LoopbackServer, Request, Response
from stack.waiting import PATIENCE_SECONDS, wait_for

Matcher = Callable[[Request], bool]
_Action = Callable[["Fault", Request], Response | None]

_HOP_HEADERS = {"connection", "content-type", "date", "server", "transfer-encoding"}
_ICEBERG_ERRORS = {
    401: "NotAuthorizedException",
    403: "ForbiddenException",
    409: "CommitFailedException",
    419: "AuthenticationTimeoutException",
    503: "ServiceUnavailableException",
}


def matching(method: str | None = None, path: str = "", body: str = "") -> Matcher:
    """Matches by method, by a pattern found in the path, and by text found in the body."""
    return lambda request: (
        method in (None, request.method)
        and re.search(path, request.path) is not None
        and body.encode() in request.body
    )


ANY_REQUEST = matching()


def header(request: Request, name: str) -> str:
    """The value of a header, in whatever case it was sent, or an empty string."""
    return next((v for k, v in request.headers.items() if k.lower() == name.lower()), "")


@dataclass(frozen=True)
class FullResponse(Response):
    headers: dict[str, str] = field(default_factory=dict)


class Fault:
    """A rule of the proxy. It applies to `times` requests, or with None until it is lifted."""

    def __init__(self, matcher: Matcher, times: int | None, action: _Action) -> None:
        self.hits = 0
        # What the real service answered to the requests that this fault let through.
        self.upstream_statuses: list[int] = []
        self.action = action
        self.lifted = threading.Event()
        self._matcher = matcher
        self._times = times

    def claim(self, request: Request) -> bool:
        applies = not self.lifted.is_set() and self.hits != self._times and self._matcher(request)
        self.hits += applies
        return applies

    def lift(self) -> None:
        """Ends the fault, and sends on whatever it holds."""
        self.lifted.set()

    def await_hits(self, count: int = 1) -> None:
        wait_for(lambda: f"{count} faulted requests, saw {self.hits}", lambda: self.hits >= count)

    def await_upstream_status(self) -> int:
        return wait_for("the service to answer", lambda: self.upstream_statuses)[0]


class Proxy(LoopbackServer):
    """Forwards each request unless a fault claims it. The oldest fault has the first claim."""

    _UNSENT_HEADERS: ClassVar[set[str]] = {
        "accept-encoding",
        "connection",
        "content-length",
        "host",
    }

    def __init__(self, upstream_url: str) -> None:
        self._upstream = urlsplit(upstream_url)
        self._lock = threading.Lock()
        self._faults: list[Fault] = []
        self._answered: list[Request] = []
        super().__init__()
        self._server.RequestHandlerClass = _FullHandler

    def __exit__(self, *error: object) -> None:
        for fault in self._faults:
            fault.lift()
        super().__exit__(*error)

    def refuse(self, matcher: Matcher, status: int, times: int | None = None) -> Fault:
        """Answers with an error. The service never sees the request."""
        return self.answer(matcher, self._error(status), times)

    def answer(self, matcher: Matcher, response: Response, times: int | None = None) -> Fault:
        """Answers in place of the service."""
        return self._add(matcher, times, lambda _fault, _request: response)

    def drop(self, matcher: Matcher, times: int | None = None) -> Fault:
        """Closes the connection. The service never sees the request."""
        return self._add(matcher, times, lambda _fault, _request: None)

    def apply_then_fail(self, matcher: Matcher, status: int | None, times: int = 1) -> Fault:
        """Lets the service act, then answers with an error, or with None closes the connection."""

        def lose_the_answer(fault: Fault, request: Request) -> Response | None:
            fault.upstream_statuses.append(self._forward(request).status)
            return None if status is None else self._error(status)

        return self._add(matcher, times, lose_the_answer)

    def hold(self, matcher: Matcher, times: int | None = 1) -> Fault:
        """Keeps a request until the fault is lifted, then delivers it even if its sender died."""

        def deliver_late(fault: Fault, request: Request) -> Response:
            fault.lifted.wait()
            response = self._forward(request)
            fault.upstream_statuses.append(response.status)
            return response

        return self._add(matcher, times, deliver_late)

    def hold_success(self, matcher: Matcher) -> Fault:
        """Lets the service act, and keeps back each answer of success until the fault is lifted."""

        def answer_late(fault: Fault, request: Request) -> Response:
            response = self._forward(request)
            fault.upstream_statuses.append(response.status)
            if response.status < 300:
                fault.lifted.wait()
            return response

        return self._add(matcher, None, answer_late)

    def count(self, matcher: Matcher = ANY_REQUEST) -> int:
        """How many such requests have been dealt with, faulted or not."""
        return len(self.seen(matcher))

    def seen(self, matcher: Matcher = ANY_REQUEST) -> list[Request]:
        with self._lock:
            return list(filter(matcher, self._answered))

    def forget(self) -> None:
        """Drops the requests seen and the faults lifted, which a long run would pile up."""
        with self._lock:
            self._answered.clear()
            self._faults = [fault for fault in self._faults if not fault.lifted.is_set()]

    def respond(self, request: Request) -> Response | None:
        with self._lock:
            fault = next((fault for fault in self._faults if fault.claim(request)), None)
        response = fault.action(fault, request) if fault else self._forward(request)
        with self._lock:
            self._answered.append(request)
        return response

    def _add(self, matcher: Matcher, times: int | None, action: _Action) -> Fault:
        fault = Fault(matcher, times, action)
        with self._lock:
            self._faults.append(fault)
        return fault

    def _forward(self, request: Request) -> Response:
        sent = {k: v for k, v in request.headers.items() if k.lower() not in self._UNSENT_HEADERS}
        target = self._upstream.path + request.target
        with closing(HTTPConnection(self._upstream.netloc, timeout=PATIENCE_SECONDS)) as connection:
            connection.request(request.method, target, request.body or None, sent)
            answer = connection.getresponse()
            content_type = answer.getheader("Content-Type", "application/json")
            headers = {
                k.title(): v for k, v in answer.getheaders() if k.lower() not in _HOP_HEADERS
            }
            return FullResponse(answer.status, answer.read(), content_type, headers)

    def _error(self, status: int) -> Response:
        """An error that both a registry client and a catalog client can parse."""
        message = "injected fault"
        kind = _ICEBERG_ERRORS.get(status, "ServiceFailureException")
        for_registry = {"error_code": status * 100 + 1, "message": message}
        for_catalog = {"error": {"code": status, "type": kind, "message": message}}
        return Response.json({**for_registry, **for_catalog}, status)


class _FullHandler(BaseHTTPRequestHandler):
    """Sends the headers of a `FullResponse`, among them the length that a HEAD asks for."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Any

    def _serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers), body)
        response = self.server.owner.respond(request)
        if response is None:
            self.close_connection = True
            return
        self.send_response(response.status)
        headers = {"Content-Type": response.content_type, "Content-Length": str(len(response.body))}
        for name, value in (headers | getattr(response, "headers", {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _serve

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests out of the test output."""
