"""Reads and writes whose right outcomes follow from arithmetic and from what was acknowledged.

Each write has a number of its own and leaves it in the rows. So any read shows which writes it
sees: all that were acknowledged before it began, none that was refused, each whole and once.
"""

import itertools
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
from adbc_driver_flightsql import dbapi

from harness.answers import rows_of
from harness.server import Session

# Several faults in a row can each cost a statement the ten seconds that it takes to notice them.
HANG_SECONDS = 120
_FACTS = 20_000
_BATCH_ROWS = 200
_ACCOUNTS = 40
_SPILLED_KEYS = 150_000
# A lost executor or session, a store or catalog that fails, and a conflict between writers.
_STATES_OF_FAULTS = {"08006", "08003", "58030", "40001"}
_STOPPING = "cancelled: the server is stopping"


class Violation(Exception):
    """linn has broken a promise."""


def expect(what: str, got: object, expected: object) -> None:
    if got != expected:
        raise Violation(f"{what}: got {str(got)[:300]}, expected {str(expected)[:300]}")


@dataclass
class Writes:
    """What clients were told about the writes to one table. The outcome of the rest is unknown."""

    acknowledged: set[int] = field(default_factory=set)
    refused: set[int] = field(default_factory=set)
    # Once one read has seen a write, every later read must.
    seen: set[int] = field(default_factory=set)
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def write(self, session: Session, statement: Callable[[int], str]) -> None:
        number = next(self.numbers)
        try:
            session.run(statement(number))
        except dbapi.Error as error:
            if "nothing was committed" in str(error).lower():
                self.refused.add(number)
            if "lost executor" in str(error) and "gave up after" not in str(error):
                raise Violation(f"a write was not retried: {error}") from error
            raise
        self.acknowledged.add(number)

    def check(self, table: str, read: Callable[[], list[int]]) -> None:
        promised = self.acknowledged.copy() | self.seen.copy()
        found = read()
        expect(f"writes lost from {table}", promised - set(found), set())
        expect(f"writes repeated in {table}", len(found), len(set(found)))
        self.seen.update(found)
        expect(f"refused writes in {table}", self.refused.copy() & self.seen.copy(), set())


