"""Starts what each file of deploy/ describes, on hosts in network namespaces, and uses it."""

import os
import re
import secrets
import shutil
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pytest

from deployment.containers import Container, Machines
from deployment.descriptions import DEPLOY, compose_services, image, of_chart, of_service, of_unit
from harness.credentials import write_certificates
from harness.network import Network
from harness.services import installed

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")

USER = 10001
# What the image of PostgreSQL does at its first start.
POSTGRES = """
echo "$POSTGRES_PASSWORD" > password
initdb --pgdata=data --username="$POSTGRES_USER" --pwfile=password --locale=C --no-sync
echo 'host all all all scram-sha-256' >> data/pg_hba.conf
echo "CREATE DATABASE $POSTGRES_USER" | postgres --single -D data postgres
exec postgres -D data -h '*' -k ''
"""
WORK = """
SET linn.join_strategy = 'repartition';
CREATE TABLE {0} PARTITIONED BY (bucket(4, n)) AS SELECT n FROM range(1000) AS r(n);
SELECT sum(a.n) AS total FROM {0} a JOIN {0} b ON a.n = b.n + 1
"""


@pytest.fixture(scope="module")
def network():
    with Network(f"linn-deploy-{os.getpid()}", hosts=7).built() as network:
        yield network


@contextmanager
def running(network, binary, folder, first_host):
    machines = Machines(network, binary, folder, first_host)
    try:
        yield machines
    finally:
        machines.stop(signal.SIGKILL)


@pytest.fixture(scope="module")
def project(binary, tmp_path_factory):
    """The services of the Compose file after `prepare`, and the password of `admin`."""
    folder = tmp_path_factory.mktemp("deploy") / "compose"
    shutil.copytree(DEPLOY / "compose", folder, ignore=shutil.ignore_patterns(".env"))
    password = subprocess.check_output([folder / "prepare", binary], text=True).split()[-1]
    return compose_services(installed("deploy") / "docker-compose", folder), password


@pytest.fixture(scope="module")
def stores(network, binary, project, tmp_path_factory):
    """The catalog and the S3 server of the Compose file, which the chart's example names too."""
    services, programs = project[0], installed("postgres")
    postgres = Container(
        [], ["sh", "-ec", POSTGRES], 999, {"PATH": f"{programs}:/usr/bin"}, "/var/lib/postgresql"
    )
    weed = {"/usr/local/bin/weed": installed("s3") / "weed"}
    seaweed = Container([], ["weed"], 1000, read_only=weed, writable={"/tmp": None})
    with running(network, binary, tmp_path_factory.mktemp("stores"), 0) as machines:
        machines.start(
            [
                *of_service("catalog", services["catalog"], postgres),
                *of_service("s3", services["s3"], seaweed),
            ]
        )
        yield machines


@pytest.fixture
def machines(network, binary, tmp_path):
    with running(network, binary, tmp_path, 2) as machines:
        yield machines


def use(machines, url, password, executors, table, ca=None):
    """Signs in, and joins a new table across the executors."""

    def sql(text):
        command = ["linn", "sql", f"--url={url}", "--user=admin", "--format=csv", "-c", text]
        env = {"LINN_PASSWORD": password} | ({"LINN_TLS_CA": "/ca.pem"} if ca else {})
        files = {"/ca.pem": ca} if ca else {}
        return machines.run(Container([], command, USER, env, read_only=files))

    joined = "SELECT count(*) AS n FROM system.executors WHERE executor_id > 0"
    machines.wait_until("the executors", lambda: sql(joined).stdout == f"n\n{executors}\n")
    done = sql(WORK.format(table))
    assert done.stdout.endswith(f"total\n{sum(range(1000))}\n"), done.stderr
    moved = "SELECT max(shuffled_bytes) > 0 AS moved FROM system.queries"
    assert sql(moved).stdout == "moved\ntrue\n"


