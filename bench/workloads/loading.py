"""Loads a CSV file into a table."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb

from harness import oracle, tpc
from harness.answers import Expected
from harness.cache import cached
from harness.server import quote
from workloads import report
from workloads.bench import Bench

_DIGEST = (
    "SELECT count(*), sum(l_orderkey), sum(l_extendedprice), min(l_shipdate), "
    "count(DISTINCT l_shipmode), sum(length(l_comment)) FROM t"
)


def csv_load(bench: Bench) -> None:
    """TPC-H's lineitem from CSV into a table, beside DuckDB"""
    source = tpc.source_files("tpch", bench.scale)["lineitem"]

    def write(draft: Path) -> None:
        duckdb.sql(f"COPY (FROM {quote(source)}) TO {quote(draft / 'lineitem.csv')}")

    file = cached(f"data/tpch-csv-{bench.scale:g}", write) / "lineitem.csv"
    load = f"CREATE OR REPLACE TABLE t AS SELECT * FROM {quote(file)}"
    with (
        tempfile.TemporaryDirectory() as name,
        bench.serve(Path(name) / "warehouse") as (_, session),
        oracle.connect({}, bench.cores) as duck,
    ):
        duck.execute(f"ATTACH {quote(Path(name) / 'duck.db')} AS disk; USE disk")
        parquet = quote(Path(name) / "duck.parquet")
        ways: dict[str, Callable[[], object]] = {
            "linn, into Iceberg": lambda: session.run(load),
            "DuckDB, into its database file": lambda: duck.execute(f"{load}; CHECKPOINT"),
            "DuckDB, into Parquet with zstd": lambda: duck.execute(
                f"COPY (FROM {quote(file)}) TO {parquet} (COMPRESSION zstd)"
            ),
        }
        samples: dict[str, list[float]] = {way: [] for way in ways}
        for _round in range(1 + bench.runs):
            for way, run in ways.items():
                started = time.perf_counter()
                run()
                samples[way].append(time.perf_counter() - started)
        if difference := Expected(duck, _DIGEST).difference(session.run(_DIGEST)):
            bench.failures.append(f"csv-load: {difference}")
    medians = [statistics.median(times[1:]) for times in samples.values()]
    rows = [
        [way, f"{seconds:.2f}", report.ratio(medians[0] / seconds)]
        for way, seconds in zip(ways, medians, strict=True)
    ]
    title = f"Loading {report.megabytes(file.stat().st_size)} MB of CSV"
    report.table(title, ["engine", "seconds", "linn's time over this"], rows)
