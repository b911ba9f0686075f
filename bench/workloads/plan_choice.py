"""Whether tuning by hand would beat the optimizer: forced strategies and reordered FROM lists."""

import random
import re
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

from harness import plans
from harness.server import FORCED_STRATEGIES, STRATEGIES
from harness.warehouse import LAYOUTS
from workloads import report
from workloads.bench import Bench
from workloads.measure import Timing, measure_in_turn

_FROM_LIST = re.compile(r"(?<=\bFROM)\s+((?:\w+(?: \w+)?,\s*){2,}\w+(?: \w+)?)(?=\s+WHERE\b)")
_SHUFFLES = 3


def strategies(bench: Bench) -> None:
    """TPC-H under auto and each forced join strategy, in each layout"""
    for layout in bench.layouts_among(list(LAYOUTS)):
        title = bench.title("tpch", layout)
        rows, ratios = [], {}
        with bench.serve(bench.warehouse("tpch", layout)) as (server, _), ExitStack() as stack:
            sessions = {name: stack.enter_context(server.connect()) for name in STRATEGIES}
            for name, session in sessions.items():
                session.set(bench.settings | {"linn.join_strategy": name})
            for number, sql, expected in bench.answers("tpch"):
                variants = {name: partial(s.timed, sql) for name, s in sessions.items()}
                timings = measure_in_turn(variants, expected, bench.runs)
                times = _right_times(bench, f"{title}, Q{number}", timings)
                forced = [times[name] for name in FORCED_STRATEGIES if name in times]
                if forced and "auto" in times:
                    ratios[number] = times["auto"] / min(forced)
                cells = [report.milliseconds(times.get(name)) for name in STRATEGIES]
                rows.append([f"Q{number}", *cells, report.ratio(ratios.get(number))])
                report.progress(" ".join(rows[-1]))
        header = ["query", *STRATEGIES, "auto / best forced"]
        report.table(f"Join strategies, {title}: milliseconds", header, rows)
        _note_worst(ratios)


def from_order(bench: Bench) -> None:
    """TPC-H with its FROM lists as written, reversed and shuffled"""
    title = bench.title("tpch")
    rows, ratios = [], {}
    with bench.serve(bench.warehouse("tpch")) as (_, session):
        for number, sql, expected in bench.answers("tpch"):
            texts = from_orders(sql, seed=number)
            if len(texts) == 1:
                continue
            variants = {f"order {n}": partial(session.timed, t) for n, t in enumerate(texts)}
            timings = measure_in_turn(variants, expected, bench.runs)
            if not (times := _right_times(bench, f"{title}, Q{number}", timings).values()):
                continue
            ratios[number] = max(times) / min(times)
            shapes = {_shape(session.explain(text)) for text in texts}
            extremes = map(report.milliseconds, (min(times), max(times)))
            rows.append([f"Q{number}", len(texts), len(shapes), *extremes, f"{ratios[number]:.2f}"])
            report.progress(" ".join(map(str, rows[-1])))
    header = ["query", "orders", "distinct plans", "best ms", "worst ms", "worst / best"]
    report.table(f"Order of the FROM list, {title}", header, rows)
    _note_worst(ratios)


def from_orders(sql: str, seed: int) -> list[str]:
    """The query as written, then with its lists of three or more tables in other orders."""
    shuffler = random.Random(seed)

    def reorder(tables: re.Match[str], *, reverse: bool) -> str:
        names = [name.strip() for name in tables[1].split(",")]
        return " " + ", ".join(names[::-1] if reverse else shuffler.sample(names, len(names)))

    reversals = [True] + [False] * _SHUFFLES
    others = (_FROM_LIST.sub(partial(reorder, reverse=reverse), sql) for reverse in reversals)
    return list(dict.fromkeys([sql, *others]))


def _shape(plan: list[str]) -> tuple[str, ...]:
    """The order of scans and the joins' strategies, which no order of conditions changes."""
    scans = re.findall(r"Scan (\S+)", "\n".join(plan))
    return (*scans, *(join["strategy"] for join in plans.operators(plan, "Join")))


def _right_times(bench: Bench, query: str, timings: Mapping[str, Timing]) -> dict[str, float]:
    bench.failures += (f"{query}, {name}: {t.problem}" for name, t in timings.items() if t.problem)
    return {name: timing.seconds for name, timing in timings.items() if timing.seconds}


def _note_worst(ratios: Mapping[int, float]) -> None:
    if ratios:
        worst = max(ratios, key=ratios.__getitem__)
        within = sum(value <= 1.2 for value in ratios.values())
        report.note(
            f"{within} of {len(ratios)} queries are within 1.2 times the best. "
            f"The worst is Q{worst}, at {ratios[worst]:.2f}."
        )
