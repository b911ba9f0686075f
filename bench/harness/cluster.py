"""Coordinators and executors as processes that are started one by one, and can die and return."""

import signal
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from adbc_driver_flightsql import dbapi

from harness.server import Session

_PATIENCE_SECONDS = 90


def wait_until(what: str, happened: Callable[[], object]) -> None:
    """An error of a connection counts as "not yet"."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(dbapi.Error, OSError):
            if happened():
                return
        time.sleep(0.1)
    raise TimeoutError(f"waited {_PATIENCE_SECONDS} s in vain until {what}")


class Node:
    """One `linn` command, with a working folder of its own for its log, cache and spill files.

    `prefix` is a command that becomes linn, such as `ip netns exec NAME`.
    """

    def __init__(self, folder: Path, command: Sequence[object], prefix: Sequence[str] = ()) -> None:
        self.name = folder.name
        self.folder = folder
        self.spill_folder = folder / "spill"
        self.spill_folder.mkdir(parents=True)
        (folder / "cache").mkdir()
        self._command = [*prefix, *map(str, command), "--spill-dir=spill", "--cache-dir=cache"]
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)

    def start(self) -> None:
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self, how: signal.Signals) -> int:
        """Gives the exit status."""
        self.process.send_signal(how)
        return self.process.wait(_PATIENCE_SECONDS)

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def spill_files(self) -> list[Path]:
        """Those that have a name, and those that the process holds open."""
        held = (file.resolve() for file in Path(f"/proc/{self.process.pid}/fd").iterdir())
        return [*self.spill_folder.iterdir(), *(f for f in held if f.parent == self.spill_folder)]


def executors_at(url: str, login: Mapping[str, str]) -> list[int]:
    """The process ids of the active executors that have joined a coordinator, sorted."""
    with Session(url, 10, login) as session:
        listed = "SELECT pid FROM system.executors WHERE executor_id > 0 AND state = 'active'"
        return sorted(row["pid"] for row in session.run(listed).to_pylist())


def metrics_at(url: str, ca_file: Path | None = None) -> dict[str, float]:
    """The samples that a process serves on its HTTP port, by name and labels."""
    trust = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca_file))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), trust)
    with direct.open(f"{url}/metrics", timeout=10) as answer:
        lines = [line for line in answer.read().decode().splitlines() if not line.startswith("#")]
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}
