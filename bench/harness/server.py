"""Runs the real `linn serve` and talks to it as a user does, through ADBC."""

import json
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from adbc_driver_flightsql import DatabaseOptions, dbapi

from harness.cache import CACHE, CHECKOUT
from harness.credentials import password_of, user_entry, write_certificates
from harness.network import Network

FORCED_STRATEGIES = ("broadcast", "repartition", "colocated")
STRATEGIES = ("auto", *FORCED_STRATEGIES)

_READY = "linn is ready at "
_START_SECONDS = 60


def find_binary(given: str | None, *, release: bool) -> Path:
    """The binary that was given, or the one in LINN_BIN, or else a fresh build."""
    if path := given or os.environ.get("LINN_BIN"):
        if not Path(path).is_file():
            raise SystemExit(f"there is no linn binary at {path}")
        return Path(path).resolve()
    command = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics"]
    if release:
        command.append("--release")
    build = subprocess.run(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True, check=True)
    built = (json.loads(line).get("executable") for line in build.stdout.splitlines())
    return next(Path(path) for path in built if path and Path(path).stem == "linn")


def quote(text: object) -> str:
    """A SQL string literal."""
    return "'" + str(text).replace("'", "''") + "'"


class Session(AbstractContextManager["Session"]):
    """One connection. A call that has no answer within `timeout` seconds fails."""

    def __init__(self, url: str, timeout: float, login: Mapping[str, str] | None = None) -> None:
        waits = (
            DatabaseOptions.TIMEOUT_QUERY,
            DatabaseOptions.TIMEOUT_FETCH,
            DatabaseOptions.TIMEOUT_UPDATE,
        )
        options = {wait.value: str(timeout) for wait in waits} | dict(login or {})
        self.connection = dbapi.connect(url, db_kwargs=options, autocommit=True)
        # Closing a cursor costs the driver more time than a small statement does.
        self._commands = self.connection.cursor()

    def __exit__(self, *_: object) -> None:
        _close(self._commands)
        with suppress(dbapi.Error):
            self.connection.close()

    def run(self, sql: str) -> pa.Table:
        return self.timed(sql)[1]

    def timed(self, sql: str) -> tuple[float, pa.Table]:
        """The seconds until the last row has arrived, and the rows."""
        cursor = self.connection.cursor()
        try:
            started = time.perf_counter()
            cursor.execute(sql)
            rows = cursor.fetch_arrow_table()
            return time.perf_counter() - started, rows
        finally:
            _close(cursor)

    def set(self, settings: Mapping[str, object]) -> None:
        for name, value in settings.items():
            self._commands.executescript(set_statement(name, value))

    @contextmanager
    def using(self, settings: Mapping[str, object]) -> Iterator[None]:
        """Applies the settings for the length of a block."""
        self.set(settings)
        try:
            yield
        finally:
            for name in settings:
                self._commands.executescript(f"RESET {name}")

    def explain(self, sql: str, option: str = "") -> list[str]:
        """The lines of `EXPLAIN option sql`."""
        return [str(line) for line in self.run(f"EXPLAIN {option} {sql}")["plan"].to_pylist()]

    def last_query(self) -> dict[str, Any]:
        """The server's newest row of `system.queries`, once its figures are final."""
        for _ in range(200):
            (row,) = self.run(
                "SELECT * FROM system.queries WHERE sql NOT LIKE '%system.queries%' "
                "ORDER BY started_at DESC LIMIT 1"
            ).to_pylist()
            if row["state"] not in ("queued", "running"):
                return row
            time.sleep(0.05)
        raise TimeoutError(f"system.queries still has this as {row['state']}: {row['sql']}")


def _close(cursor: dbapi.Cursor) -> None:
    """That the server has gone since must not hide the outcome of the cursor's statement."""
    try:
        cursor.close()
    except dbapi.Error:
        # The driver has released it, but would do so again and then miscount its cursors.
        cursor._closed = True


def set_statement(name: str, value: object) -> str:
    return f"SET {name} = {str(value).lower() if isinstance(value, int) else quote(value)}"


