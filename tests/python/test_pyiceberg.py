"""linn and PyIceberg read each other's tables, and agree on which partition a row is in."""

import datetime as dt
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_flightsql import dbapi
from pyiceberg import transforms
from pyiceberg.conversions import from_bytes
from pyiceberg.expressions import EqualTo
from pyiceberg.expressions.literals import literal
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestWriterV2,
)
from pyiceberg.typedef import Record
from pyiceberg.types import LongType, StringType

from harness.answers import rows_of
from harness.server import quote

MOMENTS = [
    dt.datetime(1969, 12, 31, 23, 59, 59, 999999),
    dt.datetime(1970, 1, 1),
    dt.datetime(2024, 2, 29, 12, 30),
    dt.datetime(2024, 2, 29, 13),
]
# Each column's SQL type, Arrow type and values. The last row is all NULL.
COLUMNS = {
    "i": ("int", pa.int32(), [-11, 0, 34, 2**31 - 1]),
    "l": ("bigint", pa.int64(), [-1, 10, 34, 2**62]),
    "m": ("decimal(9,2)", pa.decimal128(9, 2), map(Decimal, ["-0.05", "0", "14.20", "1.28"])),
    "wide": ("decimal(38,4)", pa.decimal128(38, 4), map(Decimal, ["-1e20", "0", "1e-4", "1e33"])),
    "s": ("string", pa.string(), ["", "a/b=c d%", "éé€ß", "a string longer than any bound"]),
    "bin": ("binary", pa.binary(), [b"", b"\x00\x01\x02\x03", b"\xff" * 20, b"a"]),
    "d": ("date", pa.date32(), [moment.date() for moment in MOMENTS]),
    "t": ("time", pa.time64("us"), [moment.time() for moment in MOMENTS]),
    "ts": ("timestamp", pa.timestamp("us"), MOMENTS),
    "tz": ("timestamptz", pa.timestamp("us", "UTC"), [m.replace(tzinfo=dt.UTC) for m in MOMENTS]),
    "b": ("boolean", pa.bool_(), [True, False, True, True]),
    "f": ("float", pa.float32(), [-1.5, 0.0, 0.25, 1e10]),
    # PyIceberg loses a double partition value's digits beyond those of a float.
    "dbl": ("double", pa.float64(), [-1.5, 0.0, 0.125, 2.0**100]),
}
ROWS = pa.table(
    {"id": pa.array(range(5), pa.int64())}
    | {name: pa.array([*values, None], type_) for name, (_, type_, values) in COLUMNS.items()}
)
# Each transform's SQL, its PyIceberg form, and the columns that it applies to.
TRANSFORMS = [
    ("{}", transforms.IdentityTransform(), " ".join(COLUMNS)),
    ("bucket(16, {})", transforms.BucketTransform(16), "i l m wide s bin d t ts tz"),
    ("truncate(3, {})", transforms.TruncateTransform(3), "i l m wide s bin"),
    ("years({})", transforms.YearTransform(), "d ts tz"),
    ("months({})", transforms.MonthTransform(), "d ts tz"),
    ("days({})", transforms.DayTransform(), "d ts tz"),
    ("hours({})", transforms.HourTransform(), "ts tz"),
]
every_partitioning = pytest.mark.parametrize(
    ("spec", "transform", "column"),
    [
        pytest.param(sql.format(column), transform, column, id=sql.format(column))
        for sql, transform, columns in TRANSFORMS
        for column in columns.split()
    ],
)


@pytest.fixture
def source(tmp_path):
    """`ROWS` as an item of FROM."""
    pq.write_table(ROWS, tmp_path / "rows.parquet")
    return quote(tmp_path / "rows.parquet")


def in_order(table):
    return rows_of(table.sort_by("id"))


def stored_form(value, iceberg_type):
    """A Python value as PyIceberg's transforms take it: dates and times as counts."""
    if isinstance(value, dt.date | dt.time):
        return literal(value.isoformat()).to(iceberg_type).value
    return value


