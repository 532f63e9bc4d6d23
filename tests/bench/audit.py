"""`python -m bench.audit DATA_DIR NAMESPACE RECORDS` checks tables and prints their size as JSON.

It is a process of its own because PyIceberg and PyArrow would make the driver large, and the
driver's size is the least peak RSS that it can measure.
"""

import json
import sys
from pathlib import Path

import pyarrow.parquet
from pyiceberg.manifest import DataFile

from stack.catalogs import Catalog
from stack.tables import file_faults, live_files, local_path


def main() -> None:
    data_dir, namespace, records = sys.argv[1:]
    catalog = Catalog.embedded(Path(data_dir))

    rows = 0
    files: list[DataFile] = []
    faults: list[str] = []
    for identifier in catalog.client.list_tables(namespace):
        table = catalog.load(".".join(identifier))
        rows += table.scan().count()
        files += live_files(table)
        faults += file_faults(table)

    if rows != int(records):
        faults.append(f"the tables in {namespace} have {rows} rows, not {records}")
    # PyIceberg counts from the manifests, so those are held against the files themselves.
    for file in files:
        path = local_path(file.file_path)
        if path.exists() and (held := _rows_in(path)) != file.record_count:
            faults.append(f"{path} has {held} rows, not {file.record_count}")
    if faults:
        sys.exit("\n".join(faults))

    size = sum(file.file_size_in_bytes for file in files)
    print(json.dumps({"files": len(files), "bytes": size}))


def _rows_in(path: Path) -> int:
    return int(pyarrow.parquet.read_metadata(path).num_rows)


if __name__ == "__main__":
    main()
