"""Prints Markdown."""

import sys
from collections.abc import Iterable, Sequence


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table under a heading. Its first column is aligned left and the others right."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(4, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    print(f"\n### {title}\n")
    for first, *rest in lines:
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        print(f"| {' | '.join(cells)} |", flush=True)


def note(text: str) -> None:
    print(f"\n{text}", flush=True)


def milliseconds(seconds: float | None) -> str:
    return "none" if seconds is None else f"{seconds * 1000:,.0f}"


def megabytes(count: float | None) -> str:
    return "" if count is None else f"{count / 1e6:,.1f}"


def ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"
