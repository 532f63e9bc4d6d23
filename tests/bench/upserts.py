"""The audit of the table of `upsert`, by a scan that applies its deletes."""

import pyarrow
import pyarrow.compute
import pyarrow.parquet
from pyiceberg.manifest import DataFileContent, ManifestEntry
from pyiceberg.table import Table

from stack.tables import local_path

_COLUMNS = ("event_id", "user_id")


def row_faults(table: Table, rows: int, user_id_sum: int) -> list[str]:
    """Holds the live rows against what the generator says that its changes leave."""
    live = _live_rows(table)
    faults = []
    if live.num_rows != rows:
        faults.append(f"the table has {live.num_rows} rows, not {rows}")
    if repeats := live.num_rows - pyarrow.compute.count_distinct(live["event_id"]).as_py():
        faults.append(f"{repeats} rows repeat the key of another")
    if (total := pyarrow.compute.sum(live["user_id"], min_count=0).as_py()) != user_id_sum:
        faults.append(f"user_id adds up to {total}, but to {user_id_sum} in the keys' last changes")
    return faults


def _live_rows(table: Table) -> pyarrow.Table:
    head = table.current_snapshot()
    entries: dict[DataFileContent, list[ManifestEntry]] = {kind: [] for kind in DataFileContent}
    for manifest in head.manifests(table.io) if head else []:
        for entry in manifest.fetch_manifest_entry(table.io, discard_deleted=True):
            entries[entry.data_file.content].append(entry)
    if not entries[DataFileContent.EQUALITY_DELETES]:
        return table.scan(selected_fields=_COLUMNS).to_arrow()

    # Flink writes equality deletes, which PyIceberg refuses. One removes the rows of older commits.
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
