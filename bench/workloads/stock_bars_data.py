"""A year of price bars, indicators computed from them, and a batch that corrects and adds bars."""

from pathlib import Path

import duckdb

from harness.cache import cached
from harness.server import quote

SYMBOLS = 13_000
_VALUES = ["open", "high", "low", "close", "volume", "vwap", "trade_count", "is_valid"]

# Every value is a hash of what it depends on. Bars come in the order of time, as from a feed.
_MACROS = """
    CREATE MACRO uniform(i, salt) AS hash(i, salt) % 1000003 / 1000003;
    CREATE MACRO symbol_of(i) AS 'S' || lpad(CAST(i % {symbols} AS varchar), 5, '0');
    CREATE MACRO time_of(i) AS TIMESTAMP '2025-01-01' + to_minutes(i // {symbols} * {minutes});
    CREATE MACRO price(i, salt) AS
        round((5 + 300 * uniform(i % {symbols}, 0)) * (0.98 + 0.04 * uniform(i, salt)), 2);
    CREATE MACRO bars(first, last, salt) AS TABLE
        SELECT i, symbol_of(i) AS symbol, time_of(i) AS time_stamp,
            price(i, salt + 1) AS open, round(price(i, salt + 2) * 1.05, 2) AS high,
            round(price(i, salt + 3) * 0.95, 2) AS low, price(i, salt + 4) AS close,
            CAST(hash(i, salt + 5) % 100000 AS bigint) AS volume, price(i, salt + 6) AS vwap,
            CAST(hash(i, salt + 7) % 1000 AS bigint) AS trade_count,
            hash(i, salt + 8) % 50 > 0 AS is_valid
        FROM range(first, last) r(i);
"""
_INDICATORS = ", ".join(f"round(100 * uniform(i, {100 + n}), 2) AS i{n}" for n in range(1, 35))
_TABLES = {
    "raw_bars": "SELECT * EXCLUDE i FROM bars(0, {rows}, 0)",
    "new_bars": """
        SELECT * EXCLUDE i FROM bars(0, {rows} + {rows} // 100, 10)
        WHERE i >= {rows} OR hash(i, 99) % 100 = 0""",
    "indicators": f"""
        SELECT symbol_of(i) AS symbol, time_of(i) AS time_stamp, {_INDICATORS}
        FROM range({{rows}}) r(i)""",
}

QUERIES = {
    1: """
SELECT time_stamp, open, high, low, close, volume FROM raw_bars
WHERE symbol = 'S00042' AND time_stamp >= '2025-01-01' AND time_stamp < '2025-02-01'
ORDER BY time_stamp""",
    2: "SELECT avg(i7) AS mean, sum(i23) AS total FROM indicators",
    3: "SELECT count(*) AS bars FROM raw_bars",
    4: """
SELECT count(*) AS bars, sum(average) AS total, max(close - average) AS farthest
FROM (SELECT close, avg(close) OVER (PARTITION BY symbol ORDER BY time_stamp
                                     ROWS BETWEEN 19 PRECEDING AND CURRENT ROW) AS average
      FROM raw_bars) b""",
    5: """
SELECT b.is_valid, count(*) AS bars, sum(b.close * i.i1) AS weighted, max(i.i2) AS highest
FROM raw_bars b JOIN indicators i ON b.symbol = i.symbol AND b.time_stamp = i.time_stamp
GROUP BY b.is_valid""",
}

# The bars after the MERGE, as a query that needs no MERGE.
MERGED = """(
SELECT * FROM raw_bars ANTI JOIN new_bars USING (symbol, time_stamp)
UNION ALL SELECT * FROM new_bars)"""


def merge_into(table: str) -> str:
    columns = ["symbol", "time_stamp", *_VALUES]
    return f"""
MERGE INTO {table} AS rb USING new_bars AS nrb
ON rb.symbol = nrb.symbol AND rb.time_stamp = nrb.time_stamp
WHEN MATCHED THEN UPDATE SET {", ".join(f"rb.{name} = nrb.{name}" for name in _VALUES)}
WHEN NOT MATCHED THEN INSERT ({", ".join(columns)})
  VALUES ({", ".join(f"nrb.{name}" for name in columns)})"""


def checksum(bars: str) -> str:
    """Totals of every column. The whole numbers are exact, so one wrong row shows."""
    prices = ", ".join(
        f"sum({name}) AS {name}" for name in ("open", "high", "low", "close", "vwap")
    )
    return f"""
SELECT is_valid, count(*) AS bars, {prices}, sum(trade_count) AS trades,
  sum(volume * (CAST(substr(symbol, 2) AS int) + extract(day FROM time_stamp))) AS volume
FROM {bars} GROUP BY is_valid"""


def source_file(table: str, rows: int) -> Path:
    def generate(draft: Path) -> None:
        minutes = max(365 * 24 * 60 * SYMBOLS // max(rows, SYMBOLS), 1)
        sizes = {"symbols": SYMBOLS, "rows": rows, "minutes": minutes}
        with duckdb.connect() as connection:
            connection.execute("SET enable_progress_bar = false;" + _MACROS.format_map(sizes))
            query = _TABLES[table].format_map(sizes)
            connection.execute(f"COPY ({query}) TO {quote(draft / 'rows.parquet')}")

    return cached(f"data/stock-bars-{rows}-{table}", generate) / "rows.parquet"
