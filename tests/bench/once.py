"""Fails unless a table holds each record of a trickle once.

    python -m bench.once CATALOG_URL TABLE RECORDS

Like `audit`, it is a process of its own to keep the driver small.
"""

import sys
from collections import Counter

from stack.catalogs import Catalog


def main() -> None:
    catalog_url, table, records = sys.argv[1:]
    held = Counter(Catalog.rest(catalog_url).load(table).scan().to_arrow()["id"].to_pylist())
    sent = Counter(range(int(records)))
    if held != sent:
        missing, surplus = (sent - held).total(), (held - sent).total()
        sys.exit(f"of {records} records, {table} lacks {missing}, and has {surplus} rows too many")


if __name__ == "__main__":
    main()
