"""The statistical functions against SciPy, statsmodels, exact arithmetic and chance."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from adbc_driver_flightsql import dbapi
from scipy import stats
from statsmodels.stats.power import NormalIndPower

import statistics_peers as peers
from harness.server import Server, quote

# Each call, and what computes the same from a data frame.
CALLS = {
    "welch_ttest(y, arm = 1)": lambda t: peers.welch(t, "y"),
    "welch_ttest(clicks, arm, 0.99)": lambda t: peers.welch(t, "clicks", 0.99),
    "welch_ttest(x, label)": lambda t: peers.welch(t, "x"),
    "proportions_ztest(bought, arm)": lambda t: peers.proportions(t, "bought"),
    "ratio_ztest(clicks, views, arm)": lambda t: peers.ratio(t, "clicks", "views"),
    "cuped_ttest(y, x, label)": lambda t: peers.cuped(t, "y", "x"),
    "srm_test(label)": lambda t: peers.mismatch(t, "arm", [1, 1]),
    "srm_test(arm = 1, [0.55, 0.45])": lambda t: peers.mismatch(t, "arm", [11, 9]),
    "srm_test(id % 3, [4, 5, 4])": lambda t: peers.mismatch(t.assign(k=t.id % 3), "k", [4, 5, 4]),
    "mann_whitney_test(y, arm)": lambda t: peers.mann_whitney(t, "y"),
    "mann_whitney_test(clicks, label)": lambda t: peers.mann_whitney(t, "clicks"),
    "ks_test(y, arm)": lambda t: peers.kolmogorov_smirnov(t, "y"),
    "ks_test(x, arm)": lambda t: peers.kolmogorov_smirnov(t, "x"),
    "ks_test(clicks, arm)": lambda t: peers.kolmogorov_smirnov(t, "clicks"),
    "ols(y, arm)": lambda t: peers.ols(t, "y", ["arm"]),
    "ols(y, [arm * post, arm, post])": lambda t: peers.ols(
        t.assign(both=t.arm * t.post), "y", ["both", "arm", "post"]
    ),
    "two_stage_ls(y, dose, arm)": lambda t: peers.two_stage(t, "y", ["dose"], ["arm"], []),
    "two_stage_ls(y, dose, [arm, post], x)": lambda t: peers.two_stage(
        t, "y", ["dose"], ["arm", "post"], ["x"]
    ),
    "ipw_effect(y, arm, score)": lambda t: peers.weighting(t, "y"),
    "doubly_robust_effect(y, arm = 1, score, dose, x)": lambda t: peers.doubly_robust(
        t, "y", "dose", "x"
    ),
}
BOOTSTRAP = "quantile_test(y, arm, 0.5)"


def experiments(sizes, seed, effect, nulls=0.0):
    """Experiment number `e` has `sizes[e]` users. With no `effect`, each is an A/A test."""
    random = np.random.default_rng(seed)
    count = sum(sizes)
    arm, post = random.integers(2, size=(2, count))
    x, hidden = random.normal(size=(2, count))
    views = 1 + random.poisson(5, count)
    dose = 2 * arm + post + hidden + random.normal(size=count)
    noise = random.normal(size=count) * (1 + post)
    rows = pd.DataFrame(
        {
            "id": np.arange(count),
            "e": np.repeat(np.arange(len(sizes)), sizes),
            "arm": arm,
            "post": post,
            "x": x,
            "dose": dose,
            "y": 10 + x + hidden + effect * dose + noise,
            "views": views,
            "clicks": random.binomial(views, 0.3 + effect * arm / 4),
            "bought": (random.random(count) < 0.4 + effect * arm).astype(int),
            "score": random.uniform(0.2, 0.8, count),
        }
    )
    for column in ("arm", "y", "x", "clicks"):
        rows[column] = rows[column].mask(random.random(count) < nulls)
    return rows.assign(label=rows.arm.map({0: "control", 1: "treatment"}))


def load(session, name, rows, folder):
    """Stores the rows in six files, so that every group's state is merged from several."""
    rows.astype({"arm": "Int32"}).to_parquet(folder / f"{name}.parquet")
    source = quote(folder / f"{name}.parquet")
    session.run(f"CREATE TABLE {name} PARTITIONED BY (bucket(6, id)) AS SELECT * FROM {source}")


