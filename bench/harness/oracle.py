"""DuckDB, set up to give SQL the meaning that linn promises."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import duckdb

from harness.server import quote


def connect(tables: Mapping[str, Sequence[Path]], threads: int) -> duckdb.DuckDBPyConnection:
    """A database in memory, with a view over each table's Parquet files."""
    connection = duckdb.connect(config={"threads": threads, "autoinstall_known_extensions": False})
    connection.execute("SET integer_division = true")
    connection.execute("SET default_null_order = 'nulls_last_on_asc_first_on_desc'")
    connection.execute("SET TimeZone = 'UTC'")
    connection.execute("SET enable_progress_bar = false")
    for table, files in tables.items():
        paths = ", ".join(map(quote, files))
        connection.execute(
            f"CREATE VIEW {table} AS FROM read_parquet([{paths}], hive_partitioning = false)"
        )
    return connection
