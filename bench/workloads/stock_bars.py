"""Reads, loads and merges price bars, beside Spark.

`--queries` picks among 1 to 5, the reads; 6, the MERGE; 7, the load; and 8, the MERGE into a table
that Spark made, whose timestamps have a zone.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa

from harness import oracle, warehouse
from harness.answers import Expected
from harness.cache import CACHE
from harness.server import Session, quote
from workloads import embedded, peers, report
from workloads.bench import Bench
from workloads.measure import Run, Timing, measure
from workloads.stock_bars_data import MERGED, QUERIES, checksum, merge_into, source_file

Timed = Callable[[str], tuple[float, pa.Table]]

_ENGINES = ["cluster", "single", "duckdb", "spark-spj"]
_MERGE, _LOAD, _ZONED = 6, 7, 8
_MODES = ("copy-on-write", "merge-on-read")
_BUCKETED = "USING iceberg PARTITIONED BY (bucket(16, symbol))"


def stock_bars(bench: Bench) -> None:
    """price bars beside Spark: reads (queries 1-5), MERGE (6), load (7), MERGE on its table (8)"""
    title = f"Stock bars, {bench.bars:,} rows"
    picked = bench.pick({**QUERIES, _MERGE: "", _LOAD: "", _ZONED: ""})
    if reads := {number: sql for number, sql in picked.items() if number in QUERIES}:
        _reads(bench, title, reads)
    if writes := picked.keys() - QUERIES.keys():
        _writes(bench, title, writes)


def _load(bench: Bench, session: Session, table: str, name: str | None = None) -> None:
    file = quote(source_file(table, bench.bars))
    session.run(f"CREATE TABLE {name or table} {_BUCKETED} AS SELECT * FROM {file}")


def _reads(bench: Bench, title: str, queries: Mapping[int, str]) -> None:
    tables = [t for t in ("raw_bars", "indicators") if any(t in sql for sql in queries.values())]
    duck = oracle.connect({t: [source_file(t, bench.bars)] for t in tables}, bench.cores)
    folder = bench.loaded(f"stock-bars-{bench.bars}", tables, partial(_load, bench))
    answers = [(number, sql, Expected(duck, sql)) for number, sql in queries.items()]
    peers.compare(bench, title, folder, bench.engines or _ENGINES, answers)

    stored, rows = warehouse.data_files(folder), []
    with bench.serve(folder) as (_, session):
        for number, sql in queries.items():
            session.run(sql)
            record = session.last_query()
            files = [file for table in tables if table in sql for file in stored[table]]
            share = record["scanned_bytes"] / sum(file.stat().st_size for file in files)
            opened = f"{record['scanned_files']} of {len(files)}"
            rows.append(
                [f"Q{number}", opened, report.megabytes(record["scanned_bytes"]), f"{share:.1%}"]
            )
    report.table(f"{title}: what linn reads", ["query", "files", "MB", "share of bytes"], rows)


def _writes(bench: Bench, title: str, picked: set[int]) -> None:
    files = {table: [source_file(table, bench.bars)] for table in ("raw_bars", "new_bars")}
    duck = oracle.connect(files, bench.cores)
    loaded, merged = Expected(duck, checksum("raw_bars")), Expected(duck, checksum(MERGED))
    names = [name for name in bench.engines or _ENGINES if name not in ("duckdb", "datafusion")]
    spark = next((name for name in names if "spark" in name), None)
    targets = {"bars": "MERGE"} if _MERGE in picked else {}
    if _ZONED in picked and spark:
        targets["zoned"] = "MERGE into Spark's table"
    elif _ZONED in picked:
        report.note("Query 8 was left out, as its table is made by Spark.")

    timings: dict[str, dict[str, Timing]] = {}
    with tempfile.TemporaryDirectory(dir=CACHE, prefix=".stock-bars-") as scratch:
        with bench.serve(Path(scratch)) as (_, session):
            _load(bench, session, "new_bars")
            if _MERGE in picked:
                _load(bench, session, "raw_bars", "bars")
        # Spark goes first, since it makes one of the tables.
        for name in sorted(names, key=lambda name: name != spark):
            with _engine(bench, name, Path(scratch)) as timed:
                file = files["raw_bars"][0]
                source = f"parquet.`{file}`" if "spark" in name else quote(file)
                if name == spark and "zoned" in targets:
                    timed(f"CREATE TABLE zoned {_BUCKETED} AS {with_zone(source)}")
                works = [(work, run, merged) for work, run in _merges(timed, targets)]
                if _LOAD in picked:
                    works.insert(0, ("load", partial(_load_once, timed, source), loaded))
                for work, run, expected in works:
                    timing = timings.setdefault(work, {})[name] = measure(run, expected, bench.runs)
                    report.progress(f"{work}: {name} {report.milliseconds(timing.seconds)}")
                    if timing.problem and "spark" not in name:
                        bench.failures.append(f"{title}, {work}, {name}: {timing.problem}")
    _print(title, names, spark, timings)


def with_zone(source: str) -> str:
    """The bars in Spark's SQL, where a plain TIMESTAMP has a zone."""
    rest = "open, high, low, close, volume, vwap, trade_count, is_valid"
    return f"SELECT symbol, CAST(time_stamp AS timestamp) AS time_stamp, {rest} FROM {source}"


