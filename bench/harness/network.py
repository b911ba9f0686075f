"""Hosts on one machine: Linux network namespaces on a bridge, with links that can be slow or cut.

Nothing joins them to the machine's own network, so what listens there is reachable only there.
"""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import ClassVar

# A locally administered address that no interface has.
_NOWHERE = "02:00:00:00:00:01"


@dataclass(frozen=True)
class Network:
    name: str
    # As `tc` spells it, or None for no limit.
    rate: str | None = None
    hosts: int = 4
    HUB_ADDRESS: ClassVar[str] = "10.77.0.1"
    # The hub's number among the hosts.
    HUB: ClassVar[int] = -1

    @staticmethod
    def address(number: int) -> str:
        return f"10.77.0.{number + 2}"

    def on_hub(self) -> list[str]:
        """What to put before a command to run it beside the bridge."""
        return ["ip", "netns", "exec", self.name]

    def on_host(self, number: int) -> list[str]:
        return ["ip", "netns", "exec", self._space(number)]

    @contextmanager
    def cut(self, one: int, other: int) -> Iterator[None]:
        """Loses all packets between two hosts, and tells neither, for the length of a block."""
        with ExitStack() as undo:
            for here, there in ((one, other), (other, one)):
                neighbours = f"ip -n {self._space(here)} neighbour"
                entry = f"{self.address(there)} dev {'hub' if here == self.HUB else 'eth0'}"
                _run(f"{neighbours} replace {entry} lladdr {_NOWHERE} nud permanent")
                undo.callback(_run, f"{neighbours} delete {entry}")
            yield

    def _space(self, number: int) -> str:
        return self.name if number == self.HUB else f"{self.name}-{number}"

    @contextmanager
    def built(self) -> Iterator["Network"]:
        if not (shutil.which("ip") and shutil.which("tc") and os.geteuid() == 0):
            raise SystemExit("network namespaces need Linux, root, and iproute2's `ip` and `tc`")
        hub = self.name
        with ExitStack() as undo:
            for space in map(self._space, range(self.HUB, self.hosts)):
                _run(f"ip netns add {space}")
                undo.callback(_run, f"ip netns delete {space}")
                _run(f"ip -n {space} link set lo up")
            _run(f"ip -n {hub} link add name hub up type bridge")
            _run(f"ip -n {hub} address add {self.HUB_ADDRESS}/24 dev hub")
            for number in range(self.hosts):
                host, port = self._space(number), f"port{number}"
                _run(f"ip -n {hub} link add name {port} type veth peer name eth0 netns {host}")
                _run(f"ip -n {hub} link set {port} master hub up")
                _run(f"ip -n {host} address add {self.address(number)}/24 dev eth0")
                _run(f"ip -n {host} link set eth0 up")
                if self.rate:
                    for space, device in ((hub, port), (host, "eth0")):
                        limit = f"tc -n {space} qdisc add dev {device} root tbf burst 256kb"
                        _run(f"{limit} latency 20ms rate", self.rate)
            yield self


def _run(command: str, *more: str) -> None:
    subprocess.run([*command.split(), *more], check=True)
