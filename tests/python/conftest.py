"""One cluster of real processes for all tests, and a namespace of its own for each."""

import itertools

import pytest

from harness import warehouse
from harness.server import Server, find_binary

_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--bin", help="the linn binary (default: LINN_BIN, or else a new build)")


@pytest.fixture(scope="session")
def binary(request):
    return find_binary(request.config.getoption("--bin"), release=False)


@pytest.fixture(scope="session")
def server(binary, tmp_path_factory):
    """A coordinator with two executors. Its SQL can read any test's `tmp_path`."""
    folder = tmp_path_factory.mktemp("warehouse")
    allowed = [tmp_path_factory.getbasetemp()]
    with Server(binary, folder, executors=2, threads=2, allowed=allowed) as server:
        yield server


@pytest.fixture
def namespace(server):
    name = f"test{next(_numbers)}"
    with server.connect() as session:
        session.run(f"CREATE NAMESPACE {name}")
    return name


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
