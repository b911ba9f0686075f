"""Values on their way in and out through ADBC, pandas and Polars, over TLS and with a password."""

import datetime as dt
import itertools
import threading
import uuid
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi

from harness.answers import rows_of

WALL = dt.datetime(1969, 12, 31, 23, 59, 59, 999999)
POINT = pa.struct([("x", pa.int32()), ("y", pa.string())])
# Every column type: its name in SQL, its type in Arrow, and a value.
TYPES = {
    "yes": ("boolean", pa.bool_(), True),
    "small": ("int", pa.int32(), -(2**31)),
    "big": ("bigint", pa.int64(), 2**63 - 1),
    "single": ("float", pa.float32(), 0.25),
    "wide": ("double", pa.float64(), -1e300),
    "money": ("decimal(38, 10)", pa.decimal128(38, 10), Decimal("-" + "9" * 28 + ".0123456789")),
    "words": ("string", pa.string(), 'it\'s "é" 🦀; --\n\\'),
    "bytes": ("binary", pa.binary(), b"\x00\xff'"),
    "key": ("uuid", pa.binary(16), uuid.UUID(int=2**127 + 5).bytes),
    "day": ("date", pa.date32(), dt.date(2024, 2, 29)),
    "clock": ("time", pa.time64("us"), WALL.time()),
    "wall": ("timestamp", pa.timestamp("us"), WALL),
    "moment": ("timestamptz", pa.timestamp("us", "UTC"), WALL.replace(tzinfo=dt.UTC)),
    "items": ("array<string>", pa.list_(pa.string()), ["a", None]),
    "point": ("struct<x: int, y: string>", POINT, {"x": 4, "y": None}),
    "tags": ("map<string, int>", pa.map_(pa.string(), pa.int32()), [("k", 5)]),
}
TABLE = pa.table({name: pa.array([value, None], type) for name, (_, type, value) in TYPES.items()})
CREATE = f"CREATE TABLE t ({', '.join(f'{name} {sql}' for name, (sql, _, _) in TYPES.items())})"
SELECT = "SELECT * FROM t ORDER BY small"
INSERT = f"INSERT INTO t VALUES ({', '.join('?' * len(TYPES))})"

_numbers = itertools.count()


@pytest.fixture
def linn(secure_server):
    with secure_server.connect(timeout=120) as session:
        namespace = f"data{next(_numbers)}"
        session.run(f"CREATE NAMESPACE {namespace}")
        session.run(f"USE {namespace}")
        yield session


@pytest.fixture
def cursor(linn):
    with linn.connection.cursor() as cursor:
        yield cursor


def assert_holds_every_type(linn):
    result = linn.run(SELECT)
    assert result.to_pylist() == TABLE.to_pylist()
    assert "view" not in str(result.schema.types)
    for name in TYPES.keys() - {"moment", "items", "tags"}:
        assert result.schema.field(name).type == TABLE.schema.field(name).type


def test_ingest_makes_a_table_of_every_type(linn, cursor):
    assert cursor.adbc_ingest("t", TABLE) == 2
    assert_holds_every_type(linn)


def test_a_batch_of_arrow_parameters_fills_every_type(linn, cursor):
    cursor.execute(CREATE)
    cursor.executemany(INSERT, TABLE)
    assert cursor.rowcount == 2
    assert_holds_every_type(linn)


def test_python_values_fill_every_type_and_find_their_rows(linn, cursor):
    cursor.execute(CREATE)
    # Python has no value that the driver takes for a map.
    cursor.execute(INSERT.replace("?)", "map(['k'], [5]))"), [v for _, _, v in TYPES.values()][:-1])
    cursor.execute(INSERT, [None] * len(TYPES))
    assert_holds_every_type(linn)
    for name, (_, type, value) in TYPES.items():
        if not pa.types.is_nested(type):
            found = cursor.execute(f"SELECT count(*) FROM t WHERE {name} = $1", [value])
            assert (name, found.fetchone()) == (name, (1,))


def test_pandas_reads_every_type(linn, cursor):
    cursor.adbc_ingest("t", TABLE)
    exact = pd.read_sql(SELECT, linn.connection, dtype_backend="pyarrow")
    assert pa.Table.from_pandas(exact).to_pylist() == TABLE.to_pylist()
    plain = pd.read_sql(SELECT, linn.connection)
    assert plain.isna().sum(axis="columns").tolist() == [0, len(TYPES)]
    assert plain.loc[0, ["words", "wall"]].tolist() == [TYPES["words"][2], WALL]


