"""What a client sees: the round trip, the rate of a large fetch, and many connections at once."""

import statistics
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path

import psycopg
import pyarrow.compute as pc
from adbc_driver_flightsql import dbapi

from harness import services
from harness.server import Session
from workloads import report
from workloads.bench import Bench
from workloads.measure import resident_memory

_CONNECTIONS = 200
_SAMPLES = 6
_FETCH_ALL = "PostgreSQL, psycopg, fetchall"
_FETCH_AND_DROP = "PostgreSQL, psycopg, binary, rows not kept"
# Both engines make the same table from this.
_EVENTS = (
    "CREATE TABLE events AS SELECT CAST(i AS bigint) AS id, CAST(i % 1000 AS int) AS shop, "
    "CAST(i AS double precision) / 8 AS amount, 'customer ' || (i % 100000) AS name, "
    "DATE '2020-01-01' + CAST(i % 2000 AS int) AS day FROM generate_series(1, {}) AS s(i)"
)


def _percentiles(seconds: list[float]) -> list[str]:
    """The median and the 99th, in milliseconds."""
    cuts = statistics.quantiles(seconds, n=100)
    return [f"{cuts[49] * 1000:,.2f}", f"{cuts[98] * 1000:,.2f}"]


def round_trip(bench: Bench) -> None:
    """SELECT 1 through Python's ADBC driver"""
    count = max(int(2000 * bench.scale), 100)
    rows = []
    for executors in (0, 2):
        with (
            tempfile.TemporaryDirectory() as folder,
            bench.serve(Path(folder), executors) as (_, session),
            session.connection.cursor() as cursor,
        ):
            # A cursor keeps its prepared statement for as long as the text stays the same.
            for label, step in (("the same text", 0), ("a new text each time", 1)):
                seconds = []
                for number in (1 + step * run for run in range(2 * count)):
                    started = time.perf_counter()
                    answer = cursor.execute(f"SELECT {number}").fetchall()
                    seconds.append(time.perf_counter() - started)
                    if answer != [(number,)]:
                        bench.failures.append(f"round-trip: SELECT {number} gave {answer}")
                rows.append([label, executors, *_percentiles(seconds[count:])])
    header = ["statement", "executors", "median ms", "99th percentile ms"]
    report.table(f"SELECT 1: {count:,} round trips, after as many to warm up", header, rows)


def fetch(bench: Bench) -> None:
    """10 million rows through ADBC, and from PostgreSQL through psycopg"""
    count = max(int(10_000_000 * bench.scale), 1000)
    with ExitStack() as stack:
        postgres = stack.enter_context(psycopg.connect(stack.enter_context(services.postgres())))
        postgres.autocommit = True
        postgres.execute(_EVENTS.format(count).encode())
        postgres.execute("VACUUM ANALYZE events")
        readers: dict[str, Callable[[], tuple[float, int]]] = {
            _FETCH_ALL: partial(_all_from_postgres, postgres),
            _FETCH_AND_DROP: partial(_through_postgres, postgres),
        }
        for executors in (0, 2):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            _, session = stack.enter_context(bench.serve(folder, executors))
            session.run(_EVENTS.format(count))
            readers[f"linn, ADBC, {executors} executors"] = partial(_from_linn, session)

        samples: dict[str, list[float]] = {label: [] for label in readers}
        for _ in range(1 + bench.runs):
            for label, read in readers.items():
                seconds, total = read()
                samples[label].append(seconds)
                if total != count * (count + 1) // 2:
                    bench.failures.append(f"fetch: the ids from {label} add up to {total}")
        versions = (
            f"PostgreSQL {postgres.info.server_version // 10000}, psycopg {version('psycopg')}"
        )

    medians = {label: statistics.median(seconds[1:]) for label, seconds in samples.items()}
    peers = [medians[_FETCH_ALL], medians[_FETCH_AND_DROP]]
    rows = [
        [label, report.milliseconds(seconds), *(report.ratio(peer / seconds) for peer in peers)]
        for label, seconds in medians.items()
    ]
    header = ["from", "ms", "times as fast as fetchall", "times as fast as not keeping rows"]
    report.table(f"Fetching {count:,} rows of five columns", header, rows)
    report.note(f"{versions}. ADBC delivers an Arrow table, and psycopg tuples.")


