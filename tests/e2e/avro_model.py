"""What a table should hold for a value that fastavro has read: the type mapping, said again."""

import io
import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import fastavro

from stack.producer import AvroSchema
from stack.tables import Row


@dataclass(eq=False)
class JsonText:
    """Equal to any string that parses to `value`."""

    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and json.loads(other) == self.value


def split_container(path: Path) -> tuple[dict[str, Any], list[bytes]]:
    """The schema of a container file, and the bytes of each record just as they were written."""
    datums = []
    with path.open("rb") as file:
        blocks = fastavro.block_reader(file)
        schema = json.loads(blocks.metadata["avro.schema"])
        for block in blocks:
            for _ in range(block.num_records):
                start = block.bytes_.tell()
                fastavro.schemaless_reader(block.bytes_, schema)
                datums.append(block.bytes_.getvalue()[start : block.bytes_.tell()])
    return schema, datums


def expected_rows(schema: dict[str, Any], datums: list[bytes]) -> Iterator[Row]:
    # fastavro would fold a duration's months into its days, so it is asked for the bytes.
    text = json.dumps(schema).replace('"logicalType": "duration"', '"isDuration": true')
    model = _Model(json.loads(text))
    for datum in datums:
        yield model.cell(model.root, fastavro.schemaless_reader(io.BytesIO(datum), model.root), ())


def assert_same_rows(actual: list[Row], expected: list[Row]) -> None:
    """Compares rows that have no key to sort by."""
    unexpected, missing = list(actual), []
    for row in expected:
        if row in unexpected:
            unexpected.remove(row)
        else:
            missing.append(row)
    assert unexpected == missing


class _Model:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._named: dict[str, Any] = {}
        self.root = fastavro.parse_schema(schema, self._named)

    def cell(self, schema: AvroSchema, value: Any, enclosing: tuple[str, ...]) -> Any:
        """`enclosing` names the records around the value: meeting one again is recursion."""
        if value is None:
            return None
        match self._resolve(schema):
            case [*branches]:
                return self._union([b for b in branches if b != "null"], value, enclosing)
            case {"connect.name": "io.debezium.data.VariableScaleDecimal"}:
                unscaled = int.from_bytes(value["value"], signed=True)
                return format(Decimal(f"{unscaled}E{-value['scale']}"), "f")
            case {"type": "record", "name": name} if name in enclosing:
                return JsonText(value)
            case {"type": "record", "name": name, "fields": fields}:
                return {
                    field["name"]: self.cell(
                        field["type"], value[field["name"]], (*enclosing, name)
                    )
                    for field in fields
                    if field["type"] != "null"
                }
            case {"type": "array", "items": items}:
                return [self.cell(items, item, enclosing) for item in value]
            case {"type": "map", "values": values}:
                return {key: self.cell(values, item, enclosing) for key, item in value.items()}
            case {"logicalType": "decimal", "precision": precision} if precision > 38:
                return f"{value:f}"
            case {"isDuration": True}:
                parts = struct.unpack("<III", value)
                return dict(zip(["months", "days", "millis"], parts, strict=True))
        return value

    def _union(self, branches: list[AvroSchema], value: Any, enclosing: tuple[str, ...]) -> Any:
        if len(branches) == 1:
            return self.cell(branches[0], value, enclosing)
        taken = next(b for b in branches if fastavro.validate(value, b, raise_errors=False))
        return {
            self._member_name(branch): self.cell(branch, value, enclosing)
            if branch is taken
            else None
            for branch in branches
        }

    def _member_name(self, branch: AvroSchema) -> str:
        branch = self._resolve(branch)
        name = branch if isinstance(branch, str) else branch.get("name", branch["type"])
        return name.rpartition(".")[2]

    def _resolve(self, schema: AvroSchema) -> AvroSchema:
        return self._named.get(schema, schema) if isinstance(schema, str) else schema
