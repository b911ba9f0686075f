"""Random changes leave the rows that DuckDB's leave, and take parameters as drivers send them."""

import datetime as dt
import os
import random
import re
from collections import Counter
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi

from cases import WRITE_MODES
from harness.answers import rows_of
from harness.cache import CHECKOUT
from harness.server import STRATEGIES

LAYOUTS = ["", "bucket(4, k)", "bucket(2, k), g", "g", "truncate(8, k)"]
OF_TARGET = ["t.v < 5", "t.g = 1", "t.k IS NULL", "t.v % 2 = 0", "t.v IN (SELECT w FROM u)"]
OF_SOURCE = ["s.v > 3", "s.g <> 2", "EXISTS (SELECT 1 FROM u WHERE u.w = s.v + 1)"]
FROM_TARGET = ["t.v + 1", "t.g", "NULL", "(SELECT max(w) FROM u WHERE w < t.v)"]
FROM_SOURCE = ["s.v", "s.k", "s.g * 2", "3", "(SELECT count(*) FROM u WHERE w > s.v)"]


def literal_rows(draw, keys):
    def cell(value):
        return "NULL" if draw.random() < 0.1 else str(value)

    return ", ".join(
        f"({cell(k)}, {cell(draw.randrange(3))}, {cell(draw.randrange(10))})" for k in keys
    )


def assignments(draw, values):
    columns = draw.sample(["k", "g", "v", "v"], draw.randint(1, 2))
    return ", ".join(f"{column} = {draw.choice(values)}" for column in dict.fromkeys(columns))


def merge(draw):
    inserted = ", ".join(draw.choice(FROM_SOURCE) for _ in range(2))
    kinds = {
        "MATCHED": (
            OF_TARGET + OF_SOURCE,
            [
                "DELETE",
                "UPDATE SET *",
                f"UPDATE SET {assignments(draw, FROM_TARGET + FROM_SOURCE)}",
            ],
        ),
        "NOT MATCHED": (OF_SOURCE, ["INSERT *", f"INSERT (k, g, v) VALUES (s.k, {inserted})"]),
        "NOT MATCHED BY SOURCE": (
            OF_TARGET,
            ["DELETE", f"UPDATE SET {assignments(draw, FROM_TARGET)}"],
        ),
    }
    clauses = []
    for kind in draw.sample(list(kinds), draw.randint(1, 3)):
        conditions, actions = kinds[kind]
        guards = [f" AND {draw.choice(conditions)}" for _ in range(draw.randint(0, 2))]
        for guard in guards + [""] * (not guards or draw.random() < 0.5):
            clauses.append(
                f"WHEN {kind}{guard} THEN {draw.choice([*actions, *actions, 'DO NOTHING'])}"
            )
    on = draw.choice(["", "", " AND t.g = s.g", " AND t.v <= s.v", " AND t.g = 1"])
    return f"MERGE INTO t USING s ON t.k = s.k{on} {' '.join(clauses)}"


def change(draw):
    on_target, on_source = draw.choice(OF_TARGET), draw.choice(OF_SOURCE)
    joined = f"WHERE t.k = s.k AND ({on_target} OR {on_source})"
    others = [
        f"UPDATE t SET {assignments(draw, FROM_TARGET)} WHERE {on_target}",
        f"UPDATE t SET {assignments(draw, FROM_TARGET + FROM_SOURCE)} FROM s {joined}",
        f"DELETE FROM t WHERE {on_target} AND {draw.choice(OF_TARGET)}",
        f"DELETE FROM t USING s {joined}",
    ]
    return merge(draw) if draw.random() < 0.7 else draw.choice(others)


def count_of(session, sql):
    with session.connection.cursor() as cursor:
        cursor.adbc_statement.set_sql_query(sql)
        return cursor.adbc_statement.execute_update()


