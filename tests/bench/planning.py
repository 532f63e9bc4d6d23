"""Has PyIceberg plan a full scan and check the rows, and prints the times as JSON.

It is a process of its own so that PyIceberg's caches are cold.
"""

import argparse
import json
import sys
import time

import pyarrow

# Imported here, or the first load would be timed with it.
import pyiceberg.io.pyarrow  # noqa: F401
from pyiceberg.table import StaticTable, Table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.planning", description=__doc__)
    parser.add_argument("metadata_file")
    parser.add_argument("--rows", type=int, required=True, help="that the table must have")
    parser.add_argument("--files", type=int, required=True, help="that must be live")
    parser.add_argument("--read-rows", action="store_true", help="also check each row's id")
    options = parser.parse_args()

    started = time.perf_counter()
    table = StaticTable.from_metadata(f"file://{options.metadata_file}")
    loaded = time.perf_counter()
    tasks = list(table.scan().plan_files())
    planned = time.perf_counter()

    if len(tasks) != options.files:
        sys.exit(f"PyIceberg planned {len(tasks)} files, not {options.files}")
    if (rows := sum(task.file.record_count for task in tasks)) != options.rows:
        sys.exit(f"the table has {rows} rows, not {options.rows}")
    if options.read_rows and not _has_each_id_once(table, options.rows):
        sys.exit(f"the table does not hold each id below {options.rows} exactly once")
    print(json.dumps({"load_seconds": loaded - started, "plan_seconds": planned - loaded}))


def _has_each_id_once(table: Table, rows: int) -> bool:
    ids = table.scan(selected_fields=("id",)).to_arrow()["id"].combine_chunks()
    return bool(ids.sort().equals(pyarrow.arange(0, rows)))


if __name__ == "__main__":
    main()
