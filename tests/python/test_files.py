"""Files by path: DuckDB reads what linn copies out, and linn reads what DuckDB writes."""

import pytest

from harness import oracle
from harness.answers import rows_of
from harness.server import quote

ROWS = """
SELECT * FROM (VALUES
  (1, true, 1.5, 'plain', DATE '2024-02-29', TIMESTAMP '2024-02-29 23:59:59.123456'),
  (2, false, -1e300, 'a "quoted", two-line
text', DATE '0001-01-01', TIMESTAMP '1969-12-31 00:00:00'),
  (9007199254740993, NULL, 0.1, 'ünïcödé; \\ 🦆', NULL, NULL),
  (4, true, NULL, NULL, DATE '9999-12-31', TIMESTAMP '2262-04-12 00:00:00')
) AS v(id, flag, ratio, note, day, moment)
"""
NAMES = ["t.parquet", "t.csv", "t.tsv", "t.csv.gz", "t.csv.zst", "t.json", "t.json.gz"]


@pytest.fixture
def duck():
    with oracle.connect({}, threads=1) as connection:
        yield connection


@pytest.mark.parametrize("name", NAMES)
def test_duckdb_reads_what_linn_writes(linn, duck, tmp_path, name):
    path = quote(tmp_path / name)
    linn.run(f"COPY ({ROWS}) TO {path}")
    duck.execute(f"CREATE TABLE t AS {ROWS} LIMIT 0; INSERT INTO t FROM {path}")
    assert duck.sql("FROM t ORDER BY id").fetchall() == duck.sql(f"{ROWS} ORDER BY id").fetchall()


@pytest.mark.parametrize("name", NAMES)
def test_linn_reads_what_duckdb_writes(linn, duck, tmp_path, name):
    path = quote(tmp_path / name)
    duck.execute(f"COPY ({ROWS}) TO {path}")
    expected = duck.sql(f"{ROWS} ORDER BY id").fetchall()
    assert rows_of(linn.run(f"SELECT * FROM {path} ORDER BY id")) == expected


@pytest.mark.parametrize("name", ["t.parquet", "t.json"])
def test_nested_values_go_both_ways(linn, duck, tmp_path, name):
    rows = "SELECT [1, NULL, 3] AS list, {'x': 'a', 'ys': [{'y': 1}, {'y': 2}]} AS struct"
    theirs, ours = quote(tmp_path / f"duckdb-{name}"), quote(tmp_path / name)
    duck.execute(f"COPY ({rows}) TO {theirs}")
    linn.run(f"COPY (SELECT * FROM {theirs}) TO {ours}")
    assert duck.sql(f"FROM {ours}").fetchall() == duck.sql(rows).fetchall()


def test_a_large_file_with_quoted_line_breaks_is_shared_among_executors(linn, duck, tmp_path):
    path = quote(tmp_path / "large.csv")
    rows = "(SELECT i, repeat(i || ',x' || chr(10), i % 90) AS note FROM range(1, 60001) r(i))"
    duck.execute(f"COPY {rows} TO {path}")
    digest = "SELECT count(*), sum(i), sum(length(note)) FROM "
    assert rows_of(linn.run(digest + path)) == duck.sql(digest + rows).fetchall()
    assert linn.last_query()["executor_tasks"] > 1
