"""The JDBC driver on Java 17. Most tests are in tests/java/JdbcTest.java, and share one JVM."""

import re
import time
from contextlib import ExitStack
from subprocess import PIPE, Popen

import pytest

from drivers import JAVA_FOLDER, address, java_command, jdbc_url, run_java
from harness.credentials import password_of
from harness.server import Server

SOURCE = JAVA_FOLDER / "JdbcTest.java"


@pytest.fixture(scope="module")
def report(secure_server, server):
    login = ["admin", password_of("admin")]
    return run_java(SOURCE, jdbc_url(secure_server), *login, jdbc_url(server))


@pytest.mark.parametrize("name", re.findall(r"void (test\w+)\(", SOURCE.read_text()))
def test_jdbc(report, name):
    if f"ok {name}" not in report.splitlines():
        pytest.fail(report.partition(f"FAILED {name}\n")[2][:4000] or report, pytrace=False)


def test_a_connection_that_outlives_its_coordinator_is_told(binary, tmp_path):
    with ExitStack() as stack:
        with Server(binary, tmp_path, executors=0, threads=1) as first:
            command = java_command(JAVA_FOLDER / "LostSession.java", jdbc_url(first))
            java = stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True))
            assert java.stdout.readline() == "connected\n"
        with Server(binary, tmp_path, executors=0, threads=1, listen=address(first)) as second:
            told = 0
            while told < 2:
                print(file=java.stdin, flush=True)
                outcome = java.stdout.readline()
                assert re.search("08003|UNAVAILABLE", outcome), outcome
                told += "08003" in outcome
                time.sleep(0.1)
            with second.connect() as fresh:
                assert fresh.run("SHOW TABLES").num_rows == 0