@every_partitioning
def test_pyiceberg_reads_what_linn_wrote(linn, catalog, namespace, source, spec, transform, column):
    declared = ", ".join(f"{name} {sql}" for name, (sql, _, _) in COLUMNS.items())
    linn.run(f"CREATE TABLE t (id bigint, {declared}) PARTITIONED BY ({spec})")
    linn.run(f"INSERT INTO t SELECT * FROM {source}")

    table = catalog.load_table((namespace, "t"))
    assert [field.transform for field in table.spec().fields] == [transform]
    assert in_order(table.scan().to_arrow()) == rows_of(ROWS)

    # One file for each partition, under the value that PyIceberg computes.
    iceberg_type = table.schema().find_type(column)
    partition_of = transform.transform(iceberg_type)
    values = [stored_form(value, iceberg_type) for value in ROWS[column].to_pylist()]
    files = [(task.file.partition[0], task.file.record_count) for task in table.scan().plan_files()]
    assert Counter(files) == Counter(Counter(map(partition_of, values)).items())

    # PyIceberg prunes by linn's partition summaries and bounds.
    for row, value in enumerate(values[:-1]):
        found = table.scan(EqualTo(column, value), selected_fields=("id",)).to_arrow()
        assert row in found["id"].to_pylist()


@every_partitioning
def test_linn_reads_what_pyiceberg_wrote(linn, catalog, namespace, source, spec, transform, column):
    if spec == "bucket(16, t)":
        pytest.skip("PyIceberg cannot write buckets of a time column")
    table = catalog.create_table((namespace, "t"), ROWS.schema)
    with table.update_spec() as update:
        update.add_field(column, transform)
    table.append(ROWS)

    assert in_order(linn.run("SELECT * FROM t")) == rows_of(ROWS)
    # The join loses rows if it takes the two engines' partitions to be alike and they are not.
    linn.run(f"CREATE TABLE own PARTITIONED BY ({spec}) AS SELECT * FROM {source}")
    linn.set({"linn.join_strategy": "colocated"})
    pairs = linn.run(f"SELECT t.id, own.id FROM t JOIN own ON t.{column} = own.{column}")
    values = list(enumerate(ROWS[column].to_pylist()[:-1]))
    assert sorted(rows_of(pairs)) == [(a, b) for a, x in values for b, y in values if x == y]


def test_nested_columns_cross_in_both_directions(linn, catalog, namespace):
    rows = pa.table(
        {
            "id": [0, 1, 2],
            "tags": [["a", None], [], None],
            "point": [{"x": 1, "label": "one"}, {"x": None, "label": ""}, None],
            "counts": pa.array([[("a", 1)], [], None], pa.map_(pa.string(), pa.int64())),
        }
    )
    catalog.create_table((namespace, "theirs"), rows.schema).append(rows)
    assert in_order(linn.run("SELECT * FROM theirs")) == rows_of(rows)
    linn.run("CREATE TABLE ours AS SELECT * FROM theirs")
    assert in_order(catalog.load_table((namespace, "ours")).scan().to_arrow()) == rows_of(rows)


def test_files_are_zstd_with_field_ids_and_statistics(linn, catalog, namespace):
    linn.run("CREATE TABLE t (id bigint, s string)")
    linn.run("INSERT INTO t VALUES (7, 'b'), (-2, NULL), (3, 'a')")
    (task,) = catalog.load_table((namespace, "t")).scan().plan_files()
    file = task.file
    assert [from_bytes(LongType(), b[1]) for b in (file.lower_bounds, file.upper_bounds)] == [-2, 7]
    assert dict(file.null_value_counts) == {1: 0, 2: 1}
    parquet = pq.ParquetFile(file.file_path.removeprefix("file://"))
    assert [field.metadata[b"PARQUET:field_id"] for field in parquet.schema_arrow] == [b"1", b"2"]
    assert parquet.metadata.row_group(0).column(0).compression == "ZSTD"


def test_the_two_engines_take_turns_on_one_table(linn, catalog, namespace):
    linn.run("CREATE TABLE t (id bigint) PARTITIONED BY (bucket(4, id))")
    linn.run("INSERT INTO t VALUES (1), (2)")
    table = catalog.load_table((namespace, "t"))
    table.append(pa.table({"id": [3, 4]}))
    table.delete(EqualTo("id", 2))
    linn.run("ALTER TABLE t REPLACE PARTITION FIELD bucket(4, id) WITH bucket(8, id)")
    linn.run("INSERT INTO t SELECT id + 10 FROM t")
    expected = [(1,), (3,), (4,), (11,), (13,), (14,)]
    assert in_order(linn.run("SELECT * FROM t")) == expected
    assert in_order(table.refresh().scan().to_arrow()) == expected


