"""Loads that would swamp one process: a frequent key, and a client that reads slowly."""

import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

from harness import plans, tpc
from harness.answers import rows_of
from workloads import report
from workloads.bench import Bench
from workloads.measure import peak_memory

_STALL_SECONDS = 4
_READING_SECONDS = 8


def skew(bench: Bench) -> None:
    """the busiest of four tasks in a join where half of all rows have one key"""
    events = 2 * max(int(2_000_000 * bench.scale), 1000)
    users = events // 2
    sql = "SELECT count(*), count(u.age) FROM events e LEFT JOIN users u ON e.{} = u.id"
    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        bench.serve(Path(folder), executors=4) as (_, session),
    ):
        session.run(
            f"CREATE TABLE users AS SELECT i AS id, i % 90 AS age "
            f"FROM generate_series(1, {users}) AS s(i)"
        )
        session.run(
            "CREATE TABLE events AS SELECT CASE WHEN i % 2 = 0 THEN i / 2 ELSE 7 END AS hot, "
            "CASE WHEN i % 2 = 0 THEN i / 2 END AS sparse "
            f"FROM generate_series(1, {events}) AS s(i)"
        )
        session.set({"linn.join_strategy": "repartition"})
        for state in ("not run", "run"):
            for label, key, matches in (("one value", "hot", events), ("NULL", "sparse", users)):
                if (got := rows_of(session.run(sql.format(key)))) != [(events, matches)]:
                    bench.failures.append(f"skew on {label}: {got}, expected {(events, matches)}")
                plan = session.explain(sql.format(key), "ANALYZE")
                busiest = max(float(e["busiest"]) for e in plans.operators(plan, "Repartition"))
                rows.append([label, state, report.ratio(busiest)])
            if state == "not run":
                session.run("ANALYZE TABLE events")
    header = ["half of the keys are", "ANALYZE", "busiest task / mean"]
    report.table(f"Skew: {events:,} rows repartitioned over four executors", header, rows)


def streaming(bench: Bench) -> None:
    """the coordinator's peak memory while a slow client reads all of lineitem"""
    total = pq.read_metadata(tpc.source_files("tpch", bench.scale)["lineitem"]).num_rows
    received = size = 0
    with (
        bench.serve(bench.warehouse("tpch")) as (server, session),
        session.connection.cursor() as cursor,
    ):
        started = time.perf_counter()
        cursor.execute("SELECT * FROM lineitem")
        time.sleep(_STALL_SECONDS)
        for batch in cursor.fetch_record_batch():
            received += batch.num_rows
            size += batch.nbytes
            time.sleep(_READING_SECONDS * batch.num_rows / total)
        seconds = time.perf_counter() - started
        sizes = (size, peak_memory(server.pid), peak_memory(*server.executor_pids))
    if received != total:
        bench.failures.append(f"streaming: {received} rows, expected {total}")
    header = ["rows", "seconds", "result MB", "coordinator's peak MB", "both executors' peak MB"]
    row = [f"{received:,}", f"{seconds:.1f}", *map(report.megabytes, sizes)]
    report.table(f"Streaming lineitem to a slow client, {bench.title('tpch')}", header, [row])
