"""The audit of a sorted table. The workloads sort by one integer column, ascending."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations

import pyarrow.compute
import pyarrow.parquet
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table
from pyiceberg.types import NestedField

from stack.tables import local_path

SAMPLED_FILES = 200


def order_faults(table: Table, files: Sequence[DataFile]) -> list[str]:
    """Names each file without the table's sort order id, and the unsorted files of a sample."""
    order_id = table.sort_order().order_id
    faults = [
        f"{file.file_path} has the sort order id {file.sort_order_id}, not {order_id}"
        for file in files
        if file.sort_order_id != order_id
    ]
    column = _sort_key(table).name
    for file in random.Random(0).sample(files, min(len(files), SAMPLED_FILES)):
        if not _is_sorted(file, column):
            faults.append(f"{file.file_path} is not sorted by {column}")
    return faults


def overlapping_files(table: Table, commits: Iterable[Sequence[DataFile]]) -> int:
    """The pairs of files of one commit and partition whose bounds, ends included, share a key."""
    key = _sort_key(table)
    pairs = 0
    for files in commits:
        bounds: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for file in files:
            bounds[repr(file.partition)].append(_bounds(file, key))
        for of_partition in bounds.values():
            pairs += sum(
                later_lower <= upper
                for (_, upper), (later_lower, _) in combinations(sorted(of_partition), 2)
            )
    return pairs


def writer_skew(files: Sequence[DataFile], writers: int) -> float:
    """The rows of a commit's largest file, over its mean rows per writer."""
    rows = [file.record_count for file in files]
    return max(rows) * writers / sum(rows)


def _sort_key(table: Table) -> NestedField:
    (sort_field,) = table.sort_order().fields
    return table.schema().find_field(sort_field.source_id)


def _is_sorted(file: DataFile, column: str) -> bool:
    keys = pyarrow.parquet.ParquetFile(local_path(file.file_path)).read([column])[column]
    return not pyarrow.compute.any(pyarrow.compute.greater(keys[:-1], keys[1:])).as_py()


def _bounds(file: DataFile, key: NestedField) -> tuple[int, int]:
    """Iceberg stores the bounds of an integer column little-endian."""
    lower = int.from_bytes(file.lower_bounds[key.field_id], "little", signed=True)
    upper = int.from_bytes(file.upper_bounds[key.field_id], "little", signed=True)
    return lower, upper
