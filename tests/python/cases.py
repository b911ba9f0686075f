"""Runs a file of `tests/cases` on any session, such as one whose catalog is on another server.

It reads the records that the files about tables use: `statement ok`, `statement count`,
`statement error`, and `query` with or without `rowsort`.
"""

import re

import pytest
from adbc_driver_flightsql import dbapi

from harness.answers import rows_of
from harness.cache import CHECKOUT

WRITE_MODES = ("copy-on-write", "merge-on-read")


def records(text):
    """Each record's first line as words, its SQL, and the lines that it expects."""
    for block in text.split("\n\n"):
        lines = [line for line in block.splitlines() if not line.startswith("#")]
        if lines:
            sql, _, expected = "\n".join(lines[1:]).partition("\n----")
            yield lines[0].split(" ", 2), sql, expected.strip("\n").splitlines()


def cell(value):
    if value is None:
        return "NULL"
    return str(value).lower() if isinstance(value, bool) else str(value) or "(empty)"


def run_case(session, name, write_mode="copy-on-write", namespace="default"):
    """`namespace` is the session's own, for the statements that name `default`."""
    text = (CHECKOUT / "tests/cases" / name).read_text()
    text = text.replace("'copy-on-write'", f"'{write_mode}'")
    for words, sql, expected in records(re.sub(r"(?<=['.])default\.", f"{namespace}.", text)):
        match words:
            case ["statement", "ok"]:
                session.run(sql)
            case ["statement", "count", count]:
                with session.connection.cursor() as cursor:
                    cursor.adbc_statement.set_sql_query(sql)
                    assert cursor.adbc_statement.execute_update() == int(count), sql
            case ["statement", "error", pattern]:
                with pytest.raises(dbapi.Error) as caught:
                    session.run(sql)
                assert re.search(pattern, str(caught.value)), f"{sql}\n{caught.value}"
            case ["query", _, *order]:
                found = [[*map(cell, row)] for row in rows_of(session.run(sql))]
                found = sorted(found) if order == ["rowsort"] else found
                assert [" ".join(row) for row in found] == expected, sql
            case _:
                raise ValueError(f"{name} has a record of an unknown kind: {words}")