@pytest.mark.parametrize("mode", WRITE_MODES)
@pytest.mark.parametrize("seed", range(int(os.environ.get("LINN_CHANGE_SEEDS", "2"))))
def test_random_changes_agree_with_duckdb(linn, mode, seed):
    draw, duck = random.Random(f"{mode} {seed}"), duckdb.connect()
    modes = "".join(f", 'write.{kind}.mode' = '{mode}'" for kind in ("merge", "update", "delete"))

    def both(sql):
        assert count_of(linn, sql) == duck.execute(sql).fetchone()[0], sql

    for table in "ts":
        layout = draw.choice(LAYOUTS)
        create = f"CREATE TABLE {table} (k int, g int, v int)"
        duck.execute(create)
        linn.run(
            f"{create} {layout and f'PARTITIONED BY ({layout})'} "
            f"TBLPROPERTIES ('format-version' = '{2 + seed % 2}'{modes})"
        )
    both("CREATE TABLE u AS SELECT w FROM (VALUES (1), (4), (4), (7)) AS v(w)")
    # The source's keys are unique, so no row is matched twice.
    both(f"INSERT INTO s VALUES {literal_rows(draw, draw.sample(range(40), 20))}")
    for step in range(12):
        if step % 3 == 0:
            both(f"INSERT INTO t VALUES {literal_rows(draw, draw.choices(range(40), k=20))}")
        sql = change(draw)
        settings = {
            "linn.join_strategy": draw.choice(STRATEGIES),
            "linn.random_plan": step % 2 * step,
        }
        with linn.using(settings):
            both(sql)
        expected = Counter(duck.execute("FROM t").fetchall())
        assert Counter(rows_of(linn.run("SELECT * FROM t"))) == expected, (sql, settings)


def test_parameters_are_values_wherever_they_stand(linn):
    linn.run("CREATE TABLE t (id int, name string, day date)")
    rows = [(n, f"it's {n}; --", dt.date(2026, 1, n)) for n in range(1, 8)]
    with linn.connection.cursor() as cursor:

        def found(sql, *values):
            cursor.execute(sql, values)
            return rows_of(cursor.fetch_arrow_table())

        def commits():
            return linn.run("SELECT * FROM t.snapshots").num_rows

        cursor.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)
        assert (cursor.rowcount, commits()) == (7, 1)
        assert found("SELECT * FROM t WHERE name = ?", rows[2][1]) == [rows[2]]
        assert found("SELECT * FROM t WHERE name = ?", rows[3][1]) == [rows[3]]
        assert found("SELECT id FROM t WHERE id IN (?, ?) ORDER BY 1", 2, 5.5) == [(2,)]
        assert found("SELECT id FROM t ORDER BY id LIMIT $2 OFFSET $1", 4, 2) == [(5,), (6,)]
        assert found("SELECT id FROM t WHERE name LIKE ? ESCAPE '!'", "%!'s 6%") == [(6,)]
        assert found("SELECT id FROM t WHERE day > ? OR id = ?", "2026-01-06", None) == [(7,)]

        cursor.executemany("DELETE FROM t WHERE id = ? OR id = ?", [(1, 2), (2, 3), (9, None)])
        assert (cursor.rowcount, commits()) == (3, 2)
        # Each UPDATE sees the one before it.
        cursor.executemany("UPDATE t SET id = id * ? WHERE id = ?", [(10, 4), (10, 40)])
        upsert = """MERGE INTO t USING (VALUES (?, ?)) AS s(id, name) ON t.id = s.id
            WHEN MATCHED THEN UPDATE SET name = s.name
            WHEN NOT MATCHED THEN INSERT (id, name) VALUES (s.id, s.name)"""
        cursor.executemany(upsert, [(8, "new"), (8, "newer")])
        assert [field.type for field in cursor.adbc_prepare(upsert)] == ["int64", "string"]
        sql = "SELECT id, name FROM t WHERE id > ? ORDER BY id"
        assert found(sql, 7) == [(8, "newer"), (400, rows[3][1])]

        with pytest.raises(dbapi.Error, match="row 2 of the batch failed, and the rows") as caught:
            cursor.executemany("UPDATE t SET id = id / ? WHERE id > 8", [(2,), (0,)])
        assert "Nothing was committed" not in str(caught.value)
        assert found(sql, 8) == [(200, rows[3][1])]


def test_an_upload_loses_no_digit(linn):
    def upload(digits):
        return pa.table({"n": pa.array([Decimal("9" * digits)], pa.decimal256(digits, 0))})

    with linn.connection.cursor() as cursor:
        with pytest.raises(dbapi.Error, match=r"column `n`.*at most 38 digits"):
            cursor.adbc_ingest("t", upload(39))
        cursor.adbc_ingest("t", upload(38))
    assert rows_of(linn.run("SELECT n FROM t")) == [(10**38 - 1,)]


def test_the_examples_of_the_manual_run(linn):
    page = (CHECKOUT / "docs/writing.md").read_text()
    for sql in "".join(re.findall(r"```sql\n(.*?)```", page, re.DOTALL)).split(";\n")[:-1]:
        linn.run(sql)
    found = rows_of(linn.run("SELECT * FROM stock ORDER BY item"))
    assert found == [("nail", 2, 0), ("nut", 1, 38), ("rivet", 1, 9)]
