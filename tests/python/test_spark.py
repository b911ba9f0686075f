"""linn and Spark make the same changes to twin tables, and each reads what the other wrote."""

import datetime as dt
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_flightsql import dbapi

from harness.answers import rows_of
from harness.server import quote

COLUMNS = "id int, shop string, price float, amount decimal(5,2), at struct<x: int, y: string>"
ROWS = (
    "SELECT CAST(n AS int) AS id, CASE WHEN n % 5 > 0 THEN concat('s', n % 2) END AS shop, "
    "CAST(n * 0.5 AS float) AS price, CAST(n * 1.25 AS decimal(5,2)) AS amount, "
    "named_struct('x', CAST(n AS int), 'y', 'old') AS at FROM (VALUES {}) AS v(n)"
)


def rows(numbers):
    return ROWS.format(", ".join(f"({n})" for n in numbers))


# The engines read after each entry. Every statement means the same in both.
CHANGES = [
    [f"INSERT INTO {{t}} {rows(range(40))}"],
    ["DELETE FROM {t} WHERE id % 7 = 0"],
    ["UPDATE {t} SET price = price + 1 WHERE id % 4 = 1"],
    [
        f"MERGE INTO {{t}} t USING ({rows(range(30, 50))}) s ON t.id = s.id "
        "WHEN MATCHED AND s.id % 3 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET t.shop = 'moved' "
        "WHEN NOT MATCHED THEN INSERT * WHEN NOT MATCHED BY SOURCE AND t.id < 3 THEN DELETE"
    ],
    ["ALTER TABLE {t} CREATE TAG merged", "DELETE FROM {t} WHERE shop = 'moved'"],
    [
        "ALTER TABLE {t} ADD COLUMN note string AFTER id",
        "ALTER TABLE {t} ADD COLUMN at.z bigint FIRST",
        "ALTER TABLE {t} RENAME COLUMN at.y TO w",
        "ALTER TABLE {t} ALTER COLUMN id TYPE bigint",
        "ALTER TABLE {t} ALTER COLUMN price TYPE double",
        "ALTER TABLE {t} ALTER COLUMN amount TYPE decimal(20,2)",
        "ALTER TABLE {t} ALTER COLUMN amount FIRST",
        "ALTER TABLE {t} DROP COLUMN at.x",
    ],
    ["UPDATE {t} SET note = 'new', id = id + 5000000000 WHERE id % 6 = 2"],
    [
        "ALTER TABLE {t} REPLACE PARTITION FIELD bucket(2, id) WITH truncate(20, id)",
        "ALTER TABLE {t} DROP COLUMN price",
        "ALTER TABLE {t} ADD COLUMN price int",
        "INSERT INTO {t} (id, shop, price) VALUES (100, 's0', 1), (101, NULL, 2)",
        "DELETE FROM {t} WHERE id IN (4, 101)",
    ],
    ["CALL system.rewrite_data_files(table => '{t}', options => map('rewrite-all', 'true'))"],
    [
        "CALL system.rewrite_manifests(table => '{t}')",
        "CALL system.expire_snapshots('{t}', older_than => TIMESTAMP '2999-01-01 00:00:00')",
    ],
    ["INSERT OVERWRITE {t} SELECT * FROM {t} WHERE id % 2 = 1"],
    ["TRUNCATE TABLE {t}"],
    ["CREATE OR REPLACE TABLE {t} USING iceberg AS SELECT CAST(1 AS bigint) AS id, 'b' AS other"],
]
MODES = {
    "copy-on-write": (2, "copy-on-write"),
    "position deletes": (2, "merge-on-read"),
    "deletion vectors": (3, "merge-on-read"),
}


def properties(mode):
    version, how = MODES[mode]
    modes = "".join(f", 'write.{kind}.mode' = '{how}'" for kind in ("delete", "update", "merge"))
    return f"TBLPROPERTIES ('format-version' = '{version}'{modes})"


def plain(value):
    """One form for what Spark and Arrow give for the same value."""
    if isinstance(value, dict):
        return sorted((str(key), plain(item)) for key, item in value.items()) or None
    if isinstance(value, list):
        return [plain(item) for item in value] or None
    if isinstance(value, dt.datetime):
        return value.astimezone(dt.UTC)
    return bytes(value) if isinstance(value, bytearray) else value


def in_any_order(records):
    return sorted(([(k, plain(v)) for k, v in record.items()] for record in records), key=repr)


