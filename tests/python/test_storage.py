"""Tables and files on a real S3 server, behind a proxy that counts and fails requests."""

import collections
import hashlib
import io
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_flightsql import dbapi

from harness import services
from harness.answers import rows_of
from harness.cluster import wait_until
from harness.proxy import Answer, Proxy
from harness.s3 import Keys, S3Proxy, signed
from harness.server import Server

# About 19 MiB in a file, so three parts.
WIDE = "SELECT n, repeat(md5(CAST(n AS string)), 32) AS text FROM range(19000) AS r(n)"
RAW = (
    "TBLPROPERTIES ('write.parquet.compression-codec' = 'uncompressed', "
    "'write.parquet.dict-size-bytes' = '1')"
)


def is_data(request):
    return request.path.endswith((".parquet", ".puffin")) and request.method in ("GET", "HEAD")


def is_part(request):
    return "partNumber" in request.query


def is_completion(request):
    return request.method == "POST" and "uploadId" in request.query


def sqlite_config(folder, warehouse):
    return f"[catalogs.lake]\ntype = 'sqlite'\nfile = '{folder}/db'\nwarehouse = '{warehouse}'\n"


@pytest.fixture(scope="module")
def shared_proxy(bucket):
    with S3Proxy(bucket) as proxy:
        yield proxy


@pytest.fixture
def proxy(shared_proxy):
    shared_proxy.requests.clear()
    yield shared_proxy
    shared_proxy.heal()


@pytest.fixture(scope="module")
def server(binary, shared_proxy, tmp_path_factory):
    folder, bucket = tmp_path_factory.mktemp("catalog"), shared_proxy.bucket
    config = sqlite_config(folder, f"{bucket.url}/tables") + bucket.config()
    allowed = [f"{bucket.url}/files"]
    with Server(binary, folder, executors=2, threads=2, config=config, allowed=allowed) as server:
        yield server


def test_a_large_file_goes_in_parts_and_each_step_is_retried(linn, namespace, proxy, bucket):
    faults = [
        proxy.fail(503, lambda request: "uploads" in request.query, times=1),
        proxy.fail("drop", is_part, times=1),
        proxy.fail("lose", is_part, times=1),
        proxy.fail(500, is_completion, times=1),
        proxy.fail("lose", is_completion, times=1),
    ]
    linn.run(f"CREATE TABLE t {RAW} AS {WIDE} ORDER BY n LIMIT 19000")
    assert [fault.hits for fault in faults] == [1] * 5
    assert {r.query["partNumber"] for r in proxy.requests if is_part(r)} == {"1", "2", "3"}
    (key,) = (key for key in bucket.objects(f"tables/{namespace}/") if key.endswith(".parquet"))
    expected = [(n, hashlib.md5(str(n).encode()).hexdigest() * 32) for n in range(19000)]
    assert sorted(rows_of(pq.read_table(io.BytesIO(bucket.call("GET", key))))) == expected
    assert rows_of(linn.run("SELECT * FROM t ORDER BY n")) == expected


def test_a_failed_upload_leaves_nothing(linn, namespace, proxy, bucket):
    linn.run(f"CREATE TABLE t (n bigint, text string) {RAW}")
    before = bucket.objects(f"tables/{namespace}/")
    proxy.fail(403, lambda request: request.query.get("partNumber") == "2")
    with pytest.raises(dbapi.Error, match=r"cannot upload s3://.*refused access \(403\)"):
        linn.run(f"INSERT INTO t {WIDE} ORDER BY n LIMIT 19000")
    assert rows_of(linn.run("SELECT count(*) FROM t")) == [(0,)]
    wait_until("the parts are gone", lambda: not bucket.unfinished_uploads())
    wait_until("the files are gone", lambda: bucket.objects(f"tables/{namespace}/") == before)


