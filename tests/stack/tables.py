"""Reading and auditing tables with two libraries that we did not write."""

import io
import json
import os
import subprocess
from collections import Counter
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import fastavro
import pyarrow.parquet as pq
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestEntry,
    ManifestEntryStatus,
)
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot, ancestors_of

from stack.catalogs import Catalog
from stack.process import java
from stack.waiting import PATIENCE_SECONDS

Row = dict[str, Any]

_JAVA_TAGS: dict[str, Callable[[str], object]] = {
    "$bytes": bytes.fromhex,
    "$date": date.fromisoformat,
    "$decimal": Decimal,
    "$time": time.fromisoformat,
    "$timestamp": datetime.fromisoformat,
    "$uuid": UUID,
}


def read_rows(table: Table, branch: str = "main", **scan: Any) -> list[Row]:
    """The rows that PyIceberg reads, in no set order. `scan` may hold a `row_filter`."""
    head = table.snapshot_by_name(branch)
    if head is None:
        return []
    # Naming a snapshot also picks its schema, so the main branch is read without doing that.
    snapshot_id = None if branch == "main" else head.snapshot_id
    arrow = table.scan(snapshot_id=snapshot_id, **scan).to_arrow()
    rows: list[Row] = arrow.to_pylist(maps_as_pydicts="strict")
    return rows


def read_rows_in_java(catalog: Catalog, name: str, **equal_to: str) -> list[Row]:
    """The rows that Iceberg Java reads, as the same Python types that `read_rows` gives.

    `equal_to` filters the scan, with the text of a value for each column that it names.
    """
    filters = [f"where.{column}={text}" for column, text in equal_to.items()]
    lines = _run_java("TableReader", catalog, name, *filters)
    return [json.loads(line, object_hook=_untag) for line in lines]


def change_in_java(catalog: Catalog, name: str, action: str, *ids: int) -> None:
    """Commits, as another engine, one of the actions that `OtherEngine.java` names."""
    _run_java("OtherEngine", catalog, name, action, *map(str, ids))


def lineage_in_java(catalog: Catalog, name: str) -> dict[int, tuple[int, int]]:
    """The row id and last sequence number of each row of a v3 table, by its `id`."""
    rows = [map(int, line.split()) for line in _run_java("OtherEngine", catalog, name, "row-ids")]
    return {key: (row_id, sequence_number) for key, row_id, sequence_number in rows}


def _run_java(main_class: str, catalog: Catalog, *arguments: str) -> list[str]:
    properties = [f"{key}={value}" for key, value in catalog.java_properties.items()]
    command = [*java("iceberg", main_class), *arguments, *properties]
    child = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    if child.returncode != 0:
        raise ChildProcessError(f"{main_class} failed on {' '.join(arguments)}:\n{child.stderr}")
    return child.stdout.splitlines()


def _untag(fields: Row) -> object:
    tag = next(iter(fields), None)
    return _JAVA_TAGS[tag](fields[tag]) if tag in _JAVA_TAGS else fields


def history(table: Table, branch: str = "main") -> list[Snapshot]:
    """The retained snapshots of a branch, oldest first."""
    return list(ancestors_of(table.snapshot_by_name(branch), table.metadata))[::-1]


def live_files(table: Table, branch: str = "main") -> list[DataFile]:
    return [entry.data_file for entry in live_entries(table, branch)]


def live_entries(table: Table, branch: str = "main") -> list[ManifestEntry]:
    """The live entries of the manifests at the head of a branch, repeats included."""
    head = table.snapshot_by_name(branch)
    manifests = head.manifests(table.io) if head else []
    return [
        entry
        for manifest in manifests
        for entry in manifest.fetch_manifest_entry(table.io, discard_deleted=True)
    ]


def added_files(table: Table, snapshot: Snapshot | None = None) -> list[DataFile]:
    """The files that one snapshot added, by default the current one."""
    snapshot = snapshot or history(table)[-1]
    return [
        entry.data_file
        for manifest in snapshot.manifests(table.io)
        if manifest.added_snapshot_id == snapshot.snapshot_id
        for entry in manifest.fetch_manifest_entry(table.io)
        if entry.status == ManifestEntryStatus.ADDED
    ]


def local_path(location: str) -> Path:
    return Path(location.removeprefix("file:").removeprefix("//"))


def open_file(table: Table, location: str) -> Any:
    """A file of the table, wherever it is stored."""
    if location.startswith(("/", "file:")):
        return local_path(location).open("rb")
    return table.io.new_input(location).open()


def ids_in(file: DataFile) -> list[int]:
    """The `id` column of one data file."""
    ids: list[int] = pq.ParquetFile(local_path(file.file_path)).read(["id"])["id"].to_pylist()
    return ids


def rows_in(file: DataFile, *columns: str) -> list[Row]:
    """The rows of one data file in the order that PyArrow finds them, whole or just `columns`."""
    parquet = pq.ParquetFile(local_path(file.file_path))
    rows: list[Row] = parquet.read(list(columns) or None).to_pylist()
    return rows


def sort_order_of(table: Table) -> list[str]:
    """Each field of the sort order, in the form "identity(id) asc nulls-first"."""
    column = table.schema().find_column_name
    return [
        f"{f.transform}({column(f.source_id)}) {f.direction.value} {f.null_order.value}"
        for f in table.sort_order().fields
    ]


