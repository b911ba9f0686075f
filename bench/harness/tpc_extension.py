"""Takes query texts and data out of DuckDB's TPC extensions.

`harness.tpc` runs this file in a process of its own, under the DuckDB release that the
extensions were built for. Usage: `tpc_extension.py SUITE FOLDER [SCALE]`. With a scale it writes
TPC-DS tables, and without one the suite's queries.
"""

import sys
from pathlib import Path

import duckdb


def main(suite: str, folder: Path, scale: float | None) -> None:
    packages = Path(duckdb.__file__).parents[1]
    (extension,) = packages.glob(f"duckdb_extension_{suite}/**/*.duckdb_extension")
    connection = duckdb.connect()
    connection.load_extension(str(extension))
    if scale is None:
        for number, text in connection.execute(f"FROM {suite}_queries()").fetchall():
            (folder / f"q{number:02}.sql").write_text(text)
        return
    connection.execute("CALL dsdgen(sf = ?)", [scale])
    for (table,) in connection.execute("SHOW TABLES").fetchall():
        connection.table(table).write_parquet(str(folder / f"{table}.parquet"))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]) if sys.argv[3:] else None)
