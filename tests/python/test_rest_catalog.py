"""Iceberg's own REST server with tables on S3, behind a proxy that behaves as Polaris does.

linn is given no key for S3, so whatever it reads or writes proves the vended credentials.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from pyiceberg.catalog.rest import RestCatalog

from cases import WRITE_MODES, run_case
from harness import spark
from harness.answers import rows_of
from harness.polaris import CLIENT_SECRET, PAGE_SIZE, Polaris, is_commit
from harness.s3 import S3Proxy
from harness.server import Server
from histories.replay import History
from histories.steps import FUTURE, Cleanup


@pytest.fixture(scope="module")
def shared_polaris(rest_uri, bucket):
    with S3Proxy(bucket) as store, Polaris(rest_uri, store) as polaris:
        yield polaris


@pytest.fixture
def polaris(shared_polaris):
    yield shared_polaris
    shared_polaris.heal()
    shared_polaris.store.heal()


@pytest.fixture(scope="module")
def server(binary, shared_polaris, tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("unused"), shared_polaris.config()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LINN_LOG", "debug,h2=off")
        server = Server(binary, folder, executors=3, threads=1, config=config)
    with server:
        yield server


@pytest.fixture
def catalog(rest_uri, bucket):
    return RestCatalog("rest", uri=rest_uri, **bucket.properties())


def numbers(session, table="t"):
    return session.run(f"SELECT n FROM {table} ORDER BY n")["n"].to_pylist()


@pytest.mark.parametrize("mode", WRITE_MODES)
def test_the_cases_about_tables(linn, namespace, mode):
    run_case(linn, "tables.slt", mode, namespace)


def test_a_random_history_agrees_with_the_model_and_is_cleaned_up(linn, namespace, catalog, bucket):
    history = History(linn, f"{namespace}.t", 2, 2, "merge-on-read")
    history.live(20)
    folder = catalog.load_table((namespace, "t")).location().split("/", 3)[3]
    bucket.call("PUT", f"{folder}/data/stray.parquet", body=b"left behind")
    for procedure in ("expire_snapshots", "remove_orphan_files"):
        sql = f"CALL system.{procedure}('{namespace}.t', {FUTURE})"
        history.take(Cleanup(sql, history.model.retained(1)))
    table = catalog.load_table((namespace, "t"))
    manifests = [one for snapshot in table.snapshots() for one in snapshot.manifests(table.io)]
    entries = [entry for one in manifests for entry in one.fetch_manifest_entry(table.io)]
    used = {entry.data_file.file_path.split("/", 3)[3] for entry in entries}
    assert set(bucket.objects(f"{folder}/data/")) == used


def test_listings_follow_every_page(linn, namespace, catalog):
    names = [f"N{at}" for at in range(2 * PAGE_SIZE + 1)]
    for name in names:
        catalog.create_namespace((namespace, name))
        catalog.create_table((namespace, name), pa.schema([("n", pa.int64())]))
    assert {row[-2] for row in rows_of(linn.run("SHOW TABLES"))} == set(names)
    listed = {row[-1] for row in rows_of(linn.run("SHOW NAMESPACES"))}
    assert listed >= {f"{namespace}.{name}" for name in names}
    assert numbers(linn, names[-1].lower()) == []


def test_views_nested_namespaces_and_odd_names(linn, namespace, catalog):
    odd = "a b+ü?#%2F"
    linn.run(f"CREATE NAMESPACE `{namespace}.inner`")
    linn.run(f"CREATE TABLE `{namespace}.inner`.`{odd}` AS SELECT 1 AS n")
    assert catalog.list_tables((namespace, "inner")) == [(namespace, "inner", odd)]
    linn.run(f"ALTER TABLE `{namespace}.inner`.`{odd}` RENAME TO {namespace}.t")
    for factor in (2, 3, 2, 2, 0.5):
        linn.run(f"CREATE OR REPLACE VIEW v AS SELECT n * {factor} AS n FROM t")
        assert numbers(linn, "v") == [factor]
    assert catalog.list_views(namespace) == [(namespace, "v")]
    with pytest.raises(dbapi.Error, match="already exists"):
        linn.run("CREATE TABLE v (n int)")
    linn.run(f"DROP NAMESPACE `{namespace}.inner`")
    with pytest.raises(dbapi.Error, match="is not empty"):
        linn.run(f"DROP NAMESPACE {namespace}")
    linn.run(f"DROP NAMESPACE {namespace} CASCADE")
    assert (namespace,) not in catalog.list_namespaces()


def test_a_table_returns_to_an_earlier_schema_spec_and_order(linn, namespace, catalog):
    for sql in (
        "CREATE TABLE t (n bigint) PARTITIONED BY (bucket(2, n))",
        "ALTER TABLE t ADD PARTITION FIELD truncate(10, n)",
        "ALTER TABLE t WRITE ORDERED BY n",
        "INSERT INTO t VALUES (1), (20)",
        "ALTER TABLE t DROP PARTITION FIELD truncate(10, n)",
        "ALTER TABLE t WRITE UNORDERED",
        "ALTER TABLE t RENAME COLUMN n TO m",
        "ALTER TABLE t RENAME COLUMN m TO n",
        "ALTER TABLE t REPLACE PARTITION FIELD bucket(2, n) WITH bucket(3, n)",
        "CREATE OR REPLACE TABLE t PARTITIONED BY (bucket(2, n)) AS SELECT n + 1 AS n FROM t",
    ):
        linn.run(sql)
    table = catalog.load_table((namespace, "t"))
    assert (table.schema().schema_id, table.spec().spec_id, table.sort_order().order_id) == (
        0,
        0,
        0,
    )
    ids = {number: [f.field_id for f in spec.fields] for number, spec in table.specs().items()}
    assert ids == {0: [1000], 1: [1000, 1001], 2: [1002]}
    assert table.scan(row_filter="n = 21").to_arrow()["n"].to_pylist() == [21]


def test_tokens_and_credentials_are_renewed_before_they_expire(linn, polaris, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(polaris, "seconds", 1)
        # So linn is refused, and takes a short token in place of the long one.
        polaris.revoke()
        linn.run("CREATE TABLE t AS SELECT 1 AS n")
        assert numbers(linn) == [1]
    short = {f"Bearer {token}" for token, is_valid in polaris.tokens.items() if is_valid}
    time.sleep(1)
    polaris.store.revoke()
    polaris.store.refusals.clear()
    polaris.requests.clear()
    linn.run("INSERT INTO t SELECT n + 1 FROM t")
    assert (numbers(linn), polaris.store.refusals) == ([1, 2], [])
    used = {request.headers.get("authorization") for request in polaris.requests}
    assert (len(short) > 0, short & used) == (True, set())


def test_credentials_that_end_in_the_middle_of_a_write_are_renewed(linn, polaris):
    def revoke_once(request):
        if request.path.endswith(".parquet") and not polaris.store.refusals:
            polaris.store.revoke()

    linn.set({"linn.join_strategy": "repartition"})
    polaris.store.fail(500, revoke_once)
    for start in ("CREATE TABLE t PARTITIONED BY (bucket(4, n)) AS", "INSERT INTO t"):
        polaris.store.refusals.clear()
        linn.run(f"{start} SELECT n FROM range(50) a(n) JOIN range(50) b(n) USING (n)")
        assert set(polaris.store.refusals) == {"ExpiredToken"}
    assert numbers(linn) == sorted([*range(50)] * 2)


@pytest.mark.parametrize("how", ["lose", "cut", "drop", 502, 429])
def test_a_commit_without_an_answer_is_applied_once(linn, namespace, polaris, catalog, how):
    for sql in (
        "CREATE TABLE t AS SELECT 1 AS n",
        "INSERT INTO t VALUES (2)",
        "UPDATE t SET n = n * 10",
        "ALTER TABLE t ADD COLUMN c int",
    ):
        fault = polaris.fail(how, is_commit, times=1)
        linn.run(sql)
        assert fault.hits == 1
    assert rows_of(linn.run("SELECT * FROM t ORDER BY n")) == [(10, None), (20, None)]
    assert len(catalog.load_table((namespace, "t")).snapshots()) == 3


def test_a_commit_that_stays_in_doubt_says_so(linn, polaris):
    linn.run("CREATE TABLE t AS SELECT 1 AS n")
    polaris.fail(500, is_commit)
    with pytest.raises(dbapi.Error, match=r"may or may not have happened.*answered 500"):
        linn.run("INSERT INTO t VALUES (2)")
    assert numbers(linn) == [1]


def test_appends_race_with_those_of_pyiceberg(linn, namespace, catalog):
    linn.run("CREATE TABLE t (n bigint) TBLPROPERTIES ('commit.retry.num-retries' = '100')")

    def append_odd_numbers():
        for number in range(1, 12, 2):
            catalog.load_table((namespace, "t")).append(pa.table({"n": [number]}))

    with ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(append_odd_numbers)
        for number in range(0, 12, 2):
            linn.run(f"INSERT INTO t VALUES ({number})")
        theirs.result()
    assert numbers(linn) == [*range(12)]
    linn.run("DELETE FROM t WHERE n > 3")
    found = catalog.load_table((namespace, "t")).scan().to_arrow()
    assert sorted(found["n"].to_pylist()) == [0, 1, 2, 3]


@pytest.mark.parametrize(("version", "maker"), [(2, "spark"), (3, "linn")])
def test_spark_and_linn_take_turns_on_one_table(
    linn, namespace, spark_session, rest_uri, bucket, version, maker
):
    spark_session.conf.set("spark.sql.catalog.rest", "org.apache.iceberg.spark.SparkCatalog")
    own = {"type": "rest", "uri": rest_uri, "cache-enabled": "false"}
    own["io-impl"] = "org.apache.iceberg.aws.s3.S3FileIO"
    for key, value in (own | bucket.properties()).items():
        spark_session.conf.set(f"spark.sql.catalog.rest.{key}", value)
    engines = [
        lambda sql: spark.run(spark_session, sql.format(t=f"rest.{namespace}.t")),
        lambda sql: linn.run(sql.format(t="t")),
    ][:: 1 if maker == "spark" else -1]
    modes = ", ".join(f"'write.{kind}.mode' = 'merge-on-read'" for kind in ("delete", "update"))
    create = (
        "CREATE TABLE {t} (n bigint) USING iceberg PARTITIONED BY (truncate(100, n)) "
        f"TBLPROPERTIES ('format-version' = '{version}', {modes})"
    )
    for turn, (sql, expected) in enumerate(
        [
            (create, []),
            ("INSERT INTO {t} VALUES (1), (2), (3), (4), (105)", [1, 2, 3, 4, 105]),
            ("DELETE FROM {t} WHERE n = 2", [1, 3, 4, 105]),
            ("UPDATE {t} SET n = n + 100 WHERE n = 3", [1, 4, 103, 105]),
            ("UPDATE {t} SET n = 0 WHERE n = 4", [0, 1, 103, 105]),
        ]
    ):
        engines[turn % 2](sql)
        found = engines[1 - turn % 2]("SELECT n FROM {t}")["n"].to_pylist()
        assert sorted(found) == expected, sql


def test_a_wrong_client_secret_gives_one_message(run_sql, polaris):
    done = run_sql(polaris.config().replace(CLIENT_SECRET, "hunter2"), "SHOW NAMESPACES")
    (message,) = (line for line in done.stderr.splitlines() if line.startswith("error:"))
    assert "cannot sign in: the catalog `lake` answered 401: unauthorized_client" in message
    assert "hunter2" not in done.stderr


def test_no_secret_reaches_a_log_a_plan_or_an_error(linn, server, polaris):
    linn.run("CREATE TABLE t AS SELECT 1 AS n")
    polaris.store.fail("drop", times=2)
    shown = linn.explain("INSERT INTO t SELECT * FROM t", "ANALYZE")
    polaris.store.fail(403)
    with pytest.raises(dbapi.Error, match="refused access") as caught:
        linn.run("INSERT INTO t VALUES (2)")
    polaris.store.heal()
    for sql in ("SHOW CREATE TABLE t", "SELECT * FROM system.queries"):
        shown.append(str(rows_of(linn.run(sql))))
    text = "\n".join([*shown, str(caught.value), server.log()])
    assert "DEBUG" in text
    keys = [grant.keys for grant in polaris.store.grants.values()]
    secrets = [CLIENT_SECRET, *polaris.tokens, *(s for k in keys for s in (k.secret, k.token))]
    assert [secret for secret in secrets if secret in text] == []