class Server(AbstractContextManager["Server"]):
    """A coordinator and its executor processes, on free loopback ports.

    Its SQL can read files under the generated data's folder and under `allowed`. Given a
    network, whose hub this process must be in, each executor runs on a host of its own.

    `config` is TOML for its config file. `users` gives the flags of `linn user add` for each
    name, and the user `admin` is added to them. With `tls`, clients need `ca_file`.
    """

    def __init__(
        self,
        binary: Path,
        warehouse: Path,
        *,
        executors: int,
        threads: int,
        memory_mib: int = 4096,
        allowed: Sequence[Path | str] = (),
        network: Network | None = None,
        config: str = "",
        users: Mapping[str, Sequence[str]] | None = None,
        tls: bool = False,
        listen: str = "127.0.0.1:0",
        flags: Sequence[str] = (),
    ) -> None:
        self.warehouse = warehouse
        self._folder = tempfile.TemporaryDirectory(prefix="linn-")
        self.folder = Path(self._folder.name)
        self._log = self.folder / "stderr"
        self._has_users = users is not None
        self.ca_file = self.folder / "ca.pem" if tls else None
        if tls:
            write_certificates(self.folder, ["localhost", "127.0.0.1", Network.HUB_ADDRESS])
            config = f"tls-cert = 'cert.pem'\ntls-key = 'key.pem'\n{config}"
        if users is not None:
            everybody = {**users, "admin": ["--admin"]}
            entries = [user_entry(binary, name, rights) for name, rights in everybody.items()]
            config = "\n".join(["secret = 'the secret of a test cluster'", config, *entries])
        (self.folder / "linn.toml").write_text(config)
        (CACHE / "data").mkdir(parents=True, exist_ok=True)
        resources = [f"--threads={threads}", f"--memory={memory_mib}MiB", "--config=linn.toml"]
        command = [str(binary), "serve", f"--warehouse={warehouse}", "--http=127.0.0.1:0"]
        command += [f"--allow-path={path}" for path in (CACHE / "data", *allowed)]
        if network:
            command += [f"--listen={network.HUB_ADDRESS}:0", "--insecure"]
        else:
            command += [f"--listen={listen}", f"--executors={executors}"]
        self._processes: list[subprocess.Popen[str]] = []
        try:
            self._process = self._spawn([*command, *resources, *flags])
            self.url = self._await_ready()
            if network:
                join = [str(binary), "executor", f"--coordinator={self.url}", "--insecure"]
                for host in range(executors):
                    self._spawn([*network.on_host(host), *join, *resources])
            self.executor_pids = self._await_executors(executors)
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def http_url(self) -> str:
        return str(re.findall(r"serving HTTP at ([^\s\"]+)", self.log())[0])

    def login(self, user: str = "admin") -> dict[str, str]:
        """The `db_kwargs` with which ADBC connects."""
        options = {"username": user, "password": password_of(user)} if self._has_users else {}
        if self.ca_file:
            options[DatabaseOptions.TLS_ROOT_CERTS.value] = self.ca_file.read_text()
        return options

    def connect(self, timeout: float = 600, user: str = "admin") -> Session:
        return Session(self.url, timeout, self.login(user))

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def is_whole(self) -> bool:
        """Whether the coordinator answers and still has all its executors."""
        with suppress(dbapi.Error), self.connect(timeout=10) as session:
            return _executor_pids(session, self.pid) == self.executor_pids
        return False

    def stop(self) -> None:
        for process in reversed(self._processes):
            process.terminate()
            try:
                process.communicate(timeout=10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self._folder.cleanup()

    def _spawn(self, command: Sequence[str]) -> subprocess.Popen[str]:
        with self._log.open("a") as log:
            process = subprocess.Popen(
                command, cwd=self._folder.name, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self._processes.append(process)
        return process

    def _await_ready(self) -> str:
        assert self._process.stdout
        give_up = threading.Timer(_START_SECONDS, self._process.kill)
        give_up.start()
        line = str(self._process.stdout.readline())
        give_up.cancel()
        if not line.startswith(_READY):
            raise RuntimeError(f"linn did not start: {line}{self.log()}")
        return line.removeprefix(_READY).strip()

    def _await_executors(self, count: int) -> list[int]:
        deadline = time.monotonic() + _START_SECONDS
        with self.connect() as session:
            while len(pids := _executor_pids(session, self.pid)) < count:
                if time.monotonic() > deadline:
                    raise RuntimeError(f"{len(pids)} of {count} executors joined: {self.log()}")
                time.sleep(0.1)
        return pids


def _executor_pids(session: Session, coordinator: int) -> list[int]:
    rows = session.run("SELECT pid, state FROM system.executors").to_pylist()
    return sorted(r["pid"] for r in rows if r["pid"] != coordinator and r["state"] != "lost")
