"""The checks that other tests and the benchmarks rest on accept what is right, and only that."""

from decimal import Decimal

import pyarrow as pa
import pytest

from harness import oracle, plans, tpc
from harness.answers import Expected
from workloads.optimizer import q_error
from workloads.plan_choice import from_orders

RANKED = "SELECT name FROM (VALUES (1, 'a'), (2, 'b'), (2, 'c'), (2, 'd'), (3, 'e')) t(place, name)"


@pytest.fixture(scope="module")
def accepts():
    duckdb = oracle.connect({}, threads=1)
    return lambda sql, values, **options: (
        Expected(duckdb, sql).difference(pa.table({"x": values}), **options) is None
    )


@pytest.mark.parametrize(
    ("ending", "right", "wrong"),
    [
        ("", "abcde edcba", "abcd abcdd abcdee"),
        ("ORDER BY place", "abcde adcbe", "bacde abced abbde"),
        ("ORDER BY place DESC, name", "ebcda", "ecbda"),
        ("ORDER BY place LIMIT 3", "abc adb acd", "bcd abb abe bac ab"),
        ("ORDER BY place LIMIT 3 OFFSET 2", "cde dbe", "ade bcd cce"),
        ("LIMIT 2", "ab ec", "aa az"),
    ],
)
def test_only_tied_rows_may_trade_places(accepts, ending, right, wrong):
    results = [*right.split(), *wrong.split()]
    assert [r for r in results if accepts(f"{RANKED} {ending}", list(r))] == right.split()


def test_an_inner_order_binds_nothing(accepts):
    assert accepts(
        f"SELECT * FROM ({RANKED} ORDER BY name) WHERE name <> 'ORDER BY'", list("edcba")
    )


@pytest.mark.parametrize(
    ("sql", "right", "wrong"),
    [
        ("SELECT 1e0 / 3", 0.3333334, 0.333334),
        ("SELECT 1e0 / 3", Decimal("0.33333333"), Decimal("0.3333")),
        ("SELECT 123456789.12", Decimal("123456789.120"), Decimal("123456789.13")),
        ("SELECT 1000000000000", 10**12, 10**12 + 1),
        ("SELECT CAST('NaN' AS double)", float("nan"), 0.0),
        ("SELECT CAST(NULL AS double)", None, 0.0),
        ("SELECT ''", "", None),
    ],
)
def test_only_fractions_have_a_tolerance(accepts, sql, right, wrong):
    assert accepts(sql, [right])
    assert not accepts(sql, [wrong])


def test_a_peer_may_cut_a_quotient_short(accepts):
    assert accepts("SELECT 2e0 / 3", [Decimal("0.6666")], short_decimals=True)
    assert not accepts("SELECT 2e0 / 3", [Decimal("0.6665")], short_decimals=True)


def test_figures_are_read_from_the_named_operators():
    plan = [
        "└─ HashJoin inner on a = b strategy=broadcast rows=1200 actual_rows=600",
        "   ├─ Scan lake.default.Join files=3/8",
    ]
    assert plans.operators(plan, "Join") == [
        {"strategy": "broadcast", "rows": "1200", "actual_rows": "600"}
    ]
    assert [q_error(1200, 600), q_error(5, 20), q_error(0.2, 0)] == [2, 4, 1]


def test_from_lists_are_reordered_and_nothing_else_is():
    written, *others = from_orders(tpc.queries("tpch")[8], seed=1)
    assert len(others) == 4
    for other in others:
        assert sorted(other.replace(",", "").split()) == sorted(written.replace(",", "").split())
