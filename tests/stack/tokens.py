"""An OAuth2 token endpoint for the clients of Kafka and of the registry."""

import base64
import json
import time
import uuid
from urllib.parse import parse_qsl

from stack.loopback import LoopbackServer, Request, Response

CLIENT_ID = "frazil-client"
CLIENT_SECRET = "the-secret-of-the-client"


def basic(user: str, password: str) -> str:
    """The value of an `Authorization` header."""
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def authorization(request: Request) -> str:
    return next((v for k, v in request.headers.items() if k.lower() == "authorization"), "")


class TokenEndpoint(LoopbackServer):
    """Grants unsigned JSON web tokens, whose expiry and scope Kafka's default validator checks."""

    def __init__(self, lifetime_seconds: int = 3600) -> None:
        # When each token that was granted expires, oldest first.
        self.deadlines: dict[str, float] = {}
        self._lifetime_seconds = lifetime_seconds
        super().__init__()

    def respond(self, request: Request) -> Response:
        form = dict(parse_qsl(request.body.decode()))
        if form.get("grant_type") != "client_credentials":
            return Response.json({"error": "unsupported_grant_type"}, 400)
        if authorization(request) != basic(CLIENT_ID, CLIENT_SECRET):
            return Response.json({"error": "invalid_client"}, 401)
        now = time.time()
        deadline = now + self._lifetime_seconds
        scope = {"scope": form["scope"]} if "scope" in form else {}
        claims = {"sub": CLIENT_ID, "iat": now, "exp": deadline, "jti": uuid.uuid4().hex, **scope}
        token = f"{_part({'alg': 'none'})}.{_part(claims)}."
        self.deadlines[token] = deadline
        return Response.json(
            {"access_token": token, "token_type": "bearer", "expires_in": self._lifetime_seconds}
        )

    def admits(self, request: Request) -> bool:
        return time.time() < self.deadlines.get(authorization(request).removeprefix("Bearer "), 0)

    def has_outlived(self, count: int) -> bool:
        """Whether this many of its tokens have expired."""
        return sum(deadline < time.time() for deadline in list(self.deadlines.values())) >= count


def _part(value: object) -> str:
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")