def from_arrow(table):
    return in_any_order(table.to_pylist(maps_as_pydicts="strict"))


class Engines:
    def __init__(self, linn, spark):
        self.linn, self.spark = linn, spark

    def agreed(self, sql):
        """The rows that both engines give."""
        theirs = in_any_order(row.asDict(recursive=True) for row in self.spark.sql(sql).collect())
        assert from_arrow(self.linn.run(sql)) == theirs, sql
        return theirs

    def values(self, sql):
        return sorted(tuple(value for _, value in row) for row in self.agreed(sql))


@pytest.fixture
def both(linn, spark_session, namespace):
    spark_session.sql(f"USE lake.{namespace}")
    return Engines(linn, spark_session)


def change_twins(both, namespace, mode, changes, open_table):
    """Makes the changes with linn to `ours` and with Spark to `theirs`."""
    layout = f"USING iceberg PARTITIONED BY (shop, bucket(2, id)) {properties(mode)}"
    create = f"CREATE TABLE {{t}} ({COLUMNS}) {layout}"
    for statements in [[create], *changes]:
        for sql in statements:
            both.linn.run(sql.format(t=f"{namespace}.ours"))
            both.spark.sql(sql.format(t=f"{namespace}.theirs")).collect()
        expected = both.agreed("SELECT * FROM theirs")
        assert both.agreed("SELECT * FROM ours") == expected, statements
        assert from_arrow(open_table("ours").scan().to_arrow()) == expected, statements
        assert both.linn.run("SELECT count(*) FROM theirs")[0][0].as_py() == len(expected)


@pytest.mark.parametrize("mode", MODES)
def test_every_kind_of_change(both, catalog, namespace, mode):
    change_twins(both, namespace, mode, CHANGES, lambda t: catalog.load_table((namespace, t)))

    tagged = [both.agreed(f"SELECT * FROM {t} VERSION AS OF 'merged'") for t in ("ours", "theirs")]
    assert tagged[0] == tagged[1]
    assert [name for name, _ in tagged[0][0]] == ["id", "shop", "price", "amount", "at"]
    formats = {"copy-on-write": [], "position deletes": ["PARQUET"], "deletion vectors": ["PUFFIN"]}
    for table in ("ours", "theirs"):
        sql = f"SELECT DISTINCT file_format FROM lake.{namespace}.{table}.delete_files"
        assert both.values(f"{sql} VERSION AS OF 'merged'") == [(f,) for f in formats[mode]]


def test_turns_on_one_table_keep_row_ids_and_show_the_same_metadata(both, namespace):
    linn, spark = both.linn.run, both.spark.sql
    linn(f"CREATE TABLE t ({COLUMNS}) PARTITIONED BY (shop) {properties('position deletes')}")
    spark(f"INSERT INTO t {rows(range(20))}")
    spark("DELETE FROM t WHERE id = 1")
    linn("DELETE FROM t WHERE id = 3")
    linn("ALTER TABLE t SET TBLPROPERTIES ('format-version' = '3')")
    linn(f"INSERT INTO t {rows(range(20, 24))}")
    row_ids = dict(both.values("SELECT id, _row_id FROM t"))
    spark("UPDATE t SET price = 0 WHERE id IN (7, 21)")
    linn("UPDATE t SET price = 0 WHERE id IN (9, 21)")
    spark("ALTER TABLE t CREATE BRANCH b RETAIN 2 DAYS WITH SNAPSHOT RETENTION 3 SNAPSHOTS")
    linn("ALTER TABLE t CREATE TAG v RETAIN 1 DAYS")

    assert set(row_ids) == set(range(24)) - {1, 3}
    assert len(set(row_ids.values())) == len(row_ids)
    assert dict(both.values("SELECT id, _row_id FROM t")) == row_ids
    both.agreed("SELECT id, _file, _pos, _last_updated_sequence_number FROM t")
    tables = "snapshots history metadata_log_entries refs manifests"
    for table in f"{tables} files data_files delete_files partitions".split():
        assert both.agreed(f"SELECT * FROM lake.{namespace}.t.{table}")