def close_to(expected, tolerance=1e-9):
    if isinstance(expected, dict):
        return {name: close_to(value, tolerance) for name, value in expected.items()}
    if isinstance(expected, list):
        return [close_to(value, tolerance) for value in expected]
    return None if expected is None else pytest.approx(expected, rel=tolerance, abs=0)


def results(session, calls, rest):
    """For each row, each call's struct."""
    columns = ", ".join(f'{call} AS "{call}"' for call in calls)
    return session.run(f"SELECT {columns} {rest}").to_pylist()


@pytest.fixture(scope="module")
def rows():
    # The last is past the sizes at which the t and the Kolmogorov-Smirnov tails change method.
    return experiments([40, 300, 2500, 24_000], seed=1, effect=0.1, nulls=0.02)


@pytest.fixture(scope="module", params=[1, 3], ids=["one executor", "three executors"])
def cluster(request, binary, rows, tmp_path_factory):
    folder, warehouse = tmp_path_factory.mktemp("files"), tmp_path_factory.mktemp("warehouse")
    server = Server(binary, warehouse, executors=request.param, threads=2, allowed=[folder])
    with server, server.connect() as session:
        load(session, "t", rows, folder)
        yield session


def test_each_group_agrees_with_the_peers(cluster, rows):
    found = results(cluster, CALLS, "FROM t GROUP BY e ORDER BY e")
    assert cluster.last_query()["executor_tasks"] > 0
    for got, (_, group) in zip(found, rows.groupby("e"), strict=True):
        for call, peer in CALLS.items():
            assert got[call] == close_to(peer(group)), f"{call} of {len(group)} rows"


@pytest.mark.parametrize("rest", ["FROM t", "FROM t GROUP BY id < 0", "FROM t GROUP BY ROLLUP (e)"])
def test_a_filter_agrees_with_the_peers(cluster, rows, rest):
    condition = "FILTER (WHERE id % 7 = 0)"
    order = "ORDER BY count(*) DESC LIMIT 1"
    (got,) = results(cluster, [f"{call} {condition}" for call in CALLS], f"{rest} {order}")
    for call, peer in CALLS.items():
        assert got[f"{call} {condition}"] == close_to(peer(rows[rows.id % 7 == 0])), call


@pytest.mark.parametrize("preceding", ["UNBOUNDED", 199])
def test_a_window_agrees_with_the_peers(linn, rows, tmp_path, preceding):
    rows = rows[rows.e == 1]
    load(linn, "t", rows, tmp_path)
    window = f"WINDOW w AS (ORDER BY id ROWS {preceding} PRECEDING)"
    found = results(linn, [f"{call} OVER w" for call in CALLS], f"FROM t {window} ORDER BY id")
    for end in (100, 300):
        frame = rows[0 if preceding == "UNBOUNDED" else max(end - 200, 0) : end]
        for call, peer in CALLS.items():
            assert found[end - 1][f"{call} OVER w"] == close_to(peer(frame)), f"{call} to {end}"


@pytest.mark.parametrize(("column", "quantile"), [("y", 0.5), ("x", 0.9), ("clicks", 0.5)])
def test_the_bootstrap_agrees_with_resampling_the_rows(cluster, rows, column, quantile):
    calls = [f"quantile_test({column}, arm, {quantile}, {seed}, 20000)" for seed in (7, 8)]
    (got,) = results(cluster, calls, "FROM t WHERE e = 1")
    a, b = peers.arms(rows[rows.e == 1], column)

    def difference(a, b, axis=-1):
        return np.quantile(a, quantile, axis=axis) - np.quantile(b, quantile, axis=axis)

    peer = stats.bootstrap((a, b), difference, n_resamples=20_000, method="percentile", rng=1)
    expected = peers.normal(difference(a, b), peer.standard_error)
    if column == "clicks":
        gaps = peer.bootstrap_distribution
        expected["p_value"] = min(1, 2 * np.mean(gaps <= 0), 2 * np.mean(gaps >= 0))
        expected["ci_low"], expected["ci_high"] = peer.confidence_interval
    for test in got.values():
        assert test["estimate"] == close_to(expected["estimate"])
        assert test["std_error"] == close_to(expected["std_error"], 0.03)
        assert test["p_value"] == pytest.approx(expected["p_value"], abs=0.03)
        for end in ("ci_low", "ci_high"):
            assert test[end] == pytest.approx(expected[end], abs=0.1 * peer.standard_error)
    assert got[calls[0]] != got[calls[1]]
    # The seed alone decides, not the order of the rows or how they are divided.
    reordered = "FROM (SELECT * FROM t WHERE e = 1 ORDER BY dose LIMIT 1000) GROUP BY e"
    assert results(cluster, calls, reordered) == [got]


