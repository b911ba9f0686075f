"""Python's ADBC driver, used as its manual shows."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi

from harness.answers import rows_of


def count(linn):
    return rows_of(linn.run("SELECT count(*) FROM t"))[0][0]


def test_a_query_gives_typed_values(linn):
    with linn.connection.cursor() as cursor:
        cursor.execute(
            "SELECT 7 / 2 AS i, 1.50 AS m, 'é' AS s, DATE '2024-02-29' AS d, "
            "TIMESTAMP '1969-12-31 23:59:59.999999' AS ts, CAST(NULL AS double) AS f"
        )
        assert [column[0] for column in cursor.description] == ["i", "m", "s", "d", "ts", "f"]
        moment = dt.datetime(1969, 12, 31, 23, 59, 59, 999999)
        assert cursor.fetchall() == [(3, Decimal("1.50"), "é", dt.date(2024, 2, 29), moment, None)]


def test_an_empty_result_has_its_columns(linn):
    result = linn.run("SELECT i FROM generate_series(1, 3) AS s(i) WHERE i > 3")
    assert (result.num_rows, result.schema.names, result.schema.types) == (0, ["i"], [pa.int64()])


def test_a_result_larger_than_one_message_arrives_whole_and_in_order(linn):
    result = linn.run(
        "SELECT i, repeat('x', 2000) AS s FROM generate_series(1, 20000) AS s(i) ORDER BY i DESC"
    )
    assert result["i"].to_pylist() == list(range(20000, 0, -1))


def test_a_write_has_committed_when_execute_returns(linn, server, namespace):
    linn.run("CREATE TABLE t (id bigint)")
    with linn.connection.cursor() as cursor, server.connect() as other:
        cursor.execute("INSERT INTO t VALUES (1), (2)")
        assert cursor.rowcount == 2
        assert rows_of(other.run(f"SELECT sum(id) FROM {namespace}.t")) == [(3,)]


def test_a_write_runs_once_for_each_call(linn):
    linn.run("CREATE TABLE t (id bigint)")
    with linn.connection.cursor() as cursor:
        for calls in (1, 2):
            cursor.execute("INSERT INTO t VALUES (1)")
            cursor.fetchall()
            assert count(linn) == calls
        cursor.executescript("INSERT INTO t VALUES (1)")
    assert count(linn) == 3


def test_a_failed_write_raises_without_a_fetch_and_changes_nothing(linn):
    linn.run("CREATE TABLE t AS SELECT 1 AS id")
    with linn.connection.cursor() as cursor, pytest.raises(dbapi.Error, match="22012"):
        cursor.execute("INSERT INTO t SELECT 1 / (i - 30000) FROM generate_series(1, 40000) s(i)")
    assert count(linn) == 1


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT * FORM orders", ["42601", "FORM"]),
        ("SELECT * FROM odrers", ["42P01", "odrers", "orders"]),
        ("SELECT amuont FROM orders", ["42703", "amuont", "amount"]),
        ("SELECT amount + 9223372036854775807 FROM orders", ["22003", "overflow"]),
    ],
)
def test_an_error_has_its_sqlstate_and_leaves_the_connection_usable(linn, sql, words):
    linn.run("CREATE TABLE orders AS SELECT CAST(5 AS bigint) AS amount")
    with pytest.raises(dbapi.Error) as raised:
        linn.run(sql)
    assert [word for word in words if word not in str(raised.value)] == []
    assert rows_of(linn.run("SELECT amount FROM orders")) == [(5,)]


def test_each_connection_is_a_session_of_its_own(linn, server):
    linn.set({"linn.join_strategy": "broadcast"})
    with server.connect() as other:
        assert "auto" in rows_of(other.run("SHOW linn.join_strategy"))[0]
    assert "broadcast" in rows_of(linn.run("SHOW linn.join_strategy"))[0]


def test_closing_a_cursor_cancels_its_query(linn):
    with linn.connection.cursor() as cursor:
        cursor.execute("SELECT i FROM generate_series(1, 100000000000) AS s(i)")
        assert cursor.fetchone() is not None
    assert linn.last_query()["state"] == "cancelled"
