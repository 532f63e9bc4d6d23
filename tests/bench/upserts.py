"""The audit of the table of `upsert`, by a scan that applies its deletes."""

import pyarrow
import pyarrow.compute
import pyarrow.parquet
from pyiceberg.manifest import DataFileContent, ManifestEntry
from pyiceberg.table import Table

from stack.tables import live_entries, local_path

_COLUMNS = ("event_id", "user_id")


def row_faults(table: Table, rows: int, user_id_sum: int) -> list[str]:
    """Holds the live rows against what the generator says that its changes leave."""
    if _is_from_flink(table):
        live = _rows_of_flink(table)
    else:
        live = table.scan(selected_fields=_COLUMNS).to_arrow()
    faults = []
    if live.num_rows != rows:
        faults.append(f"the table has {live.num_rows} rows, not {rows}")
    if repeats := live.num_rows - pyarrow.compute.count_distinct(live["event_id"]).as_py():
        faults.append(f"{repeats} rows repeat the key of another")
    if (total := pyarrow.compute.sum(live["user_id"], min_count=0).as_py()) != user_id_sum:
        faults.append(f"user_id adds up to {total}, but to {user_id_sum} in the keys' last changes")
    return faults


def _is_from_flink(table: Table) -> bool:
    head = table.current_snapshot()
    return bool(head and head.summary and head.summary["flink.job-id"])


def _rows_of_flink(table: Table) -> pyarrow.Table:
    """It writes equality deletes, which PyIceberg refuses. One removes rows of older commits."""
    entries: dict[DataFileContent, list[ManifestEntry]] = {kind: [] for kind in DataFileContent}
    for entry in live_entries(table):
        entries[entry.data_file.content].append(entry)
    rows = _read(entries[DataFileContent.DATA], _COLUMNS)
    if by_position := entries[DataFileContent.POSITION_DELETES]:
        deleted = _read(by_position, ("file_path", "pos")).select(["file_path", "pos"])
        rows = rows.join(deleted, ["file", "row"], ["file_path", "pos"], "left anti")
    deletes = _read(entries[DataFileContent.EQUALITY_DELETES], ("event_id",))
    last_deletes = deletes.group_by("event_id").aggregate([("commit", "max")])
    rows = rows.select([*_COLUMNS, "commit"]).join(last_deletes, "event_id")
    is_kept = pyarrow.compute.greater_equal(rows["commit"], rows["commit_max"])
    return rows.filter(is_kept.fill_null(True))


def _read(entries: list[ManifestEntry], columns: tuple[str, ...]) -> pyarrow.Table:
    """The columns of these files, with each row's `file`, its `row` number and its `commit`."""
    parts = []
    for entry in entries:
        path = entry.data_file.file_path
        part = pyarrow.parquet.ParquetFile(local_path(path)).read(list(columns))
        part = part.append_column("file", pyarrow.repeat(path, len(part)))
        part = part.append_column("row", pyarrow.array(range(len(part)), pyarrow.int64()))
        parts.append(part.append_column("commit", pyarrow.repeat(entry.sequence_number, len(part))))
    return pyarrow.concat_tables(parts)