def test_kolmogorov_smirnov_agrees_in_every_region_of_its_distribution(linn, tmp_path):
    """Two even grids of these sizes, one shifted so that they are about so far apart."""
    cases = [
        (large, small, reach / math.sqrt(small))
        for large, small in [(7, 5), (60, 60), (10_001, 3), (10_001, 120), (10_001, 900)]
        for reach in (0, 0.35, 1, 1.7, 3)
    ]
    samples = [
        (e, arm, (np.arange(size) + 0.5) / size + arm * shift)
        for e, (*sizes, shift) in enumerate(cases)
        for arm, size in enumerate(sizes)
    ]
    rows = pd.concat(pd.DataFrame({"e": e, "arm": arm, "y": y}) for e, arm, y in samples)
    load(linn, "t", rows.reset_index(names="id"), tmp_path)
    found = results(linn, ["ks_test(y, arm)"], "FROM t GROUP BY e ORDER BY e")
    for case, got, (_, group) in zip(cases, found, rows.groupby("e"), strict=True):
        assert got["ks_test(y, arm)"] == close_to(peers.kolmogorov_smirnov(group, "y")), case


def test_values_near_a_billion_agree_with_exact_arithmetic(linn, tmp_path):
    rows = experiments([3000], seed=2, effect=0.0)
    rows = rows.assign(**{c: rows[c] / rows[c].std() + 1e9 for c in ("y", "x", "dose")})
    load(linn, "t", rows, tmp_path)
    # These subtractions are exact, and no test but the ratio's depends on where zero is.
    small = rows.assign(**{c: rows[c] - 1e9 for c in ("y", "x", "dose")})
    quantiles = [arm.median() for arm in peers.arms(small, "y")]
    of_ratio = "ratio_ztest(y, x, arm)"
    (got,) = results(linn, [*CALLS, BOOTSTRAP, of_ratio], "FROM t")
    for call, peer in CALLS.items():
        expected = peer(small)
        if expected.pop("intercept", None):
            del got[call]["intercept"]
        assert got[call] == close_to(expected, 1e-6), call
    assert got[BOOTSTRAP]["estimate"] == close_to(quantiles[0] - quantiles[1], 1e-6)

    def exact(arm, denominators):
        """The ratio of sums and its variance. Over denominators of one, that is the mean."""
        pairs = [(Fraction(y), Fraction(x)) for y, x in zip(arm.y, denominators, strict=True)]
        top, bottom = map(sum, zip(*pairs, strict=True))
        squares = sum((y * bottom - top * x) ** 2 for y, x in pairs) / bottom**4
        return top / bottom, squares * len(pairs) / (len(pairs) - 1)

    for call, over in [
        ("welch_ttest(y, arm = 1)", lambda t: [1] * len(t)),
        (of_ratio, lambda t: t.x),
    ]:
        (a, of_a), (b, of_b) = (exact(arm, over(arm)) for arm in peers.arms(rows, "y", "x"))
        assert got[call]["estimate"] == close_to(float(a - b), 1e-6)
        assert got[call]["std_error"] == close_to(math.sqrt(of_a + of_b), 1e-6)


def test_a_nearly_perfect_fit_keeps_its_errors(linn, tmp_path):
    rows = experiments([2000], seed=3, effect=0.0)
    rows = rows.assign(big=rows.views * 10**8 + rows.clicks)
    load(linn, "t", rows, tmp_path)
    fit = linn.run("SELECT ols(big, views) AS fit FROM t")["fit"][0].as_py()
    assert fit["std_error"] == close_to(peers.ols(rows, "clicks", ["views"])["std_error"])


