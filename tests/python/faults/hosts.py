"""The cluster of a fault run, with each process on a host of its own, and what can befall it."""

import itertools
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

from adbc_driver_flightsql import DatabaseOptions

from faults.load import expect
from faults.schedule import Fault
from harness.cluster import Node, executors_at, metrics_at, wait_until
from harness.credentials import write_certificates
from harness.network import Network

COORDINATORS = 2
EXECUTORS = 3
_PORT = 32010
_HTTP_PORT = 32011
# The memory is so little that the load's large aggregate spills.
_CONFIG = """
secret = 'the secret of a test cluster'
tls-cert = 'cert.pem'
tls-key = 'key.pem'
insecure = true
threads = 1
memory = '16MiB'
drain-timeout = '5s'
"""
_IN_USE = ("running_tasks", "reserved_bytes", "spill_bytes", "queries_running", "queries_queued")


class Host(Node):
    def __init__(self, network: Network, number: int, folder: Path, command: Sequence[object]):
        self.number, address = number, network.address(number)
        self.url = f"grpc+tls://{address}:{_PORT}"
        self._http = f"https://{address}:{_HTTP_PORT}"
        ports = [f"--listen={address}:{_PORT}", f"--http={address}:{_HTTP_PORT}"]
        config = f"--config={folder.parent / 'linn.toml'}"
        super().__init__(folder, [*command, *ports, config], network.on_host(number))

    def metrics(self) -> dict[str, float]:
        return metrics_at(self._http, self.folder.parent / "ca.pem")

    def leftovers(self) -> list[str]:
        metrics = self.metrics()
        # Only a coordinator counts queries.
        kinds = _IN_USE if "linn_executors" in metrics else _IN_USE[:3]
        held = [
            f"{kind} = {metrics[f'linn_{kind}']:g}" for kind in kinds if metrics[f"linn_{kind}"]
        ]
        return [f"{self.name}: {thing}" for thing in (*held, *self.spill_files())]

    @contextmanager
    def stopped(self, how: signal.Signals) -> Iterator[None]:
        """Any other exit status means that the process had already ended by itself."""
        status = 0 if how == signal.SIGTERM else -how
        expect(f"the exit status of {self.name} after {how.name}", self.stop(how), status)
        yield
        self.start()
        wait_until(f"{self.name} is up again", self.metrics)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)


class Hosts:
    """`lake` is the config's sections for the catalog and the store, which are on the hub."""

    def __init__(self, stack: ExitStack, binary: Path, network: Network, folder: Path, lake: str):
        self._network = network
        write_certificates(folder, [network.address(number) for number in range(network.hosts)])
        (folder / "linn.toml").write_text(_CONFIG + lake)
        self.login = {DatabaseOptions.TLS_ROOT_CERTS.value: (folder / "ca.pem").read_text()}
        numbers = itertools.count()

        def start(name: str, *command: str) -> Host:
            host = Host(network, next(numbers), folder / name, [binary, *command])
            return stack.enter_context(host)

        self.coordinators = [start(f"coordinator-{n}", "serve") for n in range(COORDINATORS)]
        self.urls = [host.url for host in self.coordinators]
        joins = [f"--coordinator={url}" for url in self.urls]
        self.executors = [start(f"executor-{n}", "executor", *joins) for n in range(EXECUTORS)]
        self.all = [*self.coordinators, *self.executors]

    def wait_until_whole(self) -> None:
        pids = sorted(host.process.pid for host in self.executors)
        wait_until(
            "each executor has joined each coordinator",
            lambda: all(executors_at(url, self.login) == pids for url in self.urls),
        )

    def leftovers(self) -> list[str]:
        return [thing for host in self.all for thing in host.leftovers()]

    def faults(self, failing_store: Callable[[], AbstractContextManager[object]]) -> list[Fault]:
        def cut(one: Host, other: Host) -> Fault:
            apply = partial(self._network.cut, one.number, other.number)
            return Fault("partition", (one.name, other.name), apply)

        def stop(kind: str, host: Host, how: signal.Signals) -> Fault:
            return Fault(kind, (host.name,), partial(host.stopped, how))

        signals = (signal.SIGKILL, signal.SIGTERM)
        from_hub = partial(self._network.cut, Network.HUB)
        return [
            *(stop("kill", host, signal.SIGKILL) for host in self.executors),
            *(stop("drain", host, signal.SIGTERM) for host in self.executors),
            *(stop("restart", host, how) for host in self.coordinators for how in signals),
            *(Fault("pause", (host.name,), host.paused) for host in self.all),
            *itertools.starmap(cut, itertools.combinations(self.executors, 2)),
            *itertools.starmap(cut, itertools.product(self.coordinators, self.executors)),
            *(
                Fault("cut from the store", (host.name,), partial(from_hub, host.number))
                for host in self.all
            ),
            Fault("S3 errors", ("the store",), failing_store),
        ]
