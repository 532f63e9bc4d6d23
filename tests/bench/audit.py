"""Checks tables, and prints their figures as JSON.

    python -m bench.audit DATA_DIR WORKLOAD TASKS ROWS USER_ID_SUM CATALOG

CATALOG is PyIceberg's properties as JSON, or null for the embedded catalog in DATA_DIR.

It is a process of its own because PyIceberg and PyArrow would make the driver large, and the
driver's size is the least peak RSS that it can measure.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pyarrow.parquet import ColumnChunkMetaData, FileMetaData, read_metadata
from pyiceberg.catalog import load_catalog
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.table import Table

from bench import sorting, upserts
from bench.measure import Figures
from bench.workloads import NAMESPACE, SKEWED, SORT_BY, SORTED, UPSERT, WORKLOADS, Workload
from stack.catalogs import Catalog
from stack.tables import file_faults, live_entries, open_file


@dataclass(frozen=True)
class Written:
    table: Table
    # The live data files, grouped by the snapshot that added them.
    commits: list[list[DataFile]]
    delete_files: list[DataFile]

    @property
    def files(self) -> list[DataFile]:
        return [file for commit in self.commits for file in commit]


def main() -> None:
    data_dir, name, tasks, rows, user_id_sum, catalog = sys.argv[1:]
    workload = WORKLOADS[name]
    properties = json.loads(catalog) or Catalog.embedded(Path(data_dir)).python_properties
    client = load_catalog("iceberg", **properties)
    tables = [_read(client.load_table(identifier)) for identifier in client.list_tables(NAMESPACE)]

    faults = [fault for written in tables for fault in _faults(written, workload)]
    if workload is UPSERT:
        (written,) = tables
        # A scan needs sound files.
        faults = faults or upserts.row_faults(written.table, int(rows), int(user_id_sum))
    else:
        faults += _count_faults(tables, int(rows))
    if faults:
        sys.exit("\n".join(faults))
    print(json.dumps(_figures(tables, workload, int(tasks))))


def _read(table: Table) -> Written:
    commits: dict[int | None, list[DataFile]] = defaultdict(list)
    delete_files = []
    for entry in live_entries(table):
        if entry.data_file.content == DataFileContent.DATA:
            commits[entry.snapshot_id].append(entry.data_file)
        else:
            delete_files.append(entry.data_file)
    return Written(table, list(commits.values()), delete_files)


def _count_faults(tables: Sequence[Written], rows: int) -> list[str]:
    """Where nothing is deleted, every row of a live file is a row of its table."""
    if any(written.delete_files for written in tables):
        return [f"the tables in {NAMESPACE} have delete files"]
    held = sum(file.record_count for written in tables for file in written.files)
    return [] if held == rows else [f"the tables in {NAMESPACE} have {held} rows, not {rows}"]


def _faults(written: Written, workload: Workload) -> list[str]:
    # The checks below open the files, so they must all be there.
    if faults := file_faults(written.table):
        return faults

    # Rows are counted from the manifests, so those are held against the files themselves.
    for file in written.files:
        footer = _footer(written.table, file)
        if footer.num_rows != file.record_count:
            faults.append(f"{file.file_path} has {footer.num_rows} rows, not {file.record_count}")
        if (codecs := {chunk.compression for chunk in _chunks(footer)}) != {"ZSTD"}:
            faults.append(f"{file.file_path} is compressed with {codecs}, not zstd alone")

    if not written.table.sort_order().is_unsorted:
        faults += sorting.order_faults(written.table, written.files)
    elif SORT_BY in workload.connector_config:
        faults.append(f"{'.'.join(written.table.name())} has no sort order")
    return faults


def _footer(table: Table, file: DataFile) -> FileMetaData:
    with open_file(table, file.file_path) as stream:
        return read_metadata(stream)


def _chunks(footer: FileMetaData) -> Iterator[ColumnChunkMetaData]:
    for group in map(footer.row_group, range(footer.num_row_groups)):
        yield from map(group.column, range(group.num_columns))


def _values(written: Written) -> int:
    """Those that are not null, in all columns."""
    footers = (_footer(written.table, file) for file in written.files)
    chunks = (chunk for footer in footers for chunk in _chunks(footer))
    return sum(chunk.num_values - chunk.statistics.null_count for chunk in chunks)


def _figures(tables: Sequence[Written], workload: Workload, tasks: int) -> Figures:
    commits = [commit for written in tables for commit in written.commits]
    files = [file for commit in commits for file in commit]
    figures: Figures = {
        "files": len(files),
        "bytes": sum(file.file_size_in_bytes for file in files),
        "commits": len(commits) / len(tables),
        "files_per_commit": len(files) / len(commits),
    }
    if workload is UPSERT:
        deletes = [file for written in tables for file in written.delete_files]
        figures["delete_files"] = len(deletes)
        figures["delete_bytes"] = sum(file.file_size_in_bytes for file in deletes)
    else:
        figures["values"] = sum(map(_values, tables))
    if workload is SORTED:
        figures["largest_files_per_commit"] = max(len(commit) for commit in commits)
    if workload is SKEWED:
        figures["overlapping_files"] = sum(
            sorting.overlapping_files(written.table, written.commits) for written in tables
        )
        figures["writer_skew"] = max(sorting.writer_skew(commit, tasks) for commit in commits)
    return figures


if __name__ == "__main__":
    main()
