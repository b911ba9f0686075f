"""An Iceberg table as plain values: columns by id, snapshots of rows, and references."""

import datetime as dt
from dataclasses import dataclass, field
from decimal import Decimal
from random import Random
from typing import Any

# The values of one row, by column id. A column that was added after the row is missing.
Row = dict[int, Any]
# By the value of the key column.
Rows = dict[int, Row]

KEY = 1
GROUP = 2
TYPES = ("int", "bigint", "string", "float", "decimal(7, 2)", "date", "boolean")
WIDER = {"int": "bigint", "float": "double", "decimal(7, 2)": "decimal(20, 2)"}


@dataclass(frozen=True)
class Column:
    id: int
    name: str
    type: str
    default: Any = None

    def of(self, row: Row) -> Any:
        return row.get(self.id, self.default)

    def draw(self, draw: Random) -> Any:
        """One of a few values, so that conditions and partitions find several rows."""
        n = draw.randrange(-2, 4)
        if draw.random() < 0.1:
            return None
        match self.type.partition("(")[0]:
            case "string":
                return ["", "a", "ab", "b/c", "it's", "é" * 20][n]
            case "float" | "double":
                return n / 2
            case "decimal":
                return Decimal(n * 125) / 100
            case "date":
                return dt.date(1970, 1, 1) + dt.timedelta(days=20 * n)
            case "boolean":
                return n > 0
            case _:
                return n

    def literal(self, value: Any) -> str:
        text = "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"
        return f"CAST({text} AS {self.type})"


@dataclass
class Snapshot:
    parent: int | None
    columns: list[Column]
    rows: Rows
    # Each row's id and last sequence number, once linn has given them out.
    lineage: dict[int, tuple[int, int]] = field(default_factory=dict)


@dataclass
class Model:
    version: int
    columns: list[Column] = field(
        default_factory=lambda: [
            Column(KEY, "k", "int"),
            Column(GROUP, "g", "int"),
            Column(3, "s", "string"),
        ]
    )
    # A transform with a place for the column's name, and that column's id.
    partitioning: list[tuple[str, int]] = field(default_factory=list)
    sorted_by: int | None = None
    snapshots: dict[int, Snapshot] = field(default_factory=dict)
    branches: dict[str, int] = field(default_factory=dict)
    tags: dict[str, int] = field(default_factory=dict)
    last_number: int = 3

    def fresh(self) -> int:
        """A number that no key, column or name has had."""
        self.last_number += 1
        return self.last_number

    def column(self, column_id: int) -> Column:
        return next(column for column in self.columns if column.id == column_id)

    def rows(self, branch: str) -> Rows:
        return self.snapshots[self.branches[branch]].rows if branch in self.branches else {}

    def ancestors(self, head: int | None) -> list[int]:
        """From `head` back to the first snapshot that has expired."""
        found = []
        while head is not None and head in self.snapshots:
            found.append(head)
            head = self.snapshots[head].parent
        return found

    def retained(self, retain_last: int) -> set[int]:
        """What outlasts an expiry for which every snapshot is old enough."""
        recent = (self.ancestors(head)[:retain_last] for head in self.branches.values())
        return set(self.tags.values()).union(*recent)


def shown(columns: list[Column], rows: Rows) -> list[dict[str, Any]]:
    """What `SELECT *` gives, in the order of the keys."""
    return [{column.name: column.of(rows[key]) for column in columns} for key in sorted(rows)]
