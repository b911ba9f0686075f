"""Tables that Spark and PyIceberg bucketed join linn's in place, for every type of key."""

import datetime as dt
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg import types
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import BucketTransform

from harness import plans, spark
from harness.answers import rows_of
from harness.server import quote

EPOCH = dt.datetime(1970, 1, 1)
# Each type's name in linn's SQL, its Iceberg type, and its key for a number.
KEYS = {
    "int": ("int", types.IntegerType(), lambda n: n * 7919),
    "long": ("bigint", types.LongType(), lambda n: n * (2**53 + 1)),
    "string": ("string", types.StringType(), lambda n: f"é{n}" * (1 + n % 7)),
    "decimal": ("decimal(20,2)", types.DecimalType(20, 2), lambda n: Decimal(n**7) / 100),
    "date": ("date", types.DateType(), lambda n: EPOCH.date() + dt.timedelta(n * 31)),
    "timestamp": ("timestamp", types.TimestampType(), lambda n: EPOCH + dt.timedelta(n, 0, n)),
    "uuid": ("uuid", types.UUIDType(), lambda n: uuid.uuid5(uuid.NAMESPACE_OID, str(n))),
}
# Both sides also have a row whose key and number are NULL.
THEIRS, OURS = range(-60, 40), range(-30, 70)


def rows(kind, numbers):
    return [*((KEYS[kind][2](n), n) for n in numbers), (None, None)]


def values(kind, numbers, sql_type):
    """The rows as a query that both linn and Spark take."""
    listed = ", ".join(
        "(NULL, NULL)" if n is None else f"({quote(key)}, {n})" for key, n in rows(kind, numbers)
    )
    return f"SELECT CAST(k AS {sql_type}) AS k, n FROM (VALUES {listed}) AS v(k, n)"


def schema_for(kind):
    fields = [("k", KEYS[kind][1]), ("n", types.LongType())]
    return Schema(*(types.NestedField(at + 1, *field) for at, field in enumerate(fields)))


def check_join(linn, kind, path):
    """Joins the table at `path`, which has 8 buckets, to one of linn's with 4."""
    sql_type = KEYS[kind][0]
    linn.run(f"CREATE TABLE ours (k {sql_type}, n bigint) PARTITIONED BY (bucket(4, k))")
    linn.run(f"INSERT INTO ours {values(kind, OURS, sql_type)}")
    linn.set({"linn.join_strategy": "colocated"})
    sql = f"SELECT t.n, o.n FROM iceberg_scan({quote(path)}) t FULL JOIN ours o ON t.k = o.k"

    assert [join["strategy"] for join in plans.operators(linn.explain(sql), "Join")] == [
        "colocated"
    ]
    pairs = [(n if n in THEIRS else None, n if n in OURS else None) for n in {*THEIRS, *OURS}]
    expected = [*pairs, (None, None), (None, None)]
    assert sorted(rows_of(linn.run(sql)), key=str) == sorted(expected, key=str)
    query = linn.last_query()
    assert query["executor_tasks"] > 0
    assert query["shuffled_bytes"] == 0


@pytest.mark.parametrize("kind", KEYS)
def test_buckets_by_pyiceberg(linn, tmp_path, kind):
    catalog = SqlCatalog("own", uri=f"sqlite:///{tmp_path}/own.db", warehouse=tmp_path.as_uri())
    catalog.create_namespace("db")
    spec = PartitionSpec(PartitionField(1, 1000, BucketTransform(8), "k_bucket"))
    table = catalog.create_table("db.t", schema_for(kind), partition_spec=spec)
    records = [{"k": getattr(key, "bytes", key), "n": n} for key, n in rows(kind, THEIRS)]
    table.append(pa.Table.from_pylist(records, table.schema().as_arrow()))
    check_join(linn, kind, table.metadata_location)


@pytest.mark.parametrize("kind", KEYS)
def test_buckets_by_spark(linn, spark_session, spark_folder, kind):
    # Spark's SQL has no name for a UUID, so the table is made through Iceberg's Java API.
    folder = spark_folder / "own" / "db" / f"t_{kind}"
    iceberg = spark_session._jvm.org.apache.iceberg
    schema = iceberg.SchemaParser.fromJson(schema_for(kind).model_dump_json())
    spec = iceberg.PartitionSpec.builderFor(schema).bucket("k", 8).build()
    iceberg.hadoop.HadoopTables().create(schema, spec, str(folder))
    sql_type = {"uuid": "string", "timestamp": "timestamp_ntz"}.get(kind, KEYS[kind][0])
    spark_session.sql(f"INSERT INTO own.db.t_{kind} {values(kind, THEIRS, sql_type)}")
    check_join(linn, kind, folder)


def test_spark_opens_linns_catalog_and_prunes_by_its_buckets(linn, namespace, spark_session):
    linn.run(f"CREATE TABLE t PARTITIONED BY (bucket(8, k)) AS {values('string', OURS, 'string')}")
    found = spark.run(spark_session, f"SELECT k, n FROM {namespace}.t ORDER BY n NULLS LAST")
    assert rows_of(found) == rows("string", OURS)
    for key, n in rows("string", range(3))[:-1]:
        sql = f"SELECT n FROM {namespace}.t WHERE k = {quote(key)}"
        assert rows_of(spark.run(spark_session, sql)) == [(n,)]
