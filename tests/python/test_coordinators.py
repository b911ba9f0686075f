"""Two coordinators over one catalog and the same executors, behind the manual's HAProxy config."""

import re
import signal
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from adbc_driver_flightsql import DatabaseOptions, dbapi
from pyarrow import flight

from faults.load import HANG_SECONDS, Load
from harness import services
from harness.answers import rows_of
from harness.cache import CHECKOUT
from harness.cluster import Node, executors_at, wait_until
from harness.credentials import password_of, user_entry
from harness.server import Session

PASSWORD = {"username": "admin", "password": password_of("admin")}


def balancer_config(front, ports, http_ports):
    config = re.search(r"listen linn\n[^`]*", (CHECKOUT / "docs/cluster.md").read_text())[0]
    for number, (port, http) in enumerate(zip(ports, http_ports, strict=True), 1):
        config = config.replace(
            f"linn-{number}:32010 check port 32011", f"127.0.0.1:{port} check port {http}"
        )
    config = config.replace("bind :32010", f"bind 127.0.0.1:{front}")
    assert config.count("127.0.0.1") == 3
    return config


@pytest.fixture(params=["postgres", "rest"])
def cluster(request, binary, bucket, tmp_path):
    """Its catalog is new, and its `login` is a token from the first coordinator."""
    with ExitStack() as stack:
        if request.param == "rest":
            catalog = services.rest_config(stack.enter_context(services.rest_catalog(bucket)))
        else:
            uri = stack.enter_context(services.postgres())
            catalog = services.postgres_config(uri, f"{bucket.url}/coordinators")
        own = "secret = 'the secret of a test cluster'\nthreads = 1\nmemory = '256MiB'"
        config = [own, catalog, bucket.config(), user_entry(binary, "admin", ["--admin"])]
        (tmp_path / "linn.toml").write_text("\n".join(config))

        def start(name, *command):
            node = Node(tmp_path / name, [binary, *command, f"--config={tmp_path / 'linn.toml'}"])
            return stack.enter_context(node)

        front, *ports = services.free_ports(5)
        ports, http_ports = ports[:2], ports[2:]
        coordinators = [
            start(
                f"coordinator-{port}",
                "serve",
                f"--listen=127.0.0.1:{port}",
                f"--http=127.0.0.1:{http}",
            )
            for port, http in zip(ports, http_ports, strict=True)
        ]
        urls = [f"grpc://127.0.0.1:{port}" for port in ports]
        joins = [f"--coordinator={url}" for url in urls]
        pids = sorted(start(f"executor-{n}", "executor", *joins).process.pid for n in range(2))
        wait_until("all have joined", lambda: all(executors_at(u, PASSWORD) == pids for u in urls))
        with flight.connect(urls[0]) as client:
            _, bearer = client.authenticate_basic_token(*PASSWORD.values())
        # What follows the dot names a session.
        login = {DatabaseOptions.AUTHORIZATION_HEADER.value: bearer.decode().partition(".")[0]}

        (tmp_path / "haproxy.cfg").write_text(balancer_config(front, ports, http_ports))
        balancer = stack.enter_context(
            subprocess.Popen(["haproxy", "-f", tmp_path / "haproxy.cfg"])
        )
        stack.callback(balancer.kill)
        yield SimpleNamespace(
            url=f"grpc://127.0.0.1:{front}", urls=urls, coordinators=coordinators, login=login
        )


def session_on(cluster, number, stack):
    """Connects through the balancer until it picks that coordinator."""
    mark, sessions = f"SELECT {number} AS mark", []

    def has_landed():
        sessions.append(stack.enter_context(Session(cluster.url, HANG_SECONDS, cluster.login)))
        sessions[-1].run(mark)
        with Session(cluster.urls[number], HANG_SECONDS, cluster.login) as direct:
            return direct.run(f"SELECT 1 FROM system.queries WHERE sql = '{mark}'").num_rows

    wait_until("the balancer picks it", has_landed)
    return sessions[-1]


def test_clients_that_reconnect_go_on_when_one_coordinator_is_killed(cluster):
    load = Load(cluster.login)

    def wait_for_more_work():
        before = load.succeeded.copy()
        steps = {"append", "update", "read_ledger", "read_accounts"}
        wait_until("all kinds of work go on", lambda: steps <= set(load.succeeded - before))

    with ExitStack() as stack:
        doomed, spared = (session_on(cluster, number, stack) for number in range(2))
        load.create_tables(doomed)
        for session in (doomed, spared):
            session.run("CREATE TEMPORARY VIEW own AS SELECT count(*) AS n FROM accounts")
        expected = rows_of(doomed.run("SELECT n FROM own"))

        with load.running([cluster.url] * 2, seed=1, pause=0.05):
            wait_for_more_work()
            cluster.coordinators[0].stop(signal.SIGKILL)
            wait_for_more_work()

        # The driver has dialled again and reached the other coordinator, which has no such session.
        with pytest.raises(dbapi.Error, match="08003"):
            doomed.run("SELECT 1")
        assert rows_of(spared.run("SELECT n FROM own")) == expected

    assert load.violations == []
    load.check_all(cluster.url)
    cluster.coordinators[0].start()
    wait_until(
        "it has its executors back", lambda: executors_at(cluster.urls[0], cluster.login)[1:]
    )
    load.check_all(cluster.urls[0])