def test_the_image_serves_only_with_users_or_when_told_to(machines):
    base, arguments = image()
    folders = dict.fromkeys([base.workdir, "/var/cache/linn", "/tmp"])
    container = replace(base, command=[*base.command, *arguments], writable=folders)
    refused = machines.run(container)
    assert (refused.returncode, "--insecure" in refused.stderr) == (2, True), refused.stderr
    ready = ["curl", "--fail", "http://{address}:32011/ready"]
    machines.start([replace(container, env={**base.env, "LINN_INSECURE": "true"}, probes=[ready])])
    assert machines.stop(signal.SIGTERM) == [0]


def test_the_compose_file(machines, stores, project):
    services, password = project
    machines.addresses |= stores.addresses
    roles = ("coordinator", "executor")
    machines.start([one for role in roles for one in of_service(role, services[role], image()[0])])
    use(machines, "grpc://coordinator:32010", password, 3, "composed")
    assert machines.stop(signal.SIGTERM) == [0] * 4


def test_the_chart(machines, stores, project, tmp_path):
    helm, chart = installed("deploy") / "helm", DEPLOY / "helm/linn"
    values = [f"--values={chart}/example.yaml", "--set=executor.replicas=2"]
    env = {"HOME": str(tmp_path)}
    subprocess.run([helm, "lint", "--strict", chart, *values], env=env, check=True)
    rendered = subprocess.check_output([helm, "template", "linn", chart, *values], env=env)
    unfinished = subprocess.run([helm, "template", chart], env=env, capture_output=True, text=True)
    assert re.search("secretName must name|config needs", unfinished.stderr)

    given, folders = project[0]["coordinator"]["environment"], {}
    # The Service's name leads to the last coordinator here.
    hosts = ["linn", "linn-coordinator-0"]
    write_certificates(tmp_path, hosts)
    pem = {"tls.crt": "cert.pem", "tls.key": "key.pem", "ca.crt": "ca.pem"}
    for name, keys in {
        "linn": {
            "secret": given["LINN_SECRET"],
            "catalog-password": given["CATALOG_PASSWORD"],
            "s3-secret": given["S3_SECRET"],
            "admin-password-hash": given["ADMIN_PASSWORD_HASH"],
        },
        "linn-tls": {key: (tmp_path / file).read_text() for key, file in pem.items()},
    }.items():
        folders[name] = tmp_path / name
        folders[name].mkdir()
        for key, text in keys.items():
            (folders[name] / key).write_text(text)
    machines.addresses |= stores.addresses
    machines.start([*of_chart(rendered, folders, tmp_path)])
    for number, host in enumerate(hosts):
        use(machines, f"grpc+tls://{host}:32010", project[1], 2, f"t{number}", tmp_path / "ca.pem")
    assert machines.stop(signal.SIGTERM) == [0] * 4


def test_the_units(machines, binary, tmp_path):
    etc, state, password = tmp_path / "etc", tmp_path / "state", secrets.token_hex(8)
    shutil.copytree(DEPLOY / "systemd", etc)
    for unit in etc.glob("*.service"):
        unit.write_text(unit.read_text().replace("/usr/local/bin/linn", str(binary)))
        checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True)
        assert (checked.returncode, checked.stderr) == (0, b"")
    state.mkdir()
    write_certificates(etc, ["coordinator"])
    (etc / "secret").write_text(secrets.token_hex(32))
    add = [binary, "user", "add", "admin", "--admin", "--config", etc / "coordinator.toml"]
    subprocess.run(add, env={"LINN_PASSWORD": password}, check=True)
    for file in (etc, *etc.iterdir()):
        os.chown(file, USER, USER)
    roles = {"coordinator": "coordinator", "first": "executor", "second": "executor"}
    machines.start([of_unit(f"linn-{role}.service", n, etc, state) for n, role in roles.items()])
    use(machines, "grpc+tls://coordinator:32010", password, 2, "installed", etc / "ca.pem")
    assert machines.stop(signal.SIGTERM) == [0] * 3
