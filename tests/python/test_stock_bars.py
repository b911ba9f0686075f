"""The benchmark's MERGE, on a table that Spark made. Only the target's timestamps have a zone."""

import pytest

from cases import WRITE_MODES
from harness import oracle, spark
from harness.answers import Expected
from harness.server import quote
from workloads.stock_bars import with_zone
from workloads.stock_bars_data import MERGED, checksum, merge_into, source_file

BARS = 30_000


@pytest.mark.parametrize("mode", WRITE_MODES)
def test_merge_into_a_table_that_spark_made(linn, namespace, spark_session, mode):
    files = {table: source_file(table, BARS) for table in ("raw_bars", "new_bars")}
    layout = "USING iceberg PARTITIONED BY (bucket(16, symbol))"
    rows = with_zone(f"parquet.`{files['raw_bars']}`")
    properties = f"TBLPROPERTIES ('write.merge.mode' = '{mode}')"
    spark_session.sql(f"CREATE TABLE {namespace}.bars {layout} {properties} AS {rows}")
    assert linn.run("SELECT time_stamp FROM bars LIMIT 1").schema[0].type.tz
    linn.run(f"CREATE TABLE new_bars {layout} AS SELECT * FROM {quote(files['new_bars'])}")

    with linn.using({"linn.join_strategy": "colocated"}):
        linn.run(merge_into("bars"))
        assert linn.last_query()["shuffled_bytes"] == 0
    expected = Expected(oracle.connect({t: [f] for t, f in files.items()}, 1), checksum(MERGED))
    assert expected.difference(linn.run(checksum("bars"))) is None
    assert expected.difference(spark.run(spark_session, checksum(f"{namespace}.bars"))) is None
