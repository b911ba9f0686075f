"""A stand-in for a container engine.

A command runs on a host of its own in a `Network`, as process 1 and not as root. Its root folder
is read-only, and holds the machine's /usr, the linn binary, and what its description mounts.
"""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.network import Network
from harness.services import installed

_PATIENCE_SECONDS = 120


@dataclass
class Container:
    # Its host names.
    names: Sequence[str]
    command: Sequence[str]
    user: int
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str = "/"
    # By the path inside. A writable folder that is None starts empty.
    read_only: Mapping[str, Path] = field(default_factory=dict)
    writable: Mapping[str, Path | None] = field(default_factory=dict)
    # Commands that succeed on the hub once it is ready. In them, {address} is its own.
    probes: Sequence[Sequence[str]] = ()


class Machines:
    """Runs containers on the network's hosts, from `first_host` on, and clients on its hub."""

    def __init__(self, network: Network, binary: Path, folder: Path, first_host: int = 0):
        self.network, self.binary, self.folder = network, binary, folder
        self.first_host = first_host
        self._bubblewrap = str(installed("deploy") / "bwrap")
        self.addresses: dict[str, str] = {"localhost": "127.0.0.1"}
        self._running: list[subprocess.Popen[bytes]] = []

    def start(self, containers: Sequence[Container]) -> None:
        """Starts them all at once, and returns when each has passed its probes."""
        hosts = list(enumerate(containers, self.first_host))
        for host, container in hosts:
            self.addresses |= dict.fromkeys(container.names, self.network.address(host))
        for host, container in hosts:
            command = self._boxed(container, self.network.address(host))
            with (self.folder / f"{container.names[0]}.log").open("w") as log:
                command = [*self.network.on_host(host), *command]
                self._running.append(subprocess.Popen(command, stdout=log, stderr=log))
        for host, container in hosts:
            for probe in container.probes:
                asked = [part.replace("{address}", self.network.address(host)) for part in probe]
                client = Container(["probe"], asked, container.user, read_only=container.read_only)
                self.wait_until(" ".join(asked), lambda c=client: self.run(c).returncode == 0)

    def run(self, client: Container) -> subprocess.CompletedProcess[str]:
        command = [*self.network.on_hub(), *self._boxed(client, self.network.HUB_ADDRESS)]
        return subprocess.run(command, capture_output=True, text=True, timeout=_PATIENCE_SECONDS)

    def wait_until(self, what: str, holds: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not holds():
            if time.monotonic() > deadline or any(p.poll() is not None for p in self._running):
                logs = [
                    f"{log.name}:\n{log.read_text()[-2000:]}" for log in self.folder.glob("*.log")
                ]
                raise AssertionError("\n".join([f"gave up waiting for {what}", *logs]))
            time.sleep(0.2)

    def stop(self, how: signal.Signals) -> list[int]:
        """Signals each container's process 1, and returns their exit statuses."""
        running, self._running = self._running, []
        for box in (box for box in running if box.poll() is None):
            with suppress(FileNotFoundError, ProcessLookupError):
                for child in Path(f"/proc/{box.pid}/task/{box.pid}/children").read_text().split():
                    os.kill(int(child), how)
        try:
            return [box.wait(_PATIENCE_SECONDS) for box in running]
        finally:
            for box in running:
                box.kill()

    def _boxed(self, container: Container, address: str) -> list[str]:
        etc, user = Path(tempfile.mkdtemp(dir=self.folder)), container.user
        files = {
            "hosts": "".join(f"{ip} {name}\n" for name, ip in self.addresses.items()),
            "nsswitch.conf": "hosts: files\npasswd: files\n",
            "passwd": f"user:x:{user}:{user}::/:/bin/sh\n",
        }
        for name, text in files.items():
            (etc / name).write_text(text)
        box = [self._bubblewrap, "--die-with-parent", "--clearenv"]
        box += ["--unshare-pid", "--as-pid-1", "--unshare-ipc"]
        box += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm"]
        for system in ("/usr", "/bin", "/lib", "/lib64", "/etc/ssl"):
            box += ["--dir", str(Path(system).parent), "--ro-bind-try", system, system]
        box += ["--tmpfs", "/usr/local"]
        mounts = {"/usr/local/bin/linn": self.binary, **{f"/etc/{n}": etc / n for n in files}}
        for inside, outside in {**mounts, **container.read_only, **container.writable}.items():
            source = outside or Path(tempfile.mkdtemp(dir=self.folder))
            if inside in container.writable:
                os.chown(source, user, user)
            for parent in reversed(Path(inside).parents):
                box += ["--dir", str(parent)]
            box += ["--bind" if inside in container.writable else "--ro-bind", str(source), inside]
        for name, value in {"PATH": "/usr/local/bin:/usr/bin", **container.env}.items():
            box += ["--setenv", name, value.replace("{address}", address)]
        for folder in (*reversed(Path(container.workdir).parents), container.workdir):
            box += ["--dir", str(folder)]
        box += ["--remount-ro", "/", "--chdir", container.workdir, "/usr/bin/setpriv"]
        box += [f"--reuid={user}", f"--regid={user}", "--clear-groups", "--no-new-privs"]
        box += ["--pdeathsig=KILL"]
        return box + [part.replace("{address}", address) for part in container.command]