@contextmanager
def _engine(bench: Bench, name: str, folder: Path) -> Iterator[Timed]:
    if "spark" in name:
        setup = embedded.Setup(folder, {}, bench.cores, bench.memory_mib)
        start = partial(embedded.open_spark, in_place=name == "spark-spj")
        with embedded.Embedded(start, setup) as peer:
            yield peer.run
        return
    with bench.serve(folder, 0 if name == "single" else 2) as (_, session):
        if name not in ("cluster", "single"):
            session.set({"linn.join_strategy": name})
        yield session.timed


def _load_once(timed: Timed, source: str) -> tuple[float, pa.Table]:
    seconds, _ = timed(f"CREATE TABLE loaded {_BUCKETED} AS SELECT * FROM {source}")
    _, totals = timed(checksum("loaded"))
    timed("DROP TABLE loaded PURGE")
    return seconds, totals


def _merges(timed: Timed, targets: Mapping[str, str]) -> Iterator[tuple[str, Run]]:
    for table, work in targets.items():
        for mode in _MODES:
            yield f"{work}, {mode}", partial(_merge_once, timed, table, mode)


def _merge_once(timed: Timed, table: str, mode: str) -> tuple[float, pa.Table]:
    """Leaves the table as it was, so that every run of every engine starts from the same files."""
    timed(f"ALTER TABLE {table} SET TBLPROPERTIES ('write.merge.mode' = '{mode}')")
    _, main = timed(f"SELECT snapshot_id FROM lake.default.{table}.refs WHERE name = 'main'")
    try:
        seconds, _ = timed(merge_into(table))
        return seconds, timed(checksum(table))[1]
    finally:
        timed(f"CALL system.rollback_to_snapshot('default.{table}', {main[0][0].as_py()})")


def _print(
    title: str, names: list[str], spark: str | None, timings: Mapping[str, Mapping[str, Timing]]
) -> None:
    def cell(name: str, times: Mapping[str, Timing]) -> str:
        own, theirs = times[name].seconds, times[spark].seconds if spark else None
        faster = f" ({theirs / own:.1f})" if own and theirs and name != spark else ""
        return report.milliseconds(own) + faster

    rows = [[work, *(cell(name, times) for name in names)] for work, times in timings.items()]
    header = ["work", *(peers.LABELS[name] for name in names)]
    report.table(f"{title}: writes, milliseconds (and times as fast as Spark)", header, rows)
    for work, times in timings.items():
        for name, timing in times.items():
            if timing.problem:
                report.note(f"- {peers.LABELS[name]}, {work}: {timing.problem}")