class Load:
    def __init__(self, login: Mapping[str, str]) -> None:
        self.login = login
        self.ledger, self.accounts = Writes(), Writes()
        self.succeeded: Counter[str] = Counter()
        self.failed: Counter[str] = Counter()
        self.violations: list[str] = []
        self.slowest = 0.0
        self.writers: Sequence[Callable[[Session], None]] = [
            *[self.append] * 6,
            *[self.update] * 3,
            self.compact,
        ]
        self.readers: Sequence[Callable[[Session], None]] = [
            *[self.join, self.stream, self.read_ledger, self.read_accounts] * 3,
            self.spill,
        ]

    @staticmethod
    def create_tables(session: Session) -> None:
        for sql in (
            "CREATE TABLE facts PARTITIONED BY (bucket(4, i)) "
            f"AS SELECT i, i % 7 AS k FROM generate_series(1, {_FACTS}) s(i)",
            "CREATE TABLE ledger (batch bigint, i bigint)",
            "CREATE TABLE accounts PARTITIONED BY (bucket(2, id)) "
            f"AS SELECT i AS id, '' AS history FROM generate_series(1, {_ACCOUNTS}) s(i)",
        ):
            session.run(sql)

    def append(self, session: Session) -> None:
        rows = f"facts JOIN generate_series(1, {_BATCH_ROWS}) s(j) ON i = j"
        self.ledger.write(session, lambda n: f"INSERT INTO ledger SELECT {n}, i FROM {rows}")

    def update(self, session: Session) -> None:
        self.accounts.write(session, lambda n: f"UPDATE accounts SET history = history || ' {n}'")

    def compact(self, session: Session) -> None:
        session.run("CALL system.rewrite_data_files(table => 'default.ledger')")

    def join(self, session: Session) -> None:
        sql = "SELECT a.k, count(*), sum(b.i) FROM facts a JOIN facts b ON a.i = b.i GROUP BY a.k"
        groups = (range(k or 7, _FACTS + 1, 7) for k in range(7))
        expected = [(k, len(group), sum(group)) for k, group in enumerate(groups)]
        expect("a join", sorted(rows_of(session.run(sql))), expected)

    def stream(self, session: Session) -> None:
        rows = session.run("SELECT a.i FROM facts a JOIN facts b ON a.i = b.i + 1")["i"]
        expect("a stream", rows.take(pc.sort_indices(rows)).to_pylist(), [*range(2, _FACTS + 1)])

    def spill(self, session: Session) -> None:
        key = f"repeat(CAST(i % {_SPILLED_KEYS} AS string), 30)"
        groups = (
            f"SELECT count(*) n FROM generate_series(1, {2 * _SPILLED_KEYS}) s(i) GROUP BY {key}"
        )
        got = rows_of(session.run(f"SELECT count(*), min(n), max(n) FROM ({groups})"))
        expect("an aggregate that spills", got, [(_SPILLED_KEYS, 2, 2)])

    def read_ledger(self, session: Session) -> None:
        def read() -> list[int]:
            rows = rows_of(session.run("SELECT batch, count(*), sum(i) FROM ledger GROUP BY batch"))
            whole = (_BATCH_ROWS, sum(range(_BATCH_ROWS + 1)))
            expect("batches that are not whole", [row for row in rows if row[1:] != whole], [])
            return [int(row[0]) for row in rows]

        self.ledger.check("ledger", read)

    def read_accounts(self, session: Session) -> None:
        def read() -> list[int]:
            rows = rows_of(session.run("SELECT history, count(*) FROM accounts GROUP BY history"))
            expect("accounts with each history", [count for _, count in rows], [_ACCOUNTS])
            return [int(number) for number in rows[0][0].split()]

        self.accounts.check("accounts", read)

    def check_all(self, url: str) -> None:
        """Takes each kind of step once. On a cluster that has recovered, none may fail."""
        with Session(url, HANG_SECONDS, self.login) as session:
            session.set({"linn.join_strategy": "repartition"})
            for step in dict.fromkeys([*self.writers, *self.readers]):
                step(session)

    @contextmanager
    def running(self, urls: Sequence[str], seed: int, pause: float) -> Iterator[None]:
        """A reader and a writer on each URL, which reconnect after any error."""
        stop = threading.Event()
        clients = [
            threading.Thread(
                target=self._client,
                args=(url, steps, random.Random(f"{seed} {n}"), pause, stop),
                daemon=True,
            )
            for n, (url, steps) in enumerate(itertools.product(urls, (self.readers, self.writers)))
        ]
        for client in clients:
            client.start()
        try:
            yield
        finally:
            stop.set()
            for client in clients:
                client.join(2 * HANG_SECONDS)
                if client.is_alive():
                    self.violations.append("a client hangs")

    def _client(
        self,
        url: str,
        steps: Sequence[Callable[[Session], None]],
        dice: random.Random,
        pause: float,
        stop: threading.Event,
    ) -> None:
        while not stop.wait(pause):
            with suppress(dbapi.Error), Session(url, HANG_SECONDS, self.login) as session:
                # Forcing a strategy keeps these small queries from running in the coordinator.
                session.set({"linn.join_strategy": dice.choice(["repartition", "broadcast"])})
                while self._attempt(dice.choice(steps), session) and not stop.wait(pause):
                    pass

    def _attempt(self, step: Callable[[Session], None], session: Session) -> bool:
        started, problem, has_succeeded = time.monotonic(), None, False
        try:
            step(session)
            has_succeeded = True
        except (dbapi.Error, pa.ArrowException, OSError) as error:
            # An error of the connection has no SQLSTATE.
            state = re.search(r"SQLSTATE:? (\w{5})", str(error))
            if state and state[1] not in _STATES_OF_FAULTS and _STOPPING not in str(error):
                problem = f"no fault explains this error: {error}"
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        seconds = time.monotonic() - started
        self.slowest = max(self.slowest, seconds)
        if seconds >= HANG_SECONDS:
            problem = f"no answer in {HANG_SECONDS} s"
        if problem:
            self.violations.append(f"{step.__name__}: {problem}")
        (self.succeeded if has_succeeded else self.failed)[step.__name__] += 1
        return has_succeeded
