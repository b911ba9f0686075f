"""Draws cases from a seed, runs them, and collects the failures by kind."""

import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

from harness.answers import Expected
from harness.server import STRATEGIES
from random_queries.queries import random_query
from random_queries.shrink import shrink
from random_queries.tables import Table, random_tables
from random_queries.tree import Sql
from random_queries.trial import WRONG_ROWS, Case, Engines, Failure, LoadError

QUERIES_PER_SCHEMA = 100


@dataclass
class Campaign:
    """Query number `n` of a seed, with its tables and plans, is the same in every run."""

    engines: Engines
    seed: int
    random_plans: int = 1
    queries: int = 0
    runs: int = 0
    # By kind, and then by the query's number.
    failures: defaultdict[str, dict[int, Failure]] = field(
        default_factory=lambda: defaultdict(dict)
    )

    def run(self, numbers: range) -> None:
        for schema, batch in itertools.groupby(numbers, lambda n: n // QUERIES_PER_SCHEMA):
            tables = random_tables(Random(f"{self.seed}/tables/{schema}"))
            try:
                self.engines.load(tables)
            except LoadError as error:
                self.failures[error.failure.kind][next(batch)] = error.failure
                continue
            for number in batch:
                self._run_query(number, tables)
            print(self.summary(), file=sys.stderr, flush=True)

    def summary(self) -> str:
        failed = sum(map(len, self.failures.values()))
        return (
            f"seed {self.seed}: {self.queries} queries under {self.runs} plans, {failed} failed; "
            f"{self.engines.oracle_faults} answers matched DuckDB only with its optimizer off"
        )

    def reproductions(self, wrong_rows: int, seconds: float) -> Iterator[str]:
        """Scripts for the shortest failure of each kind, and for several that give wrong rows."""
        for kind, failures in sorted(self.failures.items(), key=lambda item: -len(item[1])):
            shortest = sorted(failures.items(), key=lambda item: len(str(item[1].case.query)))
            for number, failure in shortest[: wrong_rows if kind == WRONG_ROWS else 1]:
                small = shrink(self.engines, failure, seconds) if failure.case.query else failure
                yield (
                    f"-- {len(failures)} times: {kind}\n"
                    f"-- Again: --seed {self.seed} --first {number} --queries 1\n"
                    f"-- {' '.join(small.detail.split())[:700]}\n{small.case.script()}"
                )

    def _run_query(self, number: int, tables: Sequence[Table]) -> None:
        rng = Random(f"{self.seed}/query/{number}")
        query, expected = self._draw(rng, tables)
        plans: list[dict[str, object]] = [
            {"linn.join_strategy": rng.choice([*STRATEGIES, "colocated"])}
        ]
        plans += ({"linn.random_plan": rng.randint(1, 10**6)} for _ in range(self.random_plans))
        self.queries += 1
        for settings in plans:
            self.runs += 1
            if failure := self.engines.check(Case(tables, settings, query), expected):
                self.failures[failure.kind][number] = failure
                print(f"query {number}: {failure.kind}", file=sys.stderr, flush=True)
                return

    def _draw(self, rng: Random, tables: Sequence[Table]) -> tuple[Sql, Expected]:
        """A query that DuckDB answers. Most that give no rows are passed over: they show little."""
        while True:
            query = random_query(rng, tables)
            expected = self.engines.expect(query)
            if expected and (expected.table.num_rows or rng.random() < 0.1):
                return query, expected