def spec_of(table: Table) -> list[tuple[str, str | None]]:
    """The transform and source column of each partition field."""
    schema = table.schema()
    return [(str(f.transform), schema.find_column_name(f.source_id)) for f in table.spec().fields]


def file_faults(table: Table, branch: str = "main") -> list[str]:
    """Names each live file that is listed twice, is missing, or is not of its stated size."""
    files = live_files(table, branch)
    # A Puffin file is listed once for each deletion vector in it.
    listings = Counter(file.file_path for file in files if file.file_format != FileFormat.PUFFIN)
    faults = [f"{path} is listed {count} times" for path, count in listings.items() if count > 1]
    for file in files:
        try:
            with open_file(table, file.file_path) as stream:
                size = stream.seek(0, os.SEEK_END)
        except FileNotFoundError:
            faults.append(f"{file.file_path} is missing")
            continue
        if size != file.file_size_in_bytes:
            faults.append(f"{file.file_path} has {size} bytes, not {file.file_size_in_bytes}")
    return faults


def data_and_deletes(table: Table, branch: str = "main") -> tuple[list[Row], list[Row]]:
    """The live data files and delete files as the manifests have them, each with its `spec_id`.

    PyIceberg's own entries lack the fields that tie a delete file to its data file.
    """
    head = table.snapshot_by_name(branch)
    data: list[Row] = []
    deletes: list[Row] = []
    for manifest in head.manifests(table.io) if head else []:
        with open_file(table, manifest.manifest_path) as stream:
            # From a store, each of the reader's small reads would be a request.
            entries: list[Any] = list(fastavro.reader(io.BytesIO(stream.read())))
        for entry in entries:
            if entry["status"] != ManifestEntryStatus.DELETED:
                # Format version 1 has data files alone, and no field that says so.
                file = {"content": DataFileContent.DATA, **entry["data_file"]}
                file["spec_id"] = manifest.partition_spec_id
                (data if file["content"] == DataFileContent.DATA else deletes).append(file)
    return data, deletes


def delete_faults(table: Table, branch: str = "main") -> list[str]:
    """Names each delete file that is not the one list of positions of a partly live data file."""
    data, deletes = data_and_deletes(table, branch)
    unclaimed = {file["file_path"]: file for file in data}
    faults = []
    for delete in deletes:
        target = unclaimed.pop(delete.get("referenced_data_file"), None)
        if fault := _delete_fault(delete, target, table):
            faults.append(f"{delete['file_path']} {fault}")
    return faults


def _delete_fault(delete: Row, target: Row | None, table: Table) -> str | None:
    format_version = table.format_version
    if delete["content"] != DataFileContent.POSITION_DELETES:
        return "deletes by equality"
    if target is None:
        return "names no live data file, or one that another delete file names"
    if (delete["spec_id"], delete["partition"]) != (target["spec_id"], target["partition"]):
        return "is not in the partition of its data file"
    if not 0 < delete["record_count"] < target["record_count"]:
        return f"deletes {delete['record_count']} of {target['record_count']} rows"
    if delete["file_format"].upper() != ("PUFFIN" if format_version >= 3 else "PARQUET"):
        return f"is {delete['file_format']} in a v{format_version} table"
    if format_version < 3:
        with open_file(table, delete["file_path"]) as stream:
            columns = pq.ParquetFile(stream).read().to_pydict()
        positions = sorted(set(columns["pos"]))
        paths = [target["file_path"]] * delete["record_count"]
        if columns != {"file_path": paths, "pos": positions}:
            return "does not hold the stated number of rising positions in its data file"
    return None


def summary_faults(table: Table, branch: str = "main") -> list[str]:
    """Names each total in the newest summary that the manifests do not bear out."""
    data, deletes = data_and_deletes(table, branch)
    summary = history(table, branch)[-1].summary
    assert summary is not None

    def records(files: list[Row], content: DataFileContent) -> int:
        return sum(file["record_count"] for file in files if file["content"] == content)

    totals = {
        "total-data-files": len(data),
        "total-delete-files": len(deletes),
        "total-records": records(data, DataFileContent.DATA),
        "total-position-deletes": records(deletes, DataFileContent.POSITION_DELETES),
        "total-equality-deletes": records(deletes, DataFileContent.EQUALITY_DELETES),
        # A deletion vector counts with its own size, not with that of its Puffin file.
        "total-files-size": sum(
            file.get("content_size_in_bytes") or file["file_size_in_bytes"]
            for file in data + deletes
        ),
    }
    return [
        f"{key} is {summary[key]}, not {total}"
        for key, total in totals.items()
        if summary[key] != str(total)
    ]


def stored_offsets(snapshot: Snapshot, connector: str) -> dict[tuple[str, int], int]:
    """The next offset of each topic and partition, as a snapshot's summary holds it."""
    stored = snapshot.summary[f"frazil.offsets.{connector}"] if snapshot.summary else None
    topics = json.loads(stored)["topics"] if stored else {}
    return {
        (topic, int(partition)): offset
        for topic, progress in topics.items()
        for partition, offset in progress["next"].items()
    }