@pytest.mark.parametrize("how", [500, 503, "drop", "lose", "cut"])
def test_the_first_try_of_every_request_may_fail(linn, namespace, proxy, how):
    seen = set()

    def is_first(request):
        key = (request.method, request.target)
        return key not in seen and not seen.add(key)

    fault = proxy.fail(how, is_first)
    linn.run("CREATE TABLE t AS SELECT n FROM range(1000) AS r(n)")
    linn.run("DELETE FROM t WHERE n % 2 = 1")
    assert rows_of(linn.run("SELECT sum(n) FROM t")) == [(sum(range(0, 1000, 2)),)]
    folder = f"{proxy.bucket.url}/files/{namespace}"
    linn.run(f"COPY (SELECT 1 AS n) TO '{folder}/a.parquet'")
    assert rows_of(linn.run(f"SELECT n FROM '{folder}/*.parquet'")) == [(1,)]
    assert fault.hits > 5


def test_a_warm_cache_asks_for_no_data(linn, proxy):
    linn.run(
        "CREATE TABLE t PARTITIONED BY (bucket(8, n)) "
        "TBLPROPERTIES ('write.delete.mode' = 'merge-on-read') "
        "AS SELECT n, n * 7 AS m FROM range(80000) AS r(n)"
    )
    linn.run("DELETE FROM t WHERE m % 100 = 0")
    linn.set({"linn.join_strategy": "repartition"})
    expected = [(sum(7 * n for n in range(80000) if 7 * n % 100),)]
    proxy.requests.clear()
    for sql in ("SELECT sum(a.m) FROM t a JOIN t b USING (n)", "SELECT sum(m) FROM t"):
        assert rows_of(linn.run(sql)) == expected
        cold = len(proxy.requests)
        assert rows_of(linn.run(sql)) == expected
        assert [
            r.path for r in proxy.requests[cold:] if is_data(r) or r.path.endswith(".avro")
        ] == []
    assert any(map(is_data, proxy.requests))


def test_concurrent_misses_load_once(binary, tmp_path, proxy, monkeypatch):
    config = sqlite_config(tmp_path, f"{proxy.bucket.url}/misses") + proxy.bucket.config()
    with Server(binary, tmp_path, executors=0, threads=2, config=config) as server:

        def run(sql):
            with server.connect() as session:
                return rows_of(session.run(sql))

        run("CREATE TABLE t PARTITIONED BY (bucket(4, n)) AS SELECT n FROM range(99999) AS r(n)")
        # A slow store, so that the queries want a file while it is on its way.
        relay = proxy.answer
        monkeypatch.setattr(proxy, "answer", lambda request: time.sleep(0.2) or relay(request))
        proxy.requests.clear()
        with ThreadPoolExecutor(6) as pool:
            sums = list(pool.map(run, ["SELECT sum(n) FROM t"] * 6))
    assert sums == [[(sum(range(99999)),)]] * 6
    asked = collections.Counter(r.path for r in proxy.requests if is_data(r))
    assert list(asked.values()) == [1] * 4


def test_a_file_that_is_overwritten_is_not_served_from_the_cache(linn, namespace, bucket):
    key = f"files/{namespace}/a b+%20ü.parquet"
    for value in (1, 2):
        file = io.BytesIO()
        pq.write_table(pa.table({"n": [value]}), file)
        bucket.call("PUT", key, body=file.getvalue())
        for path in (key, f"files/{namespace}/*.parquet"):
            assert rows_of(linn.run(f"SELECT n FROM '{bucket.url}/{path}'")) == [(value,)]


def test_files_are_copied_out_only_where_that_is_allowed(linn, namespace, bucket):
    linn.run(f"COPY (SELECT 1 AS n, 'x' AS s) TO '{bucket.url}/files/{namespace}.csv'")
    assert bucket.call("GET", f"files/{namespace}.csv") == b"n,s\n1,x\n"
    for folder in ("tables", "files-of-others"):
        with pytest.raises(dbapi.Error, match="42501"):
            linn.run(f"COPY (SELECT 1) TO '{bucket.url}/{folder}/x.csv'")


