"""What a table's history and size cost a reader: deleted rows, and very many files."""

import statistics
from functools import partial

from harness import oracle, tpc
from harness.answers import Expected, rows_of
from harness.server import Session, quote
from workloads import report
from workloads.bench import Bench
from workloads.measure import measure

# About one row in a hundred, spread evenly over every file.
_DELETED = "(l_orderkey + 31 * l_partkey) % 100 = 7"
_VERSIONS = {"clean": 2, "position_deletes": 2, "deletion_vectors": 3}
_SCANS = {
    "one column": "SELECT sum(l_quantity) FROM {}",
    "TPC-H Q6": "SELECT sum(l_extendedprice * l_discount) FROM {} "
    "WHERE l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01' "
    "AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24",
    "eight columns": "SELECT l_returnflag, sum(l_orderkey), sum(l_partkey), sum(l_quantity), "
    "sum(l_extendedprice), max(l_shipdate), max(l_shipmode), max(l_comment) FROM {} GROUP BY 1",
}
_SHOPS = 100
_DAYS_A_COMMIT = 20


def deletes(bench: Bench) -> None:
    """scans of lineitem with 1% of its rows deleted, against a clean copy"""
    source = tpc.source_files("tpch", bench.scale)["lineitem"]

    def load(session: Session, table: str) -> None:
        session.run(
            f"CREATE TABLE {table} TBLPROPERTIES ('format-version' = '{_VERSIONS[table]}', "
            f"'write.delete.mode' = 'merge-on-read') AS SELECT * FROM {quote(source)}"
        )
        if table != "clean":
            session.run(f"DELETE FROM {table} WHERE {_DELETED}")

    folder = bench.loaded(f"deletes-{bench.scale:g}", list(_VERSIONS), load)
    rows = []
    with (
        oracle.connect({"lineitem": [source]}, bench.cores) as duck,
        bench.serve(folder) as (_, session),
    ):
        for label, sql in _SCANS.items():
            times = []
            for table in _VERSIONS:
                kept = "true" if table == "clean" else f"NOT ({_DELETED})"
                expected = Expected(duck, sql.format(f"(SELECT * FROM lineitem WHERE {kept})"))
                timing = measure(partial(session.timed, sql.format(table)), expected, bench.runs)
                if timing.problem:
                    bench.failures.append(f"{label} of {table}: {timing.problem}")
                times.append(timing.seconds)
            clean, *others = times
            ratios = (other / clean if other and clean else None for other in others)
            rows.append([label, *map(report.milliseconds, times), *map(report.ratio, ratios)])
    header = ["scan", "clean ms", "position deletes ms", "deletion vectors ms"]
    header += ["positions / clean", "vectors / clean"]
    report.table(f"lineitem with 1% of its rows deleted, {bench.title('tpch')}", header, rows)


def many_files(bench: Bench) -> None:
    """planning a query of one partition among 100,000 files (at scale 1), cold and warm"""
    days = max(int(1000 * bench.scale), 1)
    files = days * _SHOPS

    def load(session: Session, table: str) -> None:
        measures = ", ".join(f"m{n} double" for n in range(7))
        session.run(
            f"CREATE TABLE {table} (id bigint, day int, shop int, {measures}) "
            "PARTITIONED BY (day, shop)"
        )
        for first in range(0, files, _DAYS_A_COMMIT * _SHOPS):
            last = min(first + _DAYS_A_COMMIT * _SHOPS, files) - 1
            session.run(
                f"INSERT INTO {table} SELECT i, i / {_SHOPS}, i % {_SHOPS}{', i' * 7} "
                f"FROM generate_series({first}, {last}) AS s(i)"
            )

    def planning_ms(session: Session, condition: str, id_: int) -> float:
        condition = condition.format(day=id_ // _SHOPS, shop=id_ % _SHOPS, id=id_)
        found = rows_of(session.run(f"SELECT id, m0 FROM sales WHERE {condition}"))
        query = session.last_query()
        if found != [(id_, id_)] or query["scanned_files"] != 1:
            bench.failures.append(f"{condition}: {found} from {query['scanned_files']} files")
        return float(query["planning_ms"])

    folder = bench.loaded(f"many-files-{bench.scale:g}", ["sales"], load)
    conditions = {
        "one partition": "day = {day} AND shop = {shop}",
        "one file, by bounds alone (reads every manifest)": "id = {id}",
    }
    rows = []
    for label, condition in conditions.items():
        cold, warm = [], []
        for run in range(bench.runs):
            # Each query asks for another file, so none finds its plan cached.
            with bench.serve(folder) as (_, session):
                cold.append(planning_ms(session, condition, (files // 2 + run) % files))
                warm.append(planning_ms(session, condition, (files // 2 + run + 7) % files))
        rows.append([label, *(f"{statistics.median(times):,.1f}" for times in (cold, warm))])
    header = ["query", "new coordinator ms", "warm ms"]
    report.table(f"Planning on a table of {files:,} files", header, rows)
