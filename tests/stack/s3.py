"""A real S3 server, MinIO, which checks signatures, encrypts and issues temporary credentials.

The benchmark's driver imports this module, so it loads no large library. See `aws` for a client.
"""

import base64
import os
from dataclasses import dataclass
from pathlib import Path

from stack.process import Process, free_ports, installed

BUCKET = "lake"
REGION = "eu-north-1"
KMS_KEY = "lake-key"


@dataclass(frozen=True)
class Keys:
    key_id: str
    secret: str
    token: str | None = None

    def properties(self, prefix: str = "s3") -> dict[str, str]:
        """The keys as a catalog's properties."""
        return self._named(
            f"{prefix}.access-key-id", f"{prefix}.secret-access-key", f"{prefix}.session-token"
        )

    def variables(self) -> dict[str, str]:
        return self._named("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")

    def profile(self, name: str) -> str:
        """The keys as a section of a shared credentials file."""
        lines = [f"{variable.lower()} = {value}\n" for variable, value in self.variables().items()]
        return f"[{name}]\n{''.join(lines)}"

    def _named(self, *names: str) -> dict[str, str]:
        values = self.key_id, self.secret, self.token
        return {name: value for name, value in zip(names, values, strict=True) if value}


ROOT_KEYS = Keys("lake-owner", "lake-owner-secret")


def address_properties(url: str) -> dict[str, str]:
    """The properties that send a client to a store. Without a region, PyArrow would ask AWS."""
    return {"s3.endpoint": url, "s3.path-style-access": "true", "client.region": REGION}


def java_properties(url: str) -> dict[str, str]:
    io = {"io-impl": "org.apache.iceberg.aws.s3.S3FileIO"}
    return io | address_properties(url) | ROOT_KEYS.properties()


class S3Server(Process):
    """A server with one empty bucket. It speaks TLS if `folder/certs` holds a certificate."""

    def __init__(self, folder: Path) -> None:
        (self.port,) = free_ports(1)
        certificates = folder / "certs"
        self.url = f"http{'s' if certificates.exists() else ''}://127.0.0.1:{self.port}"
        (folder / "objects" / BUCKET).mkdir(parents=True)
        settings = {
            "MINIO_ROOT_USER": ROOT_KEYS.key_id,
            "MINIO_ROOT_PASSWORD": ROOT_KEYS.secret,
            "MINIO_SITE_REGION": REGION,
            "MINIO_KMS_SECRET_KEY": f"{KMS_KEY}:{base64.b64encode(os.urandom(32)).decode()}",
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            # It would otherwise set aside a gigabyte of buffers.
            "MINIO_CI_CD": "on",
            "HOME": str(folder),
        }
        options = ["--address", f"127.0.0.1:{self.port}", "--certs-dir", str(certificates)]
        command = [str(installed("minio") / "env/bin/minio"), "server", *options, "objects"]
        super().__init__(command, folder / "minio.log", settings)

    def await_ready(self) -> str:
        """Returns the server's URL."""
        self.await_log(r"API: ")
        return self.url