def test_columns_are_found_by_id_after_pyiceberg_changes_the_schema(linn, catalog, namespace):
    first = pa.table({"id": pa.array([1], pa.int32()), "a": ["old a"], "b": ["old b"]})
    table = catalog.create_table((namespace, "t"), first.schema)
    table.append(first)
    table.update_schema().delete_column("a").update_column("id", LongType()).commit()
    table.update_schema().rename_column("b", "a").commit()
    table.update_schema().add_column("b", StringType()).commit()
    table.append(pa.table({"id": [2**40], "a": ["new a"], "b": ["new b"]}))
    assert in_order(linn.run("SELECT * FROM t")) == [(1, "old b", None), (2**40, "new a", "new b")]
    assert rows_of(linn.run("SELECT id FROM t WHERE a = 'old b' AND b IS NULL")) == [(1,)]


class DeletesManifestWriter(ManifestWriterV2):
    """PyIceberg reads delete files but has no writer for their manifests."""

    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def test_position_deletes_without_field_ids_or_bounds_apply(
    linn, catalog, namespace, tmp_path, monkeypatch
):
    table = catalog.create_table((namespace, "t"), pa.schema({"id": pa.int64()}))
    table.append(pa.table({"id": [1, 2]}))
    (task,) = table.scan().plan_files()
    path = tmp_path / "deletes.parquet"
    pq.write_table(pa.table({"file_path": [task.file.file_path], "pos": [0]}), path)
    deletes = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=path.as_uri(),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=path.stat().st_size,
    )
    deletes.spec_id = 0
    monkeypatch.setattr("pyiceberg.manifest.ManifestWriterV2", DeletesManifestWriter)
    with table.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(deletes)
    assert table.scan().to_arrow()["id"].to_pylist() == [2]

    assert rows_of(linn.run("SELECT id FROM t")) == [(2,)]
    assert rows_of(linn.run("SELECT count(*), min(id) FROM t")) == [(1, 2)]


def test_added_files_keep_their_columns_when_names_are_swapped(linn, catalog, namespace, tmp_path):
    rows = pa.table({"a": [1], "b": [2], "c": [3], "s": [{"x": 4}]})
    pq.write_table(rows, tmp_path / "plain.parquet")
    catalog.create_table((namespace, "t"), rows.schema).add_files([str(tmp_path / "plain.parquet")])
    changes = ["RENAME COLUMN a TO d", "RENAME COLUMN b TO a", "RENAME COLUMN d TO b"]
    changes += ["RENAME COLUMN s.x TO y", "DROP COLUMN c", "ADD COLUMN c bigint"]
    for change in changes:
        linn.run(f"ALTER TABLE t {change}")
    expected = [{"b": 1, "a": 2, "s": {"y": 4}, "c": None}]
    assert linn.run("SELECT * FROM t").to_pylist() == expected
    assert catalog.load_table((namespace, "t")).scan().to_arrow().to_pylist() == expected


def test_an_upgrade_from_version_1_keeps_tags(linn, catalog, namespace):
    schema = pa.schema({"id": pa.int64()})
    table = catalog.create_table((namespace, "t"), schema, properties={"format-version": "1"})
    table.append(pa.table({"id": [1]}))
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "first").commit()
    table.append(pa.table({"id": [2]}))
    assert rows_of(linn.run("SELECT id FROM t VERSION AS OF 'first'")) == [(1,)]
    with pytest.raises(dbapi.Error, match="needs Iceberg format version 2"):
        linn.run("ALTER TABLE t ADD COLUMN n int")
    linn.run("ALTER TABLE t SET TBLPROPERTIES ('format-version' = '2')")
    linn.run("DELETE FROM t WHERE id = 1")
    assert rows_of(linn.run("SELECT id FROM t VERSION AS OF 'first'")) == [(1,)]
    assert table.refresh().scan().to_arrow()["id"].to_pylist() == [2]
    assert set(table.refs()) == {"main", "first"}
