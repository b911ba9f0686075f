"""The JDBC driver on Java 17. The tests are in tests/java/JdbcTest.java, and share one JVM."""

import re

import pytest

from drivers import JAVA_FOLDER, jdbc_url, run_java
from harness.credentials import password_of

SOURCE = JAVA_FOLDER / "JdbcTest.java"


@pytest.fixture(scope="module")
def report(secure_server, server):
    login = ["admin", password_of("admin")]
    return run_java(SOURCE, jdbc_url(secure_server), *login, jdbc_url(server))


@pytest.mark.parametrize("name", re.findall(r"void (test\w+)\(", SOURCE.read_text()))
def test_jdbc(report, name):
    if f"ok {name}" not in report.splitlines():
        pytest.fail(report.partition(f"FAILED {name}\n")[2][:4000] or report, pytrace=False)