def test_each_test_rejects_one_in_twenty_of_a_thousand_a_a_experiments(linn, tmp_path):
    rows = experiments([240] * 1000, seed=4, effect=0.0)
    # The score is the true chance of `treated`, which depends on x just as y does.
    score = 1 / (1 + np.exp(-rows.x / 4))
    treated = np.random.default_rng(5).random(len(rows)) < score
    load(linn, "t", rows.assign(score=score, treated=treated), tmp_path)
    calls = [
        "welch_ttest(y, arm)",
        "proportions_ztest(bought, arm)",
        "ratio_ztest(clicks, views, arm)",
        "cuped_ttest(y, x, arm)",
        "srm_test(arm)",
        "mann_whitney_test(y, arm)",
        "ks_test(y, arm)",
        "quantile_test(y, arm, 0.5, 0, 500)",
        "ols(y, [arm, x])",
        "two_stage_ls(y, dose, arm)",
        "ipw_effect(y, treated, score)",
        "doubly_robust_effect(y, treated, score, 10 + x, 10 + x)",
    ]
    found = results(linn, [f"({call}).p_value" for call in calls], "FROM t GROUP BY e")
    rates = {call: sum(row[call] < 0.05 for row in found) / 1000 for call in found[0]}
    assert len(found) == 1000
    assert all(0.03 <= rate <= 0.07 for rate in rates.values()), rates
    # This quantile of the counts jumps between 5 and 6, and a normal test would reject too often.
    tied = "(quantile_test(views, arm, 0.44, 0, 200)).p_value"
    assert sum((row[tied] or 1) < 0.05 for row in results(linn, [tied], "FROM t GROUP BY e")) <= 70


def test_groups_that_do_not_fit_in_memory_spill_and_give_the_same(binary, linn, tmp_path):
    sql = """
        SELECT count(t['p_value']) AS tests, sum(t['estimate']) AS means, sum(u['statistic']) AS u,
            sum(bsi_sum(b)) AS total
        FROM (SELECT welch_ttest(y, arm) AS t, mann_whitney_test(y, arm) AS u, bsi_build(i, y) AS b
              FROM (SELECT i, i % 30000 AS e, i / 30000 % 2 AS arm, i * i % 1009 AS y
                    FROM range(120000) r(i))
              GROUP BY e)"""
    small = Server(binary, tmp_path, executors=0, threads=1, memory_mib=16)
    with small, small.connect() as session:
        got = session.run(sql).to_pylist()
        assert session.last_query()["spilled_bytes"] > 0
    assert got == close_to(linn.run(sql).to_pylist())


@pytest.mark.parametrize(
    ("effect", "std_dev", "options"),
    [(0.1, 1, ()), (-3, 40, (0.01, 0.9)), (0.002, 0.3, (0.1, 0.3, 4)), (1, 2, (1e-6, 0.999, 0.25))],
)
def test_sample_size_and_detectable_effect_have_the_power(linn, effect, std_dev, options):
    alpha, power, ratio = (*options, *(0.05, 0.8, 1)[len(options) :])
    rest = ", ".join(map(str, (std_dev, *options)))
    calls = [f"sample_size({effect}, {rest})", f"minimum_detectable_effect(5000, {rest})"]
    size, least = results(linn, calls, "")[0].values()

    def power_of(effect, size):
        return NormalIndPower().power(effect / std_dev, size, alpha, ratio)

    assert power_of(effect, size - 1) < power <= power_of(effect, size)
    assert power_of(least, 5000) == close_to(power, 1e-11)


@pytest.mark.parametrize("call", ["welch_ttest(y, id % 6)", "ks_test(y, CAST(id % 6 AS string))"])
def test_a_third_group_is_an_error_even_if_no_task_sees_two(linn, call):
    linn.run(
        "CREATE TABLE t PARTITIONED BY (id) AS SELECT i % 3 AS id, i AS y FROM range(30000) r(i)"
    )
    with pytest.raises(dbapi.Error, match=r"there is a third: it met '?0'?, '?1'? and '?2"):
        linn.run(f"SELECT {call} FROM t")
