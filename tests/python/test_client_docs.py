"""The programs and settings of docs/clients.md and docs/security.md, taken from there and run."""

import os
import re
import subprocess
import sys

import pytest

import drivers
from harness.cache import CHECKOUT
from harness.credentials import password_of

PAGE = (CHECKOUT / "docs" / "clients.md").read_text()


def programs(language):
    """Each program in this language, with the output that the page gives for it."""
    found = re.findall(rf"```{language}\n([^`]*)```\n```text\n([^`]*)```", PAGE)
    assert len(found) == PAGE.count(f"```{language}\n") > 0
    return [pytest.param(*pair, id=str(number)) for number, pair in enumerate(found, 1)]


def setting(name):
    return re.search(rf"^\| {name} \| `(.*)` \|$", PAGE, re.MULTILINE)[1]


@pytest.fixture
def local(server, secure_server):
    """Points a program at the test's servers."""
    servers = {"127.0.0.1:32010": server, "linn.example.com:32010": secure_server}

    def pointed(source):
        (address,) = re.findall(r"://([\w.]+:\d+)", source)
        return source.replace(address, drivers.address(servers[address]))

    return pointed


@pytest.mark.parametrize(("source", "output"), programs("python"))
def test_python(source, output, local, secure_server):
    variables = {**os.environ, "LINN_PASSWORD": password_of("ann")}
    command = [sys.executable, "-c", local(source)]
    assert drivers.run(command, cwd=secure_server.folder, env=variables) == output


@pytest.mark.parametrize(("source", "output"), programs("java"))
def test_java(source, output, local, tmp_path):
    (tmp_path / "Example.java").write_text(local(source))
    (tmp_path / drivers.jdbc_jar().name).symlink_to(drivers.jdbc_jar())
    arguments = re.search(r"```sh\njava (.*)", PAGE)[1].split()
    assert drivers.run([drivers.java_17(), *arguments], cwd=tmp_path) == output


@pytest.mark.parametrize(("source", "output"), programs("go"))
def test_go(source, output, local, tmp_path):
    assert drivers.run_go(local(source), tmp_path) == output


@pytest.mark.parametrize("tls", ["with", "without"])
def test_the_settings_for_dbeaver_work_through_jdbc(tls, server, secure_server):
    assert setting("Libraries → Add Artifact") == drivers.JDBC_DRIVER
    target = secure_server if tls == "with" else server
    host, port = drivers.address(target).split(":")
    tables = drivers.run_java(
        drivers.JAVA_FOLDER / "DriverSettings.java",
        drivers.jdbc_jar(),
        setting("Class Name"),
        setting("URL Template").format(host=host, port=port),
        setting(f"Driver property, {tls} TLS"),
        "user=ann",
        f"password={password_of('ann')}",
        with_driver=False,
        cwd=target.folder,
    )
    assert {"executors", "queries"} <= set(tables.split())


def test_the_security_page_sets_up_a_server_that_its_command_signs_in_to(binary, tmp_path):
    page = (CHECKOUT / "docs" / "security.md").read_text()
    setup, client = re.findall(r"```sh\n([^`]*)```", page)[:2]
    setup, serve = setup.strip().rsplit("\n", 1)
    variables = {**os.environ, "LINN_PASSWORD": password_of("ann"), "LINN_HTTP": "127.0.0.1:0"}
    options = {"cwd": tmp_path, "env": variables}
    linn = f"linn() {{ '{binary}' \"$@\"; }}\n"
    drivers.run(["bash", "-ec", linn + setup], **options)
    arguments = serve.replace(":32010", ":0").split()[1:]
    with subprocess.Popen([binary, *arguments], stdout=subprocess.PIPE, **options) as server:
        try:
            port = int(server.stdout.readline().rsplit(b":", 1)[1])
            command = linn + client.strip().replace(":32010", f":{port}") + " --format csv"
            script = "CREATE NAMESPACE sales; SELECT 6 * 7 AS n"
            assert drivers.run(["bash", "-c", command], input=script, **options) == "n\n42\n"
        finally:
            server.terminate()
