"""Hosts on one machine: Linux network namespaces on a bridge, with links of a limited rate.

Nothing joins them to the machine's own network, so what listens there is reachable only there.
"""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import ClassVar

_HOSTS = 4


@dataclass(frozen=True)
class Network:
    name: str
    # As `tc` spells it.
    rate: str
    HUB_ADDRESS: ClassVar[str] = "10.77.0.1"

    def on_hub(self) -> list[str]:
        """What to put before a command to run it beside the bridge."""
        return ["ip", "netns", "exec", self.name]

    def on_host(self, number: int) -> list[str]:
        return ["ip", "netns", "exec", f"{self.name}-{number}"]

    @contextmanager
    def built(self) -> Iterator["Network"]:
        if not (shutil.which("ip") and shutil.which("tc") and os.geteuid() == 0):
            raise SystemExit("limited links need Linux, root, and iproute2's `ip` and `tc`")
        hub = self.name
        with ExitStack() as undo:
            for space in (hub, *(f"{hub}-{number}" for number in range(_HOSTS))):
                _run(f"ip netns add {space}")
                undo.callback(_run, f"ip netns delete {space}")
                _run(f"ip -n {space} link set lo up")
            _run(f"ip -n {hub} link add name hub up type bridge")
            _run(f"ip -n {hub} address add {self.HUB_ADDRESS}/24 dev hub")
            for number in range(_HOSTS):
                host, port = f"{hub}-{number}", f"port{number}"
                _run(f"ip -n {hub} link add name {port} type veth peer name eth0 netns {host}")
                _run(f"ip -n {hub} link set {port} master hub up")
                _run(f"ip -n {host} address add 10.77.0.{number + 2}/24 dev eth0")
                _run(f"ip -n {host} link set eth0 up")
                for space, device in ((hub, port), (host, "eth0")):
                    limit = (
                        f"tc -n {space} qdisc add dev {device} root tbf burst 256kb latency 20ms"
                    )
                    _run(f"{limit} rate", self.rate)
            yield self


def _run(command: str, *more: str) -> None:
    subprocess.run([*command.split(), *more], check=True)
