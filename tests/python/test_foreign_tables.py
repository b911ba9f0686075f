"""Public Iceberg tables that other engines wrote, against what PyIceberg or Spark reads in them.

They are in the folder that `LINN_TEST_TABLES` names.
"""

import json
import os
import uuid
from collections import Counter
from pathlib import Path

import pytest
from pyiceberg.table import StaticTable

from harness.answers import rows_of
from harness.server import Server, quote

FOLDER = Path(os.environ.get("LINN_TEST_TABLES", "nowhere"), "iceberg")
TABLES = sorted(path.parent for path in FOLDER.glob("data/persistent/**/metadata"))
# It reads no equality deletes, and no file that has an unmapped column or lacks a required one.
BEYOND_PYICEBERG = {"equality_deletes", "name_mapping", "partition_timestamptz"}

pytestmark = pytest.mark.skipif(not TABLES, reason="LINN_TEST_TABLES names no folder of tables")


@pytest.fixture(scope="module")
def reader(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("warehouse")
    with (
        Server(binary, folder, executors=1, threads=2, allowed=[FOLDER]) as server,
        server.connect() as session,
    ):
        yield session


def newest_metadata(table):
    files = (table / "metadata").glob("*.metadata.json")
    return max(files, key=lambda file: json.loads(file.read_text())["last-updated-ms"])


def counted(rows):
    return Counter(tuple(v.bytes if isinstance(v, uuid.UUID) else v for v in row) for row in rows)


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.name)
def test_every_snapshot_has_the_rows_that_a_peer_reads(reader, table, monkeypatch, request):
    # The tables hold relative paths.
    monkeypatch.chdir(FOLDER)
    metadata = newest_metadata(table)
    peer = StaticTable.from_metadata(str(metadata))
    for snapshot in [None, *(snapshot.snapshot_id for snapshot in peer.snapshots())]:
        if BEYOND_PYICEBERG.intersection(table.parts):
            expected = by_spark(request.getfixturevalue("spark_session"), metadata, snapshot)
        else:
            expected = rows_of(peer.scan(snapshot_id=snapshot).to_arrow())
        source = f"iceberg_scan({quote(metadata)})"
        source += f" VERSION AS OF {snapshot}" if snapshot else ""
        assert counted(rows_of(reader.run(f"SELECT * FROM {source}"))) == counted(expected)
        assert rows_of(reader.run(f"SELECT count(*) FROM {source}")) == [(len(expected),)]


def by_spark(spark, metadata, snapshot):
    files = spark._jvm.org.apache.hadoop.fs.FileSystem.getLocal(spark._jsc.hadoopConfiguration())
    before = files.getWorkingDirectory()
    files.setWorkingDirectory(spark._jvm.org.apache.hadoop.fs.Path(str(FOLDER)))
    try:
        options = {"versionAsOf": str(snapshot)} if snapshot else {}
        return spark.read.format("iceberg").options(**options).load(str(metadata)).collect()
    finally:
        files.setWorkingDirectory(before)
