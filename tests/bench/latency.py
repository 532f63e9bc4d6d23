"""A proxy that makes the catalog seem far away, and notes who asked it what."""

import json
import time
from dataclasses import dataclass
from enum import Enum, auto

from stack.loopback import Request, Response
from stack.proxy import Proxy, header, matching

# In this header each worker gives its number.
WORKER_HEADER = "X-Bench-Worker"

_LOAD = matching("GET", r"/tables/[^/]+$")
_UPDATE = matching("POST", r"/tables/[^/]+$")


class Kind(Enum):
    LOAD = auto()
    # An attempt to commit a round.
    COMMIT = auto()
    # Any other change of the table.
    UPKEEP = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Call:
    """A request as its worker saw it, by the monotonic clock."""

    worker: int
    kind: Kind
    status: int
    asked: float
    answered: float
    # What the catalog itself took, on top of the added latency.
    catalog_seconds: float


class SlowCatalog(Proxy):
    """Each connection has a thread. Answers hold all of a table's metadata, so it neither parses
    nor keeps them."""

    def __init__(self, upstream_url: str) -> None:
        self.latency_seconds = 0.0
        self.calls: list[Call] = []
        super().__init__(upstream_url)

    def respond(self, request: Request) -> Response:
        asked, one_way = time.monotonic(), self.latency_seconds / 2
        time.sleep(one_way)
        forwarded = time.monotonic()
        response = self._forward(request)
        catalog_seconds = time.monotonic() - forwarded
        time.sleep(one_way)
        worker, kind = int(header(request, WORKER_HEADER)), _kind(request)
        self.calls.append(
            Call(worker, kind, response.status, asked, time.monotonic(), catalog_seconds)
        )
        return response


def _kind(request: Request) -> Kind:
    if _LOAD(request):
        return Kind.LOAD
    if not _UPDATE(request):
        return Kind.OTHER
    operations = {
        update["snapshot"]["summary"]["operation"]
        for update in json.loads(request.body)["updates"]
        if update["action"] == "add-snapshot"
    }
    return Kind.COMMIT if operations - {"replace"} else Kind.UPKEEP