def test_a_missing_object_is_named(linn, namespace, bucket):
    linn.run("CREATE TABLE t AS SELECT 1 AS n")
    (key,) = (key for key in bucket.objects(f"tables/{namespace}/") if key.endswith(".parquet"))
    bucket.call("DELETE", key)
    with pytest.raises(dbapi.Error, match=f"{key}.*no such file"):
        linn.run("SELECT * FROM t")


def test_purged_and_temporary_tables_leave_no_objects(server, namespace, bucket):
    with server.connect() as session:
        session.run(f"CREATE TABLE {namespace}.t AS SELECT 1 AS n")
        session.run(f"CREATE TEMPORARY TABLE staged AS SELECT * FROM {namespace}.t")
        assert bucket.objects("tables/.temporary/")
        session.run(f"DROP TABLE {namespace}.t PURGE")
        assert rows_of(session.run("SELECT * FROM staged")) == [(1,)]
    for prefix in (f"tables/{namespace}/", "tables/.temporary/"):
        wait_until(f"{prefix} is empty", lambda prefix=prefix: not bucket.objects(prefix))


@pytest.mark.parametrize("fault", ["down", "key", "bucket"])
def test_a_store_that_cannot_be_used_gives_one_message(
    run_sql, tmp_path, bucket, closed_port, fault
):
    down = f"http://127.0.0.1:{closed_port}"
    store, words = {
        "down": (replace(bucket, endpoint=down), f"cannot reach the store at {down}: Connection"),
        "key": (replace(bucket, keys=Keys("linn", "hunter2")), "(403 SignatureDoesNotMatch)"),
        "bucket": (replace(bucket, name="absent"), "has no bucket `absent`"),
    }[fault]
    done = run_sql(store.config(), f"SELECT * FROM '{store.url}/files/'")
    (message,) = (line for line in done.stderr.splitlines() if line.startswith("error:"))
    assert (done.returncode, words in message) == (1, True), message
    assert store.keys.secret not in done.stderr


@pytest.fixture
def azure():
    with services.azure("account", "box") as (endpoint, key):
        config = f"[storage.azure]\nendpoint = '{endpoint}'\naccount-key = '{key}'\n"
        yield config, "abfss://box@account.dfs.core.windows.net/tables"


@pytest.fixture
def gcs(bucket):
    """GCS's XML API is that of S3 with a bearer token, so the S3 server can stand in."""

    class Bearer(Proxy):
        def answer(self, request):
            if request.headers.pop("authorization", None) != "Bearer the-token":
                return Answer(401)
            request.target = "?".join([quote(request.path), *request.target.split("?")[1:]])
            return super().answer(signed(request, bucket.keys))

    with Bearer(bucket.endpoint) as proxy:
        config = f"[storage.gcs]\nendpoint = '{proxy.url}'\ntoken = 'the-token'\n"
        yield config, f"gs://{bucket.name}/gcs"


@pytest.mark.parametrize("cloud", ["azure", "gcs"])
def test_a_table_lives_in_another_cloud(request, run_sql, tmp_path, cloud):
    config, folder = request.getfixturevalue(cloud)
    config = sqlite_config(tmp_path, folder) + config
    done = run_sql(config, f"CREATE TABLE t {RAW} AS {WIDE} LIMIT 9000; DELETE FROM t WHERE n > 9")
    assert done.returncode == 0, done.stderr[-2000:]
    count = f"SELECT count(*) AS n FROM '{folder}/default/*/data/*.parquet'"
    done = run_sql(config, f"SELECT sum(n) AS n FROM t; {count}; DROP TABLE t PURGE")
    assert done.stdout.split() == ["n", "45", "n", "9010"], done.stderr[-2000:]
    assert "no file matches" in run_sql(config, count).stderr
