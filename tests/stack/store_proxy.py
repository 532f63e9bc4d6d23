"""A proxy in front of an S3 server, which fails in S3's own words."""

import math
import time
from typing import ClassVar

from stack.loopback import Request, Response
from stack.proxy import Proxy, header, matching

PUT_DATA = matching("PUT", r"\.parquet$")


def is_part(request: Request) -> bool:
    return request.method == "PUT" and "partNumber=" in request.target


def completes_upload(request: Request) -> bool:
    return request.method == "POST" and "uploadId=" in request.target


def creates_object(request: Request) -> bool:
    """Whether it is a whole upload, or the start of one in parts."""
    return request.method in ("PUT", "POST") and not (
        "uploadId=" in request.target or "?delete" in request.target
    )


def s3_error(status: int, code: str = "InternalError") -> Response:
    body = f"<Error><Code>{code}</Code><Message>injected fault</Message></Error>"
    return Response(status, body.encode(), "application/xml")


class StoreProxy(Proxy):
    """It also ends the life of session tokens, for which STS grants no less than 15 minutes."""

    # The signature covers `Host`.
    _UNSENT_HEADERS: ClassVar[set[str]] = {"connection"}

    def __init__(self, upstream_url: str) -> None:
        # The Unix time at which each session token expires.
        self.deadlines: dict[str, float] = {}
        self.expired_requests = 0
        super().__init__(upstream_url)

    def _forward(self, request: Request) -> Response:
        if time.time() > self.deadlines.get(header(request, "X-Amz-Security-Token"), math.inf):
            self.expired_requests += 1
            return s3_error(400, "ExpiredToken")
        return super()._forward(request)

    def _error(self, status: int) -> Response:
        return s3_error(status)