def _from_linn(session: Session) -> tuple[float, int]:
    """The seconds until the last row has arrived, and the sum of the ids."""
    seconds, rows = session.timed("SELECT * FROM events")
    return seconds, pc.sum(rows["id"]).as_py()


def _all_from_postgres(connection: psycopg.Connection) -> tuple[float, int]:
    """As `_from_linn`, with psycopg's defaults."""
    started = time.perf_counter()
    rows = connection.execute("SELECT * FROM events").fetchall()
    return time.perf_counter() - started, sum(row[0] for row in rows)


def _through_postgres(connection: psycopg.Connection) -> tuple[float, int]:
    """psycopg at its fastest: it parses no text, and leaves the garbage collector little to do."""
    total, adding, started = 0, 0.0, time.perf_counter()
    with connection.cursor(binary=True) as cursor:
        cursor.execute("SELECT * FROM events")
        while rows := cursor.fetchmany(10_000):
            fetched = time.perf_counter()
            total += sum(row[0] for row in rows)
            adding += time.perf_counter() - fetched
    return time.perf_counter() - started - adding, total


def connections(bench: Bench) -> None:
    """200 connections that run short queries, and the server's memory over time"""
    interval, stop = max(15 * bench.scale, 0.5), threading.Event()
    seconds: list[float] = []
    errors: list[str] = []
    connected: set[int] = set()
    with (
        tempfile.TemporaryDirectory() as folder,
        bench.serve(Path(folder)) as (server, session),
        ThreadPoolExecutor(_CONNECTIONS) as pool,
    ):
        session.run(_EVENTS.format(10_000))

        def look_up(cursor: dbapi.Cursor, key: int) -> None:
            started = time.perf_counter()
            try:
                answer = cursor.execute(f"SELECT shop FROM events WHERE id = {key}").fetchall()
            except Exception as error:  # pyarrow raises its own for a failed stream.
                errors.append(str(error))
                return
            seconds.append(time.perf_counter() - started)
            if answer != [(key % 1000,)]:
                errors.append(f"a wrong answer for id {key}")

        def work(first: int) -> None:
            # Each connection is replaced after a while, so that what sessions leave behind shows.
            while not stop.is_set():
                with server.connect() as own, own.connection.cursor() as cursor:
                    connected.add(first)
                    for key in range(first, 10_000, _CONNECTIONS):
                        if not stop.is_set():
                            look_up(cursor, key)

        workers = [pool.submit(work, first) for first in range(1, _CONNECTIONS + 1)]
        rows, seen = [], 0
        try:
            while len(connected) < _CONNECTIONS and not any(worker.done() for worker in workers):
                time.sleep(0.1)
            for sample in range(1, _SAMPLES + 1):
                time.sleep(interval)
                latest = seconds[seen:]
                seen += len(latest)
                memory = (resident_memory(server.pid), resident_memory(*server.executor_pids))
                times = _percentiles(latest) if len(latest) > 1 else ["", ""]
                counts = [f"{sample * interval:g}", f"{seen:,}", len(errors)]
                rows.append([*counts, *times, *map(report.megabytes, memory)])
        finally:
            stop.set()
        for worker in workers:
            worker.result()
    bench.failures += [
        f"connections: {n} times {error}" for error, n in Counter(errors).most_common(3)
    ]
    header = ["seconds", "queries", "errors", "median ms", "99th percentile ms"]
    header += ["coordinator's MB", "both executors' MB"]
    report.table(f"{_CONNECTIONS} connections, each looking up one row at a time", header, rows)
