"""Any chain of compatible versions, mixed in any order, reads back as Avro itself resolves it."""

import io
import itertools
import random
from dataclasses import dataclass, field
from decimal import Decimal

import fastavro
import pytest

from schemas import array, decimal, encode, map_of, optional, record
from stack.tables import read_rows_in_java

CHANGES = ["add", "widen", "loosen", "remove", "rename"]
WIDER = {"int": "long", "float": "double", "decimal4": "decimal12"}
DECIMALS = {"decimal4": decimal(4, 2), "decimal12": decimal(12, 2)}
CONTAINERS = ["struct", "list", "map"]


@dataclass
class Field:
    """A field as the latest version has it. A container holds records of `members`."""

    name: str
    kind: str
    members: list["Field"] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)
    is_optional: bool = False
    is_removed: bool = False


class Chain:
    """A schema that changes one step at a time. No name is ever used for a second field."""

    def __init__(self, dice):
        self.dice = dice
        self.names = (f"f{number}" for number in itertools.count())
        self.fields = [self.draw_field(kind, 0) for kind in ["int", "float", *CONTAINERS]]

    def draw_field(self, kind, depth):
        drawn = Field(next(self.names), kind)
        if kind in CONTAINERS:
            drawn.members = [self.draw_field(self.draw_kind(depth + 1), depth + 1) for _ in "ab"]
        return drawn

    def draw_kind(self, depth):
        return self.dice.choice([*WIDER, *WIDER, "string", *(CONTAINERS if depth < 2 else [])])

    def change(self, change):
        places = [place for place in walk(self.fields, 0) if allows(change, *place[:2])]
        if not places:
            return
        # A renamed field is a likelier target, since changes that pile up are the hard ones.
        weights = [8 if each.aliases else 1 for each, _, _ in places]
        ((target, siblings, depth),) = self.dice.choices(places, weights)
        if change == "add":
            added = self.draw_field(self.draw_kind(depth), depth)
            added.is_optional = True
            siblings.insert(self.dice.randrange(len(siblings) + 1), added)
        elif change == "widen":
            target.kind = WIDER[target.kind]
        elif change == "loosen":
            target.is_optional = True
        elif change == "remove":
            target.is_removed = True
        else:
            target.aliases.append(target.name)
            target.name = next(self.names)

    def schema(self, *, as_reader=False):
        """The latest version, or a reader's schema that has every field there ever was."""
        schema = declare("Row", self.fields, as_reader)
        return schema | {"fields": [{"name": "id", "type": "long"}, *schema["fields"]]}

    def draw_record(self, fields):
        return {each.name: self.draw_value(each) for each in live(fields)}

    def draw_value(self, of):
        dice = self.dice
        if of.is_optional and dice.random() < 0.25:
            return None
        # Each wide type gets values that its narrow one cannot hold.
        return {
            "int": lambda: dice.randrange(-(2**31), 2**31),
            "long": lambda: dice.randrange(-(2**63), 2**63),
            "float": lambda: dice.randrange(-999, 999) / 4,
            "double": dice.random,
            "decimal4": lambda: Decimal(dice.randrange(10**4)).scaleb(-2),
            "decimal12": lambda: Decimal(dice.randrange(10**12)).scaleb(-2),
            "string": lambda: dice.randbytes(3).hex(),
            "struct": lambda: self.draw_record(of.members),
            "list": lambda: [self.draw_record(of.members) for _ in range(dice.randrange(3))],
            "map": lambda: {key: self.draw_record(of.members) for key in "xy"[: dice.randrange(3)]},
        }[of.kind]()


def live(fields):
    return [each for each in fields if not each.is_removed]


def walk(fields, depth):
    for each in live(fields):
        yield each, fields, depth
        yield from walk(each.members, depth + 1)


def allows(change, target, siblings):
    return {
        "widen": target.kind in WIDER,
        "loosen": not target.is_optional,
        "remove": len(live(siblings)) > 1,
    }.get(change, True)


def declare(name, fields, as_reader):
    declared = []
    for each in fields if as_reader else live(fields):
        kind = DECIMALS.get(each.kind, each.kind)
        if each.kind in CONTAINERS:
            first_name = [*each.aliases, each.name][0]
            inner = declare(first_name.upper(), each.members, as_reader)
            kind = {"struct": inner, "list": array(inner), "map": map_of(inner)}[each.kind]
        entry = {"name": each.name, "type": kind}
        if as_reader or each.is_optional:
            entry |= {"type": optional(kind), "default": None}
        if each.aliases:
            entry["aliases"] = list(each.aliases)
        declared.append(entry)
    return record(name) | {"fields": declared}


def draw_history(dice):
    """The versions, oldest first; a schema and value for each record; and the rows they make."""
    chain = Chain(dice)
    versions, records = [], []
    for change in [None, *dice.sample(CHANGES, counts=[3] * len(CHANGES), k=3 * len(CHANGES))]:
        if change:
            chain.change(change)
        versions.append(chain.schema())
        for _ in range(4):
            records.append((versions[-1], {"id": len(records), **chain.draw_record(chain.fields)}))

    reader = chain.schema(as_reader=True)
    rows = [
        fastavro.schemaless_reader(io.BytesIO(encode(writer, value)), writer, reader)
        for writer, value in records
    ]
    return versions, records, rows


@pytest.mark.parametrize(
    ("scenario", "seed"),
    [("rest" if seed % 2 else "embedded", seed) for seed in range(6)],
    indirect=["scenario"],
)
def test_any_mix_of_compatible_versions_reads_back_whole(scenario, seed):
    dice = random.Random(seed)
    versions, records, expected = draw_history(dice)
    dice.shuffle(records)
    scenario.create_topic(2)
    scenario.register(*versions)
    scenario.start({"tasks.max": "2"})

    # A commit after every few records leaves files of many of the table's schemas.
    for count, (writer, value) in enumerate(records, 1):
        scenario.producer.send_raw(scenario.topic, [scenario.payload(writer, value)], count % 2)
        if count in (2, 8, 24, len(records)):
            scenario.await_table(count)

    # PyIceberg can turn a null list or map into an empty one, so only Java can tell.
    rows = read_rows_in_java(scenario.catalog, scenario.table_name)
    assert sorted(rows, key=lambda row: row["id"]) == expected
