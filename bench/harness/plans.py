"""Reads the `name=value` figures in EXPLAIN's lines."""

import re
from collections.abc import Iterable


def figures(line: str) -> dict[str, str]:
    return dict(re.findall(r"\b([a-z_]+)=(\S+)", line))


def operators(plan: Iterable[str], name: str) -> list[dict[str, str]]:
    """The figures of each line whose operator's name ends in `name`, from the top down."""
    return [figures(line) for line in plan if re.match(rf"\W*\w*{name}\b", line)]
