"""Decides whether a result is one that SQL allows, given DuckDB's.

Integers, decimals and all else must be equal; floating-point numbers agree to 1e-6 relative.
Rows must come in the query's order. Only rows that tie under its ORDER BY may trade places, also
across a LIMIT.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa

Row = tuple[Any, ...]

_LIMIT = re.compile(r"\s+LIMIT\s+\d+(?:\s+OFFSET\s+(\d+))?\s*$", re.IGNORECASE)


def rows_of(table: pa.Table) -> list[Row]:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


class Expected:
    """The results that one query may give."""

    def __init__(self, oracle: duckdb.DuckDBPyConnection, sql: str) -> None:
        self._oracle = oracle
        self._sql = sql
        self.table = oracle.sql(sql).to_arrow_table()

    def difference(self, actual: pa.Table, *, short_decimals: bool = False) -> str | None:
        """How `actual` is wrong, or None if it is right.

        `short_decimals` forgives an engine that cuts quotients off at their type's last digit.
        """
        if actual.num_columns != self.table.num_columns:
            return f"{actual.num_columns} columns, expected {self.table.num_columns}"
        matcher = _Matcher(self.table.schema, actual.schema, short_decimals)
        wanted, got = rows_of(self.table), rows_of(actual)
        if len(got) != len(wanted):
            extra, missing = matcher.without(got, wanted), matcher.without(wanted, got)
            return f"{len(got)} rows, expected {len(wanted)}{_examples(extra, missing)}"
        if all(map(matcher.same, got, wanted)):
            return None
        for start, tied in self._ties:
            part = slice(max(start, 0), max(start + len(tied), 0))
            if extra := matcher.without(got[part], tied):
                missing = matcher.without(wanted[part], got[part])
                return f"wrong rows from row {part.start + 1} on{_examples(extra, missing)}"
        return None

    @cached_property
    def _ties(self) -> list[tuple[int, list[Row]]]:
        """The runs of rows that tie, before any LIMIT, each with its first position after it."""
        limit = _LIMIT.search(self._sql)
        unlimited = self._sql[: limit.start()] if limit else self._sql
        offset = int(limit[1] or 0) if limit else 0
        if not _is_ordered(unlimited):
            whole = self._oracle.sql(unlimited).to_arrow_table() if limit else self.table
            return [(0, rows_of(whole))]

        # Ties are broken once in each direction, so the sort keys need not be in the result.
        def broken(direction: str) -> list[Row]:
            rest = "".join(f", {at + 1} {direction}" for at in range(self.table.num_columns))
            return rows_of(self._oracle.sql(unlimited + rest).to_arrow_table())

        rows = broken("ASC")
        return [(run.start - offset, rows[run]) for run in _common_runs(rows, broken("DESC"))]


def _is_ordered(sql: str) -> bool:
    outermost = re.sub(r"'[^']*'|--.*", "", sql)
    while (shorter := re.sub(r"\([^()]*\)", "", outermost)) != outermost:
        outermost = shorter
    return re.search(r"\bORDER\s+BY\b", outermost, re.IGNORECASE) is not None


def _common_runs(left: Sequence[Row], right: Sequence[Row]) -> Iterator[slice]:
    """Cuts two orders of the same rows wherever both have passed the same rows."""
    balance: Counter[Row] = Counter()
    start = 0
    for at, pair in enumerate(zip(left, right, strict=True)):
        for row, step in zip(pair, (1, -1), strict=True):
            # A parallel sum's last bits change from run to run.
            key = tuple(f"{v + 0.0:.9g}" if isinstance(v, float) else v for v in row)
            balance[key] += step
            if not balance[key]:
                del balance[key]
        if not balance:
            yield slice(start, at + 1)
            start = at + 1
    if start < len(left):
        raise ValueError("the query gives DuckDB different rows from run to run")


class _Matcher:
    """Compares rows column by column, exactly or within a tolerance as their types call for."""

    def __init__(self, expected: pa.Schema, actual: pa.Schema, short_decimals: bool) -> None:
        self._exact: list[int] = []
        self._slack: dict[int, float] = {}
        for at, (wanted, got) in enumerate(zip(expected.types, actual.types, strict=True)):
            if not (pa.types.is_floating(wanted) or pa.types.is_floating(got)):
                self._exact.append(at)
            elif short_decimals and isinstance(got, pa.Decimal128Type):
                self._slack[at] = 10.0**-got.scale
            else:
                self._slack[at] = 1e-9

    def same(self, left: Row, right: Row) -> bool:
        return self._key(left) == self._key(right) and all(
            _close(left[at], right[at], slack) for at, slack in self._slack.items()
        )

    def without(self, rows: Sequence[Row], others: Sequence[Row]) -> list[Row]:
        """The rows left over after each of `others` has cancelled at most one."""
        ours, theirs = Counter(rows), Counter(others)
        candidates: defaultdict[Row, list[Row]] = defaultdict(list)
        for row in (theirs - ours).elements():
            candidates[self._key(row)].append(row)
        unmatched = []
        for row in (ours - theirs).elements():
            alike = candidates[self._key(row)]
            match = next((at for at, other in enumerate(alike) if self.same(row, other)), None)
            if match is None:
                unmatched.append(row)
            else:
                del alike[match]
        return unmatched

    def _key(self, row: Row) -> Row:
        return tuple(row[at] for at in self._exact)


def _close(left: object, right: object, slack: float) -> bool:
    if not (isinstance(left, float | int | Decimal) and isinstance(right, float | int | Decimal)):
        return left == right
    both_nan = math.isnan(left) and math.isnan(right)
    return both_nan or math.isclose(left, right, rel_tol=1e-6, abs_tol=slack)


def _examples(extra: Sequence[Row], missing: Sequence[Row]) -> str:
    def show(row: Row) -> str:
        return "(" + ", ".join("NULL" if value is None else str(value) for value in row) + ")"

    return "".join(
        f"; {len(rows)} {label}: {' '.join(map(show, rows[:3]))}"
        for label, rows in (("unexpected", extra), ("missing", missing))
        if rows
    )
