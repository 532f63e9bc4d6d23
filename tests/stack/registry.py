"""The part of Confluent's Schema Registry API that producers and Frazil use, held in memory.

It checks no compatibility, so a test may register any change.
"""

import json
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from stack.loopback import LoopbackServer, Request, Response


@dataclass(frozen=True)
class _Schema:
    id: int
    guid: str
    text: str
    references: list[dict[str, Any]]

    def describe(self) -> dict[str, Any]:
        # As in Confluent's registry, Avro has no `schemaType` and no references means no key.
        references = {"references": self.references} if self.references else {}
        return {"schema": self.text, "guid": self.guid, **references}


class _Refusal(Exception):
    """One of Confluent's error codes, whose first three digits are the HTTP status."""

    def __init__(self, code: int, message: str) -> None:
        self.response = Response.json({"error_code": code, "message": message}, int(str(code)[:3]))


class Registry(LoopbackServer):
    def __init__(self) -> None:
        # The ids that have been looked up, which tells how far a consumer has read.
        self.fetched_ids: set[int] = set()
        self._lock = threading.Lock()
        self._schemas: list[_Schema] = []
        self._subjects: dict[str, list[_Schema]] = {}
        super().__init__()

    def respond(self, request: Request) -> Response:
        try:
            with self._lock:
                return Response.json(self._route(request))
        except _Refusal as refusal:
            return refusal.response

    def _route(self, request: Request) -> object:
        segments = [unquote(segment) for segment in request.path.strip("/").split("/")]
        match request.method, segments:
            case "GET", ["schemas", "ids", schema_id]:
                return self._find(schema_id).describe()
            case "GET", ["schemas", "guids", guid]:
                return self._find(guid).describe()
            case "GET", ["subjects"]:
                return list(self._subjects)
            case "GET", ["subjects", subject, "versions"]:
                return list(range(1, len(self._versions(subject)) + 1))
            case "GET", ["subjects", subject, "versions", version]:
                return self._describe_version(subject, self._version(subject, version))
            case "POST", ["subjects", subject, "versions"]:
                return self._describe_version(subject, self._register(subject, request.body))
            case "POST", ["subjects", subject]:
                return self._describe_version(subject, self._look_up(subject, request.body))
        raise _Refusal(404, "HTTP 404 Not Found")

    def _register(self, subject: str, body: bytes) -> _Schema:
        text, references = _parse(body)
        for reference in references:
            self._version(reference["subject"], str(reference["version"]))
        schema = _same(self._schemas, text, references)
        if schema is None:
            schema = _Schema(len(self._schemas) + 1, str(uuid.uuid4()), text, references)
            self._schemas.append(schema)
        versions = self._subjects.setdefault(subject, [])
        if schema not in versions:
            versions.append(schema)
        return schema

    def _look_up(self, subject: str, body: bytes) -> _Schema:
        schema = _same(self._versions(subject), *_parse(body))
        if schema is None:
            raise _Refusal(40403, "Schema not found")
        return schema

    def _find(self, id_or_guid: str) -> _Schema:
        for schema in self._schemas:
            if id_or_guid in (str(schema.id), schema.guid):
                self.fetched_ids.add(schema.id)
                return schema
        raise _Refusal(40403, f"Schema {id_or_guid} not found")

    def _versions(self, subject: str) -> list[_Schema]:
        if subject not in self._subjects:
            raise _Refusal(40401, f"Subject '{subject}' not found.")
        return self._subjects[subject]

    def _version(self, subject: str, version: str) -> _Schema:
        versions = self._versions(subject)
        if version in ("latest", "-1"):
            return versions[-1]
        if not version.isdigit() or int(version) == 0:
            raise _Refusal(42202, f"The specified version '{version}' is not a valid version id.")
        if int(version) > len(versions):
            raise _Refusal(40402, f"Version {version} not found.")
        return versions[int(version) - 1]

    def _describe_version(self, subject: str, schema: _Schema) -> dict[str, Any]:
        version = self._subjects[subject].index(schema) + 1
        return {"subject": subject, "version": version, "id": schema.id, **schema.describe()}


class GuardedRegistry(LoopbackServer):
    """A second door to a registry, for the requests that `admits` lets in."""

    def __init__(self, registry: Registry, admits: Callable[[Request], bool]) -> None:
        self.admits = admits
        self.admitted: list[Request] = []
        self._registry = registry
        super().__init__()

    def respond(self, request: Request) -> Response:
        if not self.admits(request):
            return _Refusal(401, "Unauthorized").response
        self.admitted.append(request)
        return self._registry.respond(request)


def _parse(body: bytes) -> tuple[str, list[dict[str, Any]]]:
    """The schema of a request, as compact JSON, and its references."""
    try:
        posted = json.loads(body)
        text = json.dumps(json.loads(posted["schema"]), separators=(",", ":"))
    except (KeyError, ValueError) as error:
        raise _Refusal(42201, f"Invalid schema: {error}") from error
    return text, posted.get("references") or []


def _same(schemas: list[_Schema], text: str, references: list[dict[str, Any]]) -> _Schema | None:
    return next((s for s in schemas if (s.text, s.references) == (text, references)), None)