def test_branches_and_rollbacks_cross(both, namespace):
    linn, spark = both.linn.run, both.spark.sql
    linn("CREATE TABLE t (id int)")
    linn("ALTER TABLE t CREATE BRANCH audit")
    spark(f"INSERT INTO {namespace}.t.branch_audit VALUES (1)")
    linn(f"INSERT INTO lake.{namespace}.t.branch_audit VALUES (2)")
    assert both.values("SELECT id FROM t") == []
    linn(f"CALL system.fast_forward('{namespace}.t', 'main', 'audit')")
    assert both.values("SELECT id FROM t") == [(1,), (2,)]
    ((when, first),) = both.values(
        f"SELECT made_current_at, parent_id FROM lake.{namespace}.t.history"
    )
    linn(f"CALL system.rollback_to_snapshot('{namespace}.t', {first})")
    assert both.values("SELECT id FROM t") == [(1,)]
    assert both.values("SELECT id FROM t VERSION AS OF 'audit'") == [(1,), (2,)]
    moment = quote(when.replace(tzinfo=None))
    assert both.values(f"SELECT id FROM t TIMESTAMP AS OF {moment}") == [(1,), (2,)]


# Each type's default in SQL and in Python.
DEFAULTS = {
    "boolean": ("true", True),
    "float": ("0.25", 0.25),
    "double": ("-0.1", -0.1),
    "decimal(9,2)": ("1.5", Decimal("1.50")),
    "decimal(12,10)": ("0.0000000001", Decimal("1e-10")),
    "decimal(38,2)": (f"-{'9' * 36}.99", Decimal(f"-{'9' * 36}.99")),
    "decimal(5,3)": ("0", Decimal(0)),
    "date": ("DATE '2024-02-29'", dt.date(2024, 2, 29)),
    "timestamp_ntz": ("'1969-12-31 23:59:59.5'", dt.datetime(1969, 12, 31, 23, 59, 59, 500000)),
    "timestamp_ltz": ("'2024-01-01 01:00:00+01:00'", dt.datetime(2024, 1, 1, tzinfo=dt.UTC)),
    "binary": ("X'00ff'", b"\x00\xff"),
}


def test_spark_reads_linns_defaults(both):
    linn = both.linn.run
    linn("CREATE TABLE t (id int) TBLPROPERTIES ('format-version' = '3')")
    linn("INSERT INTO t VALUES (1)")
    linn("ALTER TABLE t ADD COLUMNS (s string DEFAULT 'new', n int NOT NULL DEFAULT 7)")
    for at, (type_, (sql, _)) in enumerate(DEFAULTS.items()):
        linn(f"ALTER TABLE t ADD COLUMN c{at} {type_} DEFAULT {sql}")
    linn("ALTER TABLE t ALTER COLUMN n TYPE bigint")
    linn("ALTER TABLE t ALTER COLUMN s SET DEFAULT 'later'")
    linn("INSERT INTO t (id) VALUES (2)")
    rest = [7, *(plain(value) for _, value in DEFAULTS.values())]
    assert both.values("SELECT * FROM t") == [(1, "new", *rest), (2, "later", *rest)]


def test_nested_columns_evolve_in_both_engines(both):
    linn, spark = both.linn.run, both.spark.sql
    columns = "id int, points array<struct<x: int, tags: array<string>>>, "
    columns += "sites map<string, struct<n: int, old: float>>"
    spark(f"CREATE TABLE t ({columns}) USING iceberg {properties('deletion vectors')}")
    spark(
        "INSERT INTO t VALUES "
        "(1, array(struct(1, array('a', NULL)), NULL), map('k', struct(2, 3))), "
        "(2, NULL, map('none', NULL)), (3, array(struct(4, NULL)), NULL)"
    )
    spark("ALTER TABLE t RENAME COLUMN points.element.x TO y")
    linn("ALTER TABLE t ALTER COLUMN points.y TYPE bigint")
    linn("ALTER TABLE t DROP COLUMN sites.value.old")
    spark("ALTER TABLE t ADD COLUMN sites.value.old string")
    linn("UPDATE t SET id = id + 10 WHERE id < 3")
    spark("DELETE FROM t WHERE id = 12")
    expected = [
        {"id": 3, "points": [{"y": 4, "tags": None}], "sites": None},
        {
            "id": 11,
            "points": [{"y": 1, "tags": ["a", None]}, None],
            "sites": {"k": {"n": 2, "old": None}},
        },
    ]
    assert both.agreed("SELECT * FROM t") == in_any_order(expected)


