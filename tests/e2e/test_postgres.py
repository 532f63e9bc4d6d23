"""PostgreSQL is changed at random, and Debezium's events keep a mirror of each of its tables."""

import itertools
import os
import random
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

import pytest

from stack.debezium import Debezium, topic_of
from stack.postgres import Postgres
from stack.tables import delete_faults, file_faults, read_rows, read_rows_in_java

PLACEHOLDER = b"__debezium_unavailable_value"
LARGE_COLUMNS = ("body", "scan", "tags", "counts")


@dataclass(frozen=True)
class Source:
    name: str
    key: tuple[str, ...]
    partitions: int
    replica_identity: str


SOURCES = (
    Source("documents", ("id",), partitions=1, replica_identity="DEFAULT"),
    Source("regional", ("region", "id"), partitions=3, replica_identity="DEFAULT"),
    Source("audited", ("id",), partitions=3, replica_identity="FULL"),
)


class Changes:
    """Makes up the statements for one table."""

    def __init__(self, source, dice):
        self.source = source
        self.dice = dice
        self.small_columns = ["status", "amount", "due"]
        # Few enough keys that deleted ones come back.
        domains = {"id": [str(number) for number in range(60)], "region": ["'north'", "'süd'"]}
        self.free = list(itertools.product(*(domains[column] for column in source.key)))
        self.taken = []

    def create(self):
        # Without compression, a value of over 2 kB is certain to be stored out of line.
        storage = ", ".join(f"ALTER {column} SET STORAGE EXTERNAL" for column in LARGE_COLUMNS)
        return f"""
            CREATE TABLE {self.source.name} (
                id bigint, region text, status text, amount numeric(9, 2), due date,
                body text, scan bytea, tags text[], counts integer[],
                PRIMARY KEY ({", ".join(self.source.key)}));
            ALTER TABLE {self.source.name}
                REPLICA IDENTITY {self.source.replica_identity}, {storage};
        """

    def add_column(self):
        self.small_columns.append("remark")
        return f"ALTER TABLE {self.source.name} ADD remark text;"

    def truncate(self):
        self.free += self.taken
        self.taken = []
        return f"TRUNCATE {self.source.name};"

    def transactions(self, count):
        kinds = [self.insert] * 3 + [self.update] * 5 + [self.delete, self.change_key]

        def statement():
            if not self.taken:
                return self.insert()
            return self.dice.choice(kinds)() if self.free else self.delete()

        return "\n".join(
            f"BEGIN; {' '.join(statement() for _ in range(self.dice.randint(1, 4)))} COMMIT;"
            for _ in range(count)
        )

    def fill(self, count):
        return "\n".join(self.insert() for _ in range(count))

    def insert(self):
        row = self._move_key(self.free, self.taken) | self._values(
            [*self.small_columns, *LARGE_COLUMNS]
        )
        values = ", ".join(row.values())
        return f"INSERT INTO {self.source.name} ({', '.join(row)}) VALUES ({values});"

    def update(self):
        key = dict(zip(self.source.key, self.dice.choice(self.taken), strict=True))
        large = [column for column in LARGE_COLUMNS if self.dice.random() < 0.2]
        return self._update(key, self._values([self.dice.choice(self.small_columns), *large]))

    def delete(self):
        key = self._move_key(self.taken, self.free)
        return f"DELETE FROM {self.source.name} WHERE {equalities(key, ' AND ')};"

    def change_key(self):
        """Only under a full replica identity can the new key get values that were left alone."""
        old = self._move_key(self.taken, self.free)
        new = self._move_key(self.free, self.taken)
        rewritten = () if self.source.replica_identity == "FULL" else LARGE_COLUMNS
        return self._update(old, new | self._values(rewritten))

    def _update(self, key, values):
        assignments, condition = equalities(values, ", "), equalities(key, " AND ")
        return f"UPDATE {self.source.name} SET {assignments} WHERE {condition};"

    def _move_key(self, origin, destination):
        key = origin.pop(self.dice.randrange(len(origin)))
        destination.append(key)
        return dict(zip(self.source.key, key, strict=True))

    def _values(self, columns):
        return {c: "NULL" if self.dice.random() < 0.1 else f"'{self._text(c)}'" for c in columns}

    def _text(self, column):
        dice = self.dice
        size = dice.choice([8, 2400, 2400])
        match column:
            case "status" | "remark":
                return dice.choice(["", "new", "paid", "zurück"])
            case "amount":
                return Decimal(dice.randrange(-(10**8), 10**8)).scaleb(-2)
            case "due":
                return date(1960, 1, 1) + timedelta(dice.randrange(30_000))
            case "body":
                return dice.randbytes(size // 2).hex()
            case "scan":
                return "\\x" + dice.randbytes(size).hex()
            case "tags":
                return "{" + ",".join(dice.randbytes(size // 8).hex() for _ in range(4)) + "}"
            case "counts":
                return "{" + ",".join(str(dice.randrange(1000)) for _ in range(size // 4)) + "}"


def equalities(values, separator):
    return separator.join(f"{column} = {value}" for column, value in values.items())


class Mirror:
    """The topic, the connector and the Iceberg table that follow one table of the database."""

    def __init__(self, scenario, postgres, source):
        self.source = source
        self.postgres = postgres
        self.scenario = scenario.sibling()
        self.scenario.topic = topic_of(scenario.name, source.name)
        self.scenario.create_topic(source.partitions)

    def create_connector(self, worker, format_version):
        # A truncate goes to one partition, so only versions can order it against the others.
        version_column = "source.lsn" if self.source.partitions > 1 else None
        overrides = {
            "tasks.max": str(min(2, self.source.partitions)),
            "iceberg.tables.cdc-format": "debezium",
            "iceberg.tables.on-truncate": "apply",
            "iceberg.tables.default-version-column": version_column,
            "iceberg.tables.auto-create-props.format-version": str(format_version),
        }
        worker.create(self.scenario.name, self.scenario.config(overrides))

    def await_committed(self):
        scenario = self.scenario
        ends = {p: end for p, end in scenario.kafka.end_offsets(scenario.topic).items() if end}
        scenario.wait_for(
            lambda: f"{self.source.name} to be committed up to {ends}; saw {scenario.floor()}",
            lambda: ends.items() <= scenario.floor().items(),
        )

    def assert_holds_the_source(self, rows):
        expected = self.postgres.query(f"SELECT *, amount::text AS exact FROM {self.source.name}")
        for row in expected:
            exact = row.pop("exact")
            row["amount"] = exact and Decimal(exact)
            row["due"] = row["due"] and date.fromisoformat(row["due"])
            row["scan"] = row["scan"] and bytes.fromhex(row["scan"].removeprefix("\\x"))

        def key(row):
            return tuple(row[column] for column in self.source.key)

        assert sorted(map(key, rows)) == sorted(map(key, expected)), self.source.name
        for found, row in zip(sorted(rows, key=key), sorted(expected, key=key), strict=True):
            found.pop("_version", None)
            # Iceberg Java leaves in the row the position by which it applied deletes.
            found.pop("_pos", None)
            assert found == row, self.source.name

    def saw_placeholders(self):
        events = self.scenario.kafka.read(self.scenario.topic)
        return any(PLACEHOLDER in (event.value() or b"") for event in events)


@pytest.fixture
def postgres(tmp_path):
    with Postgres(tmp_path) as server:
        yield server


@pytest.mark.parametrize("format_version", [2, 3])
def test_mirrors_follow_random_changes(scenario, postgres, format_version):
    seed = int(os.environ.get("FRAZIL_SEED", "1"))
    print(f"FRAZIL_SEED={seed} repeats these changes")
    dice = random.Random(seed)
    tables = [Changes(source, dice) for source in SOURCES]
    mirrors = [Mirror(scenario, postgres, source) for source in SOURCES]

    def on_each_table(statements, *arguments):
        postgres.execute("\n".join(statements(table, *arguments) for table in tables))

    def compare():
        debezium.await_caught_up()
        for mirror in mirrors:
            mirror.await_committed()
            mirror.assert_holds_the_source(read_rows(mirror.scenario.table()))

    # Rows that only Debezium's initial snapshot can bring.
    on_each_table(Changes.create)
    on_each_table(Changes.fill, 25)
    servers, registry = scenario.kafka.bootstrap_servers, scenario.registry.url
    debezium = scenario.resources.enter_context(
        Debezium(scenario.folder, postgres, servers, registry, scenario.name)
    )
    worker = scenario.start_worker()
    for mirror in mirrors:
        mirror.create_connector(worker, format_version)
    compare()

    on_each_table(Changes.transactions, 30)
    compare()

    on_each_table(Changes.transactions, 10)
    on_each_table(Changes.truncate)
    on_each_table(Changes.transactions, 30)
    compare()

    # The next worker has no index, and meets a backlog with two versions of each schema.
    on_each_table(Changes.transactions, 15)
    debezium.await_caught_up()
    worker.kill()
    indexes = list(scenario.data_dir.rglob("*.index"))
    assert len(indexes) == len(mirrors)
    for index in indexes:
        index.unlink()
    on_each_table(Changes.transactions, 10)
    on_each_table(Changes.add_column)
    on_each_table(Changes.transactions, 15)
    worker = scenario.start_worker()
    compare()

    on_each_table(Changes.transactions, 15)
    compare()

    for mirror in mirrors:
        name, table = mirror.scenario.table_name, mirror.scenario.table()
        mirror.assert_holds_the_source(read_rows_in_java(scenario.catalog, name))
        assert table.format_version == format_version
        assert file_faults(table) + delete_faults(table) == []
        assert len([ref for ref in table.refs() if ref.startswith("frazil-before-truncate-")]) == 1
        assert worker.connector(mirror.scenario.name).tables()[name]["key_index"]["rebuilds"] == 1
        assert mirror.saw_placeholders() == (mirror.source.replica_identity == "DEFAULT")

    # No stored row has the value that this key change leaves out.
    postgres.execute("""
        INSERT INTO documents (id, body) VALUES (1000, repeat('x', 3000));
        UPDATE documents SET id = 1001 WHERE id = 1000;
    """)
    assert "REPLICA IDENTITY FULL" in worker.connector(mirrors[0].scenario.name).await_failure()
