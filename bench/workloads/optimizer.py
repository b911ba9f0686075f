"""The optimizer on its own: how long it takes, how much it skips, and how well it estimates."""

import itertools
import math
import statistics
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from harness import plans
from harness.server import Session
from workloads import report
from workloads.bench import Bench

# The pairs of tables that each shape joins. Each pair has columns of its own, so that equalities
# imply no further pairs.
_SHAPES: dict[str, Callable[[int], Iterable[tuple[int, int]]]] = {
    "chain": lambda count: itertools.pairwise(range(count)),
    "star": lambda count: ((0, other) for other in range(1, count)),
    "clique": lambda count: itertools.combinations(range(count), 2),
}
_TABLE_COUNTS = (20, 60)


def planning(bench: Bench) -> None:
    """planning time on TPC-H and TPC-DS, with the plan cache off and on"""
    rows = []
    for suite in bench.suites:
        with bench.serve(bench.warehouse(suite)) as (_, session):
            for cache in (False, True):
                session.set({"linn.plan_cache": cache})
                queries = bench.queries(suite).items()
                times = {n: _planning_ms(session, sql, bench.runs) for n, sql in queries}
                worst = max(times, key=times.__getitem__)
                median = f"{statistics.median(times.values()):.1f}"
                slowest = f"{times[worst]:.1f} (Q{worst})"
                rows.append([bench.title(suite), "on" if cache else "off", median, slowest])
    report.table("Planning time", ["workload", "plan cache", "median ms", "slowest ms"], rows)


def join_graphs(bench: Bench) -> None:
    """planning time for a chain, star and clique of 20 and 60 tables"""
    most = max(_TABLE_COUNTS)
    rows = []
    with tempfile.TemporaryDirectory() as folder, bench.serve(Path(folder)) as (_, session):
        for table in range(most):
            size = 10 + table * 37 % 100 * 20
            columns = (f"i % {1 + size * (1 + (table + c) % 4) // 4} AS c{c}" for c in range(most))
            session.run(
                f"CREATE TABLE t{table} AS SELECT {', '.join(columns)} "
                f"FROM generate_series(1, {size}) AS s(i)"
            )
        session.set({"linn.plan_cache": False})
        for shape, pairs in _SHAPES.items():
            row = [shape]
            for count in _TABLE_COUNTS:
                tables = ", ".join(f"t{table}" for table in range(count))
                equalities = " AND ".join(f"t{a}.c{b} = t{b}.c{a}" for a, b in pairs(count))
                sql = f"SELECT count(*) FROM {tables} WHERE {equalities}"
                row.append(f"{_planning_ms(session, sql, bench.runs):.1f}")
            rows.append(row)
    header = ["join graph", *(f"{count} tables" for count in _TABLE_COUNTS)]
    report.table("Planning time of large joins: milliseconds, plan cache off", header, rows)


def pruning(bench: Bench) -> None:
    """alternatives that branch-and-bound skips on TPC-H's joins of six tables or more"""
    rows, shares = [], []
    with bench.serve(bench.warehouse("tpch")) as (_, session):
        for number, sql in bench.queries("tpch").items():
            tables = len(plans.operators(session.explain(sql), "Scan"))
            if tables >= 6:
                exhaustive, bounded = (_costed(session, sql, bound) for bound in (False, True))
                shares.append(1 - bounded / exhaustive)
                rows.append([f"Q{number}", tables, exhaustive, bounded, f"{shares[-1]:.0%}"])
    header = ["query", "scans", "alternatives costed without it", "with it", "share skipped"]
    report.table(f"Branch-and-bound, {bench.title('tpch')}", header, rows)
    if shares:
        report.note(f"The mean share skipped is {statistics.mean(shares):.0%}.")


def estimates(bench: Bench) -> None:
    """error of each join's estimated rows on TPC-H and TPC-DS"""
    rows = []
    for suite in bench.suites:
        with bench.serve(bench.warehouse(suite)) as (_, session):
            # A filter from a join higher up lowers the actual rows, which is no error of estimate.
            session.set({"linn.runtime_filters": False})
            errors = sorted(
                (q_error(float(join["rows"]), float(join["actual_rows"])), number)
                for number, sql in bench.queries(suite).items()
                for join in plans.operators(session.explain(sql, "ANALYZE"), "Join")
            )
        if errors:
            values = [error for error, _ in errors]
            figures = (f"{_percentile(values, share):.2f}" for share in (0.5, 0.95))
            worst = f"{errors[-1][0]:,.0f} (Q{errors[-1][1]})"
            rows.append([bench.title(suite), len(errors), *figures, worst])
    header = ["workload", "joins", "median", "95th percentile", "worst"]
    report.table("Estimated against actual rows of joins: larger over smaller", header, rows)


def q_error(estimated: float, actual: float) -> float:
    """The factor between two row counts, each taken as at least one."""
    return max(estimated, actual, 1) / max(min(estimated, actual), 1)


def _percentile(ascending: Sequence[float], share: float) -> float:
    return ascending[math.ceil(share * len(ascending)) - 1]


def _costed(session: Session, sql: str, branch_and_bound: bool) -> int:
    """The alternatives that the search costs to the end."""
    with session.using({"linn.branch_and_bound": branch_and_bound}):
        (memo,) = plans.operators(session.explain(sql, "(MEMO)"), "memo")
    return int(memo["alternatives"]) - int(memo["pruned"])


def _planning_ms(session: Session, sql: str, runs: int) -> float:
    times = []
    for _ in range(1 + runs):
        session.explain(sql)
        times.append(float(session.last_query()["planning_ms"]))
    return statistics.median(times[1:])
