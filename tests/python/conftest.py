"""Clusters of real processes that all tests share, and a namespace of its own for each test."""

import itertools
import socket
import subprocess

import pytest

from harness import services, spark, warehouse
from harness.server import Server, find_binary

_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--bin", help="the linn binary (default: LINN_BIN, or else a new build)")


@pytest.fixture(scope="session")
def binary(request):
    return find_binary(request.config.getoption("--bin"), release=False)


@pytest.fixture(scope="session")
def shared_server(binary, tmp_path_factory):
    """A coordinator with two executors. Its SQL can read any test's `tmp_path`."""
    folder = tmp_path_factory.mktemp("warehouse")
    allowed = [tmp_path_factory.getbasetemp()]
    with Server(binary, folder, executors=2, threads=2, allowed=allowed) as server:
        yield server


@pytest.fixture(scope="session")
def server(shared_server):
    """That of `linn` and `namespace`. A module may put its own in its place."""
    return shared_server


@pytest.fixture(scope="session")
def secure_server(binary, tmp_path_factory):
    """A coordinator and an executor, with TLS. Beside `admin`, `ann` may write to `default`."""
    folder, users = tmp_path_factory.mktemp("warehouse"), {"ann": ["--write=default"]}
    with Server(binary, folder, executors=1, threads=2, users=users, tls=True) as server:
        yield server


@pytest.fixture
def new_name():
    """One that no other test has."""
    return f"test{next(_numbers)}"


@pytest.fixture
def namespace(server, new_name):
    with server.connect() as session:
        session.run(f"CREATE NAMESPACE {new_name}")
    return new_name


@pytest.fixture
def linn(server, namespace):
    """A session in the test's namespace."""
    with server.connect(timeout=120) as session:
        session.run(f"USE {namespace}")
        yield session


@pytest.fixture
def catalog(server):
    """The same warehouse, as PyIceberg sees it."""
    return warehouse.open_catalog(server.warehouse)


@pytest.fixture(scope="session")
def spark_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("spark")


@pytest.fixture(scope="session")
def spark_session(shared_server, spark_folder):
    """The one Spark of all tests. Its default catalog is the warehouse of `shared_server`."""
    (for_s3,) = services.installed("rest").glob("iceberg-aws-bundle-*.jar")
    settings = spark.SMALL_DATA | {"spark.driver.extraClassPath": str(for_s3)}
    session = spark.start(shared_server.warehouse, spark_folder, 1, settings)
    yield session
    session.stop()


@pytest.fixture(scope="session")
def bucket():
    """On a real S3 server. All tests share it, so each keeps to a prefix of its own."""
    with services.s3() as bucket:
        yield bucket


@pytest.fixture(scope="session")
def postgres_uri():
    with services.postgres() as uri:
        yield uri


@pytest.fixture(scope="session")
def rest_uri(bucket):
    """Iceberg's own REST catalog server, whose tables are in `bucket`."""
    with services.rest_catalog(bucket) as uri:
        yield uri


@pytest.fixture
def run_sql(binary, tmp_path):
    """Runs `linn sql` with a config, and nothing from the environment but the most verbose log."""

    def run(config, sql):
        (tmp_path / "linn.toml").write_text(config)
        command = [binary, "sql", "--config=linn.toml", "--format=csv", "--threads=2", "-c", sql]
        env = {"LINN_LOG": "debug"}
        return subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300
        )

    return run


@pytest.fixture
def closed_port():
    """A loopback port that is this test's, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