def test_a_version_1_table_through_its_upgrades(both):
    linn, spark = both.linn.run, both.spark.sql
    first = "USING iceberg PARTITIONED BY (shop) TBLPROPERTIES ('format-version' = '1')"
    for table in ("t", "dropped"):
        spark(f"CREATE TABLE {table} (id int, shop string) {first}")
        spark(f"INSERT INTO {table} VALUES (1, 'a'), (2, 'a'), (3, 'b')")
        spark(f"ALTER TABLE {table} DROP PARTITION FIELD shop")
        spark(f"INSERT INTO {table} VALUES (4, 'a')")
    spark("ALTER TABLE t CREATE TAG old")
    assert both.values("SELECT id FROM t VERSION AS OF 'old' WHERE shop = 'a'") == [
        (1,),
        (2,),
        (4,),
    ]
    spark(f"ALTER TABLE t SET {properties('deletion vectors')}")
    linn("DELETE FROM t WHERE id = 1")
    linn("INSERT INTO t VALUES (5, 'a')")
    assert both.values("SELECT id FROM t WHERE shop = 'a'") == [(2,), (4,), (5,)]
    assert len(both.values("SELECT DISTINCT _row_id FROM t")) == 4
    linn("ALTER TABLE t ADD PARTITION FIELD shop")
    linn("UPDATE t SET id = 6 WHERE id = 2")
    assert both.values("SELECT id FROM t WHERE shop = 'a'") == [(4,), (5,), (6,)]

    spark("ALTER TABLE dropped DROP COLUMN shop")
    assert rows_of(linn("SELECT * FROM dropped ORDER BY id")) == [(1,), (2,), (3,), (4,)]
    with pytest.raises(dbapi.Error, match="a dropped partition field, so linn can only read it"):
        linn("ALTER TABLE dropped SET TBLPROPERTIES ('format-version' = '2')")


def add_equality_deletes(spark, name, folder, keys, shop=None):
    """Spark's SQL writes none, so Iceberg's Java API commits a file of `keys`, by field id."""
    iceberg = spark._jvm.org.apache.iceberg
    table = iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, name)
    fields = [
        pa.field(f"c{id_}", values.type, metadata={"PARQUET:field_id": str(id_)})
        for id_, values in keys.items()
    ]
    path = folder / f"{uuid.uuid4()}.parquet"
    pq.write_table(pa.Table.from_arrays(list(keys.values()), schema=pa.schema(fields)), path)
    ids = spark._sc._gateway.new_array(spark._jvm.int, len(keys))
    for at, id_ in enumerate(keys):
        ids[at] = id_
    file = iceberg.FileMetadata.deleteFileBuilder(table.spec() if shop else table.specs()[0])
    file = file.ofEqualityDeletes(ids).withPath(str(path)).withFileSizeInBytes(path.stat().st_size)
    file = file.withRecordCount(pq.read_metadata(path).num_rows)
    file = file.withPartitionPath(f"shop={shop}") if shop else file
    table.newRowDelta().addDeletes(file.build()).commit()


def test_equality_deletes_apply_to_older_files_of_their_partition(both, namespace, tmp_path):
    linn, name = both.linn.run, f"lake.{namespace}.t"
    linn("CREATE TABLE t (id int, shop int, code string)")
    linn("ALTER TABLE t ADD PARTITION FIELD shop")
    linn("INSERT INTO t VALUES (1, 1, 'a'), (2, 1, NULL), (3, 1, 'c'), (1, 2, 'a'), (2, 2, NULL)")
    linn("ALTER TABLE t ALTER COLUMN shop TYPE bigint")
    add_equality_deletes(both.spark, name, tmp_path, {1: pa.array([1], pa.int32())}, shop=1)
    add_equality_deletes(both.spark, name, tmp_path, {3: pa.array([None], pa.string())})
    linn("INSERT INTO t VALUES (1, 1, NULL)")
    expected = [(1, 1), (1, 2), (3, 1)]
    assert both.values("SELECT id, shop FROM t") == expected

    linn("ALTER TABLE t DROP COLUMN code")
    assert sorted(tuple(row.values()) for row in linn("SELECT * FROM t").to_pylist()) == expected
    # The rewritten file must not bring back the rows that the filter did not ask about.
    linn("UPDATE t SET id = 4 WHERE id = 3")
    linn(f"CALL system.rewrite_data_files('{namespace}.t', options => map('rewrite-all', 'true'))")
    assert both.values("SELECT * FROM t") == [(1, 1), (1, 2), (4, 1)]
