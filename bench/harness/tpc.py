"""TPC-H and TPC-DS: their queries and source data, made on first use and then kept."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Literal

from harness.cache import CACHE, cached

Suite = Literal["tpch", "tpcds"]


def queries(suite: Suite) -> dict[int, str]:
    """The suite's query texts, by number."""
    folder = cached(f"queries/{suite}", lambda draft: _run_extension(suite, str(draft)))
    return {
        int(file.stem[1:]): file.read_text().strip().removesuffix(";")
        for file in sorted(folder.glob("q*.sql"))
    }


def source_files(suite: Suite, scale: float) -> dict[str, Path]:
    """One Parquet file for each table, by the table's name."""

    def generate(draft: Path) -> None:
        if suite == "tpch":
            command = ["tpchgen-cli", "parquet", "--quiet", "-s", str(scale), "-o", str(draft)]
            subprocess.run(command, check=True)
        else:
            _run_extension(suite, str(draft), str(scale))

    folder = cached(f"data/{suite}-{scale:g}", generate)
    return {file.stem: file for file in sorted(folder.glob("*.parquet"))}


def _run_extension(*arguments: str) -> None:
    subprocess.run(
        [sys.executable, "-P", str(Path(__file__).with_name("tpc_extension.py")), *arguments],
        env=os.environ | {"PYTHONPATH": str(CACHE / "tpc-packages")},
        check=True,
    )
