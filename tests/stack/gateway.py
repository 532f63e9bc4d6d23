"""What a hosted catalog adds to the reference one: authentication, a prefix, vended credentials."""

import json
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl

from stack.catalogs import CREATE_TABLE, LOAD_CONFIG, LOAD_TABLE
from stack.loopback import Request, Response
from stack.proxy import ANY_REQUEST, Matcher, Proxy, header, matching

ISSUE_TOKEN = matching("POST", r"/tokens?$")


@dataclass
class OAuth:
    """An issuer of bearer tokens by the client-credentials grant."""

    client_id: str | None
    client_secret: str
    lifetime_seconds: int
    # The form of each request that was granted.
    grants: list[dict[str, str]] = field(default_factory=list)
    _deadlines: dict[str, float] = field(default_factory=dict)

    def issue(self, request: Request) -> Response:
        form = dict(parse_qsl(request.body.decode()))
        offered = [form.get(name) for name in ("grant_type", "client_id", "client_secret")]
        if offered != ["client_credentials", self.client_id, self.client_secret]:
            return Response.json({"error": "invalid_client"}, 401)
        token = secrets.token_hex()
        self._deadlines[f"Bearer {token}"] = time.time() + self.lifetime_seconds
        self.grants.append(form)
        return Response.json(
            {"access_token": token, "token_type": "bearer", "expires_in": self.lifetime_seconds}
        )

    def admits(self, request: Request) -> bool:
        return time.time() < self._deadlines.get(header(request, "Authorization"), 0)

    def revoke_all(self) -> None:
        self._deadlines.clear()


class Gateway(Proxy):
    """It lets everything through until its attributes are set. Faults come before all of them."""

    def __init__(self, upstream_url: str) -> None:
        self.admits: Matcher = ANY_REQUEST
        self.refusal_status = 401
        self.refusals = 0
        self.oauth: OAuth | None = None
        # Every route but `config` is under this path, which is percent-encoded.
        self.prefix = ""
        # What the `config` route adds to its overrides.
        self.overrides: dict[str, str] = {}
        # Gives the fields to add to the reply for the table at a location.
        self.vend: Callable[[str], dict[str, Any]] | None = None
        super().__init__(upstream_url)

    def require_oauth(self, oauth: OAuth) -> OAuth:
        self.oauth, self.admits = oauth, oauth.admits
        return oauth

    def _forward(self, request: Request) -> Response:
        if self.oauth and ISSUE_TOKEN(request):
            return self.oauth.issue(request)
        if not self.admits(request):
            self.refusals += 1
            return self._error(self.refusal_status)
        if LOAD_CONFIG(request):
            config = json.loads(super()._forward(request).body)
            return Response.json(config | {"overrides": config["overrides"] | self.overrides})

        base = f"/v1/{self.prefix}/" if self.prefix else "/v1/"
        if not request.target.startswith(base):
            return Response(404, b"no such route", "text/plain")
        response = super()._forward(replace(request, target=f"/v1/{request.target[len(base) :]}"))
        if self.vend and response.status == 200 and _asks_for_credentials(request):
            reply = json.loads(response.body)
            return Response.json(reply | self.vend(reply["metadata"]["location"]))
        return response


def _asks_for_credentials(request: Request) -> bool:
    delegation = header(request, "X-Iceberg-Access-Delegation")
    return "vended-credentials" in delegation and (LOAD_TABLE(request) or CREATE_TABLE(request))
