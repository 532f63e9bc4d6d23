"""What botocore does for the tests: it looks into a bucket, gets credentials, checks signatures."""

import hashlib
import json
import re
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
from botocore.credentials import Credentials  # type: ignore[import-untyped]
from botocore.session import Session  # type: ignore[import-untyped]

from stack.loopback import Request
from stack.proxy import header
from stack.s3 import BUCKET, REGION, ROOT_KEYS, Keys

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<scope>[^,]+), ?SignedHeaders=(?P<names>[^,]+), ?"
    r"Signature=(?P<signature>\w+)"
)


class Store:
    """The bucket of an S3 server, as its owner sees it."""

    def __init__(self, url: str, authority_path: str | None = None) -> None:
        self.url = url
        session = Session()
        session.set_credentials(ROOT_KEYS.key_id, ROOT_KEYS.secret)
        options = {"region_name": REGION, "endpoint_url": url, "verify": authority_path}
        self._s3 = session.create_client("s3", **options)
        self._sts = session.create_client("sts", **options)

    def locations(self, folder: str) -> set[str]:
        """Every object under a location."""
        pages = self._s3.get_paginator("list_objects_v2")
        found = pages.paginate(Bucket=BUCKET, Prefix=f"{_key(folder)}/").search("Contents[].Key")
        return {f"s3://{BUCKET}/{key}" for key in found if key}

    def head(self, location: str) -> dict[str, Any]:
        facts: dict[str, Any] = self._s3.head_object(Bucket=BUCKET, Key=_key(location))
        return facts

    def get(self, location: str, **options: Any) -> bytes:
        return bytes(
            self._s3.get_object(Bucket=BUCKET, Key=_key(location), **options)["Body"].read()
        )

    def put(self, location: str, content: bytes) -> None:
        self._s3.put_object(Bucket=BUCKET, Key=_key(location), Body=content)

    def temporary_keys(self, folder: str) -> Keys:
        """New credentials from STS that reach the objects under one location, and no others."""
        resources = [f"arn:aws:s3:::{BUCKET}", f"arn:aws:s3:::{BUCKET}/{_key(folder)}/*"]
        grant = {"Effect": "Allow", "Action": "s3:*", "Resource": resources}
        issued = self._sts.assume_role(
            RoleArn="arn:minio:iam:::role/unused",
            RoleSessionName="frazil",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": [grant]}),
        )["Credentials"]
        return Keys(issued["AccessKeyId"], issued["SecretAccessKey"], issued["SessionToken"])


def _key(location: str) -> str:
    return location.partition(f"://{BUCKET}/")[2]


def is_signed(request: Request, keys: Keys, service: str, region: str) -> bool:
    """Whether a request bears the SigV4 signature that botocore would give it."""
    claimed = _AUTHORIZATION.fullmatch(header(request, "Authorization"))
    if not claimed:
        return False
    names = claimed["names"].split(";")
    twin = AWSRequest(
        request.method,
        f"http://{header(request, 'Host')}{request.path}",
        {name: header(request, name) for name in names},
        request.body,
        dict(parse_qsl(urlsplit(request.target).query, keep_blank_values=True)),
    )
    twin.context["timestamp"] = header(request, "X-Amz-Date")
    signer = SigV4Auth(Credentials(keys.key_id, keys.secret), service, region)
    text = signer.string_to_sign(twin, signer.canonical_request(twin))
    return (
        {"host", "x-amz-date"} <= set(names)
        and claimed["scope"] == signer.scope(twin)
        and claimed["signature"] == signer.signature(text, twin)
        and header(request, "X-Amz-Security-Token") == (keys.token or "")
        # botocore signs this header in place of the body, and takes its word for it.
        and header(request, "X-Amz-Content-SHA256")
        in ("", hashlib.sha256(request.body).hexdigest())
    )
