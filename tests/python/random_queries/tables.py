"""Random tables: their columns, rows, layouts and histories."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from random import Random

from random_queries.values import LITERALS, Type

# Tables share column names, which is what USING needs. `id` is unique and never NULL.
_COLUMNS = {
    "id": (Type.INT, ["int", "bigint"]),
    "k": (Type.INT, ["int", "bigint"]),
    "j": (Type.INT, ["int", "bigint"]),
    "s": (Type.STRING, ["varchar"]),
    "d": (Type.DATE, ["date"]),
    "m": (Type.DECIMAL, ["decimal(9,2)", "decimal(9,2)", "decimal(12,3)"]),
    "f": (Type.DOUBLE, ["double"]),
    "ts": (Type.TIMESTAMP, ["timestamp"]),
    "b": (Type.BOOLEAN, ["boolean"]),
}
_BUCKETS = [f"bucket({count}, {{}})" for count in (2, 3, 4, 4, 6, 8)]
_TRANSFORMS = {
    Type.INT: ["{}", "truncate(2, {})", "truncate(4, {})", *_BUCKETS],
    Type.STRING: ["{}", "truncate(1, {})", "truncate(2, {})", *_BUCKETS[:3]],
    Type.DECIMAL: ["{}", "truncate(50, {})", *_BUCKETS[:3]],
    Type.DATE: ["{}", "years({})", "months({})", "days({})", *_BUCKETS[:2]],
    Type.TIMESTAMP: ["{}", "years({})", "months({})", "days({})", "hours({})", *_BUCKETS[:2]],
    Type.BOOLEAN: ["{}"],
}
# More rows than one batch holds.
_LARGE = 10_000
# Larger tables are computed from a series rather than listed row by row.
_MOST_LISTED = 150
_SMALL_ROW_GROUPS = "TBLPROPERTIES ('write.parquet.row-group-size-bytes' = '8192')"


@dataclass(frozen=True)
class Column:
    name: str
    type: Type
    declared: str


@dataclass(frozen=True)
class Insert:
    """Rows of expressions. With `series`, there is one, which is repeated over `i`."""

    rows: Sequence[Sequence[str]]
    series: int = 0


@dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[Column]
    partitioning: Sequence[str]
    # What happens after CREATE TABLE: inserts, and statements that only linn runs.
    history: Sequence[Insert | str]

    @property
    def size(self) -> int:
        return sum(s.series or len(s.rows) for s in self.history if isinstance(s, Insert))

    def script(self, *, layout: bool) -> Iterator[str]:
        """The statements that make the table, with or without those that only linn knows."""
        columns = ", ".join(f"{column.name} {column.declared}" for column in self.columns)
        create = f"CREATE TABLE {self.name} ({columns})"
        if layout and self.partitioning:
            create += f" PARTITIONED BY ({', '.join(self.partitioning)})"
        if layout and self.size > _MOST_LISTED:
            create += f" {_SMALL_ROW_GROUPS}"
        yield create
        for step in self.history:
            if isinstance(step, Insert):
                rows = [", ".join(row) for row in step.rows]
                yield f"INSERT INTO {self.name} " + (
                    f"SELECT {rows[0]} FROM generate_series(1, {step.series}) AS s(i)"
                    if step.series
                    else "VALUES " + ", ".join(f"({row})" for row in rows)
                )
            elif layout:
                yield step

    def only_columns(self, positions: Sequence[int]) -> "Table":
        history = [
            replace(step, rows=[[row[at] for at in positions] for row in step.rows])
            if isinstance(step, Insert)
            else step
            for step in self.history
        ]
        return replace(self, columns=[self.columns[at] for at in positions], history=history)


def random_tables(rng: Random) -> list[Table]:
    sizes = [rng.choice([0, 1, 3]), 8, 15, rng.choice([15, 30]), 30, rng.choice([60, 150, _LARGE])]
    # Most tables are laid out by the same column, so that many joins can be co-located.
    favourite = rng.choice(["k", "k", "k", "k", "j", "id", "id", "s", "d", "m", "ts"])
    sorted_share = rng.choice([0.1, 0.1, 0.8])
    if sorted_share > 0.5:
        # Key ranges are cut from row groups, so these tables need several.
        sizes[-2:] = [_LARGE // 4, _LARGE]
    return [
        _table(rng, f"t{number}", size, favourite, sorted_share)
        for number, size in enumerate(sizes)
    ]


def _table(rng: Random, name: str, size: int, favourite: str, sorted_share: float) -> Table:
    names = [n for n in _COLUMNS if n in ("id", "k", "j", favourite) or rng.random() < 0.7]
    rng.shuffle(names)
    columns = [Column(n, _COLUMNS[n][0], rng.choice(_COLUMNS[n][1])) for n in names]
    inserts = (_series_inserts if size > _MOST_LISTED else _listed_inserts)(rng, columns, size)

    candidates = [column for column in columns if column.type in _TRANSFORMS]
    rng.shuffle(candidates)
    if rng.random() < 0.8:
        candidates.sort(key=lambda column: column.name != favourite)
    fields = [_partition_field(rng, column, size) for column in candidates]
    is_sorted = rng.random() < sorted_share
    width = rng.choice([0, 0, 1] if is_sorted else [0, 1, 1, 1, 2])
    partitioning, spare = fields[:width], fields[width:]

    current = list(partitioning)
    history: list[Insert | str] = []
    for insert in inserts:
        history.append(insert)
        if spare and rng.random() < 0.15:
            history.append(f"ALTER TABLE {name} {_evolve(rng, current, spare.pop(0))}")
    if is_sorted:
        key = favourite if rng.random() < 0.8 else rng.choice(names)
        key += rng.choice(["", "", "", " DESC", " NULLS LAST", " NULLS FIRST"])
        # Files that were written before the order was set claim none.
        at = 0 if rng.random() < 0.8 else rng.randint(0, len(history))
        history.insert(at, f"ALTER TABLE {name} WRITE ORDERED BY {key}")
    if rng.random() < 0.4:
        # Not always last, so that some statistics are stale.
        at = rng.choice([len(history), rng.randint(0, len(history))])
        history.insert(at, f"ANALYZE TABLE {name}")
    return Table(name, columns, partitioning, history)


def _partition_field(rng: Random, column: Column, size: int) -> str:
    many_values = column.name == "id" or (size > _MOST_LISTED and column.name == "k")
    return rng.choice(_BUCKETS if many_values else _TRANSFORMS[column.type]).format(column.name)


def _evolve(rng: Random, current: list[str], unused: str) -> str:
    """One change of the spec, which is also made to `current`."""
    change = rng.choice(["ADD", "DROP", "REPLACE", "REPLACE"]) if current else "ADD"
    if change == "ADD":
        current.append(unused)
        return f"ADD PARTITION FIELD {unused}"
    old = current.pop(rng.randrange(len(current)))
    if change == "DROP":
        return f"DROP PARTITION FIELD {old}"
    if old.startswith("bucket("):
        count, column = old.removeprefix("bucket(").split(",")
        unused = f"bucket({int(count) * 2},{column}"
    current.append(unused)
    return f"REPLACE PARTITION FIELD {old} WITH {unused}"


def _listed_inserts(rng: Random, columns: Sequence[Column], size: int) -> list[Insert]:
    rows = list(zip(*(_values(rng, column, size) for column in columns), strict=True))
    cuts = sorted({0, size, *(rng.randint(0, size) for _ in range(rng.randint(0, 2)))})
    return [Insert(rows[start:end]) for start, end in pairwise(cuts)]


def _values(rng: Random, column: Column, size: int) -> list[str]:
    if column.name == "id":
        return [str(number) for number in range(size)]
    domain = LITERALS[column.type]
    if column.type is Type.DOUBLE and rng.random() < 0.15:
        domain = [*domain, "CAST('NaN' AS double)"]
    domain = rng.sample(domain, rng.randint(max(2, len(domain) // 2), len(domain)))
    frequent = rng.choice([0, 0, 0, 0.5])
    nulls = rng.choices([0, 0.1, 0.4, 1], weights=[8, 12, 3, 0.5])[0]
    values = [domain[0] if rng.random() < frequent else rng.choice(domain) for _ in range(size)]
    if rng.random() < 0.25:
        # Files then have narrow bounds, which pruning can use.
        values.sort()
    return ["NULL" if rng.random() < nulls else value for value in values]


def _series_inserts(rng: Random, columns: Sequence[Column], size: int) -> list[Insert]:
    def expression(column: Column, number: int) -> str:
        if column.name == "id":
            return f"i * {count} + {number}"
        if column.name == "k":
            frequent = rng.choice(["WHEN i % 2 = 0 THEN 3 ", "WHEN i % 2 = 0 THEN NULL ", ""])
            return f"CASE {frequent}WHEN i % 97 = 0 THEN NULL ELSE i * 7 % 1009 - 5 END"
        domain = LITERALS[column.type]
        cases = " ".join(f"WHEN {at} THEN {value}" for at, value in enumerate(domain))
        return f"CASE i / {rng.choice([1, 3, 700])} % {len(domain) + 1} {cases} END"

    count = rng.choice([1, 1, 2])
    return [
        Insert([[expression(column, number) for column in columns]], series=size // count)
        for number in range(count)
    ]
