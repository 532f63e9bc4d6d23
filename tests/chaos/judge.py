"""Holds the tables, as PyIceberg reads them, to the ledgers. It asks Frazil and Kafka nothing."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFileContent
from pyiceberg.table import Table

from chaos.ledger import Ledger
from chaos.pipelines import COLUMNS, NAMESPACE, PIPELINES, SORT_KEYS, Pipeline
from chaos.report import Report
from stack.catalogs import Catalog
from stack.tables import delete_faults, file_faults, live_files, open_file, summary_faults

_SCHEMA = pa.schema(
    {name: pa.int64() if kind == "long" else pa.string() for name, kind in COLUMNS.items()}
)
_EXAMPLES = 3


def judge(catalog: Catalog, ledgers: Mapping[str, Ledger], report: Report) -> None:
    expected: dict[str, tuple[Pipeline, pa.Table]] = {}
    counts = []
    for pipeline in PIPELINES:
        entries = ledgers[pipeline.name].read()
        committed = entries.filter(pc.field("is_committed"))
        counts.append((pipeline.name, len(committed), len(entries) - len(committed)))
        expected |= {name: (pipeline, rows) for name, rows in _tables(pipeline, committed).items()}
    report.tabulate(["topic", "committed records", "aborted"], counts)

    found = {identifier[-1] for identifier in catalog.client.list_tables(NAMESPACE)}
    if found != expected.keys():
        report.findings.append(f"the tables are {sorted(found)}, not {sorted(expected)}")
    lines = []
    for name in sorted(found & expected.keys()):
        pipeline, due = expected[name]
        table = catalog.load(f"{NAMESPACE}.{name}")
        try:
            rows = table.scan().to_arrow().cast(_SCHEMA)
            faults = _row_faults(rows, due) + _file_faults(pipeline, table)
            lines.append((name, len(due), len(rows), len(live_files(table))))
        except (OSError, pa.ArrowException) as error:
            faults = [f"it cannot be read: {error}"]
        report.findings += [f"table {name}: {fault}" for fault in faults]
    report.tabulate(["table", "rows due", "rows read", "files"], lines)


def _tables(pipeline: Pipeline, committed: pa.Table) -> dict[str, pa.Table]:
    """The rows that each table must have."""
    if pipeline.is_keyed:
        lasts = committed.group_by("id").aggregate([("serial", "max")])["serial_max"]
        committed = committed.filter(pc.is_in(committed["serial"], lasts))
    rows = committed.filter(~pc.field("is_tombstone")).select(_SCHEMA.names).cast(_SCHEMA)
    if not pipeline.is_routed:
        return {pipeline.name: rows}
    kinds = pc.unique(rows["kind"]).to_pylist()
    return {f"{pipeline.name}_{kind}": rows.filter(pc.field("kind") == kind) for kind in kinds}


def _row_faults(rows: pa.Table, due: pa.Table) -> list[str]:
    if rows.sort_by("id").equals(due.sort_by("id")):
        return []
    copies = rows.group_by("id").aggregate([([], "count_all")])
    strays = rows.join(due, _SCHEMA.names, join_type="left anti")
    wrongs = {
        "rows are missing": due.join(rows, _SCHEMA.names, join_type="left anti"),
        "ids have several rows": copies.filter(pc.field("count_all") > 1),
        "rows are of doomed transactions": strays.filter(pc.field("serial") < 0),
        "rows are stale, altered or not due here": strays.filter(pc.field("serial") >= 0),
    }
    faults = [
        f"{len(wrong)} {what}, such as {wrong.sort_by('id')[:_EXAMPLES].to_pylist()}"
        for what, wrong in wrongs.items()
        if len(wrong)
    ]
    return faults or ["its rows differ from the ledger"]


def _file_faults(pipeline: Pipeline, table: Table) -> list[str]:
    if table.current_snapshot() is None:
        return ["it has no snapshot"]
    faults = file_faults(table) + delete_faults(table) + summary_faults(table)
    return faults + _order_faults(table) if pipeline.is_sorted else faults


def _order_faults(table: Table) -> list[str]:
    faults = []
    for file in live_files(table):
        if file.content != DataFileContent.DATA:
            continue
        with open_file(table, file.file_path) as stream:
            rows = pq.ParquetFile(stream).read([name for name, _ in SORT_KEYS])
        if not rows.equals(rows.sort_by(SORT_KEYS)):
            faults.append(f"{file.file_path} is not sorted")
        if not file.sort_order_id or file.sort_order_id != table.sort_order().order_id:
            faults.append(f"{file.file_path} claims the sort order {file.sort_order_id}")
    return faults
