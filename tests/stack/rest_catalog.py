"""Iceberg's reference REST catalog. The benchmark's driver imports this, so it is kept light."""

from pathlib import Path

from stack import s3
from stack.process import Process, java


class RestCatalogServer(Process):
    """Its warehouse is under `folder`, or in the bucket of the S3 server at `store_url`."""

    def __init__(self, folder: Path, store_url: str | None = None) -> None:
        command = [*java("iceberg", "RestCatalogServer"), str(folder)]
        if store_url:
            properties = s3.java_properties(store_url) | {"warehouse": f"s3://{s3.BUCKET}/rest"}
            command += [f"{key}={value}" for key, value in properties.items()]
        super().__init__(command, folder / "rest-catalog.log")
