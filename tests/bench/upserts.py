"""The audit of the table of `upsert`, by a scan that applies its deletes."""

import pyarrow.compute
from pyiceberg.table import Table


def row_faults(table: Table, rows: int, user_id_sum: int) -> list[str]:
    """Holds the live rows against what the generator says that its changes leave."""
    live = table.scan(selected_fields=("event_id", "user_id")).to_arrow()
    faults = []
    if live.num_rows != rows:
        faults.append(f"the table has {live.num_rows} rows, not {rows}")
    if repeats := live.num_rows - pyarrow.compute.count_distinct(live["event_id"]).as_py():
        faults.append(f"{repeats} rows repeat the key of another")
    if (total := pyarrow.compute.sum(live["user_id"], min_count=0).as_py()) != user_id_sum:
        faults.append(f"user_id adds up to {total}, but to {user_id_sum} in the keys' last changes")
    return faults