def test_pandas_writes_and_reads_its_own_types(linn):
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None], "Int8"),
            "kind": pd.Categorical(["a", None]),
            "Full name": ["Åse", None],
            "seen": pd.to_datetime(["2024-02-29 01:02:03.456789", None]).as_unit("ns"),
        }
    )
    for mode in ("fail", "append", "replace", "append"):
        frame.to_sql("people", linn.connection, index=False, if_exists=mode)
    first = (1, "a", "Åse", dt.datetime(2024, 2, 29, 1, 2, 3, 456789))
    assert rows_of(linn.run("SELECT * FROM people ORDER BY n")) == [first] * 2 + [(None,) * 4] * 2
    found = pd.read_sql("SELECT * FROM people WHERE n = 1", linn.connection)
    assert (list(found), len(found)) == (list(frame), 2)
    assert len(pd.read_sql("people", linn.connection)) == 4


def test_polars_writes_and_reads_every_type(linn, cursor):
    frame = pl.DataFrame(TABLE)
    assert frame.write_database("t", linn.connection, engine="adbc") == 2
    assert pl.read_database(SELECT, linn.connection).rows() == frame.rows()
    cursor.adbc_ingest("t", TABLE, mode="replace")
    assert pl.read_database(SELECT, linn.connection).rows() == frame.rows()


def test_ingest_appends_by_name_and_refuses_what_does_not_fit(linn, cursor):
    cursor.execute("CREATE TABLE t (id int NOT NULL, name string)")
    cursor.adbc_ingest("t", pa.table({"name": ["a"], "id": [1]}), mode="append")
    cursor.adbc_ingest("t", pa.table({"id": [2]}), mode="create_append")
    for mode, columns, words in [
        ("create", {"id": [3]}, "42710"),
        ("append", {"id": [3], "nmae": ["c"]}, "nmae"),
        ("append", {"id": [3, None]}, "NULL"),
        ("append", {"id": [3, 2**40]}, "SQLSTATE 22"),
    ]:
        with pytest.raises(dbapi.Error, match=words):
            cursor.adbc_ingest("t", pa.table(columns), mode=mode)
    assert rows_of(linn.run("SELECT * FROM t ORDER BY id")) == [(1, "a"), (2, None)]


def test_ingest_goes_where_it_is_told_if_the_user_may(linn, cursor, secure_server):
    rows, namespace = pa.table({"n": [1]}), linn.connection.adbc_current_db_schema
    cursor.adbc_ingest("staged", rows, temporary=True)
    assert rows_of(linn.run("SELECT n FROM staged")) == [(1,)]
    with pytest.raises(dbapi.Error, match="one empty record batch"):
        cursor.adbc_ingest("empty", pa.RecordBatchReader.from_batches(rows.schema, []))
    assert cursor.adbc_ingest("empty", rows.to_batches()[0].slice(0, 0)) == 0
    assert linn.run("SELECT * FROM empty").schema.names == ["n"]
    with secure_server.connect(user="ann") as ann, ann.connection.cursor() as hers:
        with pytest.raises(dbapi.Error, match="42P01"):
            ann.run("SELECT n FROM staged")
        with pytest.raises(dbapi.Error, match="42501"):
            hers.adbc_ingest("t", rows, catalog_name="lake", db_schema_name=namespace)
        listed = ann.connection.adbc_get_objects().read_all().to_pylist()
        assert "default" in str(listed)
        assert namespace not in str(listed)


def test_a_long_ingest_streams_and_its_refusal_arrives(linn, cursor):
    rows = pa.table({"n": pa.arange(0, 3_000_000)})
    with pytest.raises(dbapi.Error, match="42P01"):
        cursor.adbc_ingest("t", rows.to_reader(100_000), mode="append")
    assert cursor.adbc_ingest("t", rows.to_reader(100_000)) == 3_000_000
    assert rows_of(linn.run("SELECT sum(n) FROM t")) == [(2_999_999 * 3_000_000 // 2,)]


@pytest.mark.parametrize("interruption", ["cancel", "raise"])
def test_an_ingest_that_is_cut_off_commits_nothing(linn, secure_server, interruption):
    linn.run("CREATE TABLE t (n bigint)")
    namespace, batch = linn.connection.adbc_current_db_schema, pa.record_batch({"n": [1, 2]})
    with secure_server.connect() as loader, loader.connection.cursor() as cursor:

        def batches():
            yield batch
            under_way = "SELECT 1 FROM system.queries WHERE state = 'running' AND sql LIKE '--%'"
            while not linn.run(under_way):
                yield batch
            if interruption == "raise":
                raise ValueError("the source has failed")
            canceller = threading.Thread(target=cursor.adbc_cancel)
            canceller.start()
            canceller.join()
            yield batch

        reader = pa.RecordBatchReader.from_batches(batch.schema, batches())
        with pytest.raises(dbapi.Error):
            cursor.adbc_ingest("t", reader, mode="append", db_schema_name=namespace)
    assert linn.last_query()["state"] in ("cancelled", "failed")
    assert rows_of(linn.run("SELECT count(*) FROM t")) == [(0,)]
