"""The commits that the catalog has accepted, as seen on their way there."""

import json
import time
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from stack.loopback import Request, Response
from stack.proxy import Proxy, matching

_ANY_COMMIT = matching("POST", r"/tables/[^/]+$")
UPKEEP_COMMIT = matching("POST", r"/tables/[^/]+$", "frazil.upkeep")


class Work(StrEnum):
    ROWS = "commits"
    COMPACTION = "compactions"
    MANIFESTS = "manifest merges"
    EXPIRY = "expiries"


@dataclass(frozen=True)
class Commit:
    time: float
    table: str
    work: Work


class CatalogProxy(Proxy):
    """Adds to `commits` whatever lands, also if a fault then keeps the answer from the worker."""

    def __init__(self, upstream_url: str, commits: list[Commit]) -> None:
        self._commits = commits
        super().__init__(upstream_url)

    def _forward(self, request: Request) -> Response:
        response = super()._forward(request)
        if response.status == 200 and _ANY_COMMIT(request):
            table = request.path.rpartition("/")[2]
            for update in json.loads(request.body)["updates"]:
                if work := _work_of(update):
                    self._commits.append(Commit(time.monotonic(), table, work))
        return response


def _work_of(update: dict[str, Any]) -> Work | None:
    if update["action"] == "remove-snapshots":
        return Work.EXPIRY
    summary = update["snapshot"]["summary"] if update["action"] == "add-snapshot" else {}
    if upkeep := summary.get("frazil.upkeep"):
        return Work.COMPACTION if upkeep == "compaction" else Work.MANIFESTS
    return Work.ROWS if int(summary.get("added-records", 0)) else None
