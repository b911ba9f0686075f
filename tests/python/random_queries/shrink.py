"""Cuts a failing case down, for as long as it fails in the same way."""

import itertools
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from harness.server import FORCED_STRATEGIES
from random_queries.tables import Insert, Table
from random_queries.tree import reductions
from random_queries.trial import Case, Engines, Failure, LoadError


def shrink(engines: Engines, failure: Failure, seconds: float) -> Failure:
    deadline = time.monotonic() + seconds
    tried: set[str] = set()

    def reduce(smaller: Callable[[Case], Iterator[Case]], best: Failure) -> Failure:
        # After a success the search goes on from the same place, as the earlier steps just failed.
        passed = 0
        while time.monotonic() < deadline:
            for case in itertools.islice(smaller(best.case), passed, None):
                if time.monotonic() > deadline:
                    return best
                if (script := case.script()) not in tried:
                    tried.add(script)
                    if (found := _run(engines, case)) and found.kind == best.kind:
                        best = found
                        break
                passed += 1
            else:
                break
        return best

    while True:
        before = failure
        for step in (_plainer_settings, _smaller_queries, _smaller_tables):
            failure = reduce(step, failure)
        if failure is before:
            return replace(failure, case=_used_tables_only(failure.case))


def _run(engines: Engines, case: Case) -> Failure | None:
    try:
        engines.load(case.tables)
    except LoadError:
        return None
    expected = engines.expect(case.query)
    return engines.check(case, expected) if expected else None


def _plainer_settings(case: Case) -> Iterator[Case]:
    """A strategy gives like queries like plans, whereas a seed's plan changes with each step."""
    if case.settings:
        yield replace(case, settings={})
    if "linn.random_plan" in case.settings:
        for strategy in FORCED_STRATEGIES:
            yield replace(case, settings={"linn.join_strategy": strategy})


def _smaller_queries(case: Case) -> Iterator[Case]:
    return (replace(case, query=query) for query in reductions(case.query))


def _used_tables_only(case: Case) -> Case:
    words = set(re.findall(r"\w+", str(case.query)))
    return replace(case, tables=[table for table in case.tables if table.name in words])


def _smaller_tables(case: Case) -> Iterator[Case]:
    words = set(re.findall(r"\w+", str(case.query)))
    for at, table in enumerate(case.tables):
        for smaller in _smaller(table, words) if table.name in words else ():
            yield replace(case, tables=[*case.tables[:at], smaller, *case.tables[at + 1 :]])


def _smaller(table: Table, used: set[str]) -> Iterator[Table]:
    inserts = [step for step in table.history if isinstance(step, Insert)]
    statements = [step for step in table.history if isinstance(step, str)]
    if table.partitioning or statements:
        yield replace(table, partitioning=[], history=inserts)

    needed = used | set(re.findall(r"\w+", " ".join([*table.partitioning, *statements])))
    kept = [at for at, column in enumerate(table.columns) if column.name in needed] or [0]
    if len(kept) < len(table.columns):
        yield table.only_columns(kept)

    for at, step in enumerate(table.history):
        before, after = table.history[:at], table.history[at + 1 :]
        yield replace(table, history=[*before, *after])
        for part in _parts(step) if isinstance(step, Insert) else ():
            yield replace(table, history=[*before, part, *after])


def _parts(insert: Insert) -> Iterator[Insert]:
    """The insert without one half of its rows, then without one quarter, and so on."""
    if insert.series > 1:
        yield replace(insert, series=insert.series // 2)
    gap = len(insert.rows) // 2
    while gap:
        for start in range(0, len(insert.rows), gap):
            yield Insert([*insert.rows[:start], *insert.rows[start + gap :]])
        gap //= 2
