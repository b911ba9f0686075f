"""The examples of docs/experiments.md, statistics.md and bitmaps.md, taken from there and run."""

import re
import sys

import pytest

import drivers
import statistics_peers as peers
from harness.answers import rows_of
from harness.cache import CHECKOUT
from harness.server import Server


def blocks(page, language):
    return re.findall(rf"```{language}\n([^`]*)```", (CHECKOUT / "docs" / page).read_text())


def run(session, script):
    """The result of the last statement."""
    return [session.run(sql) for sql in script.split(";") if sql.strip()][-1]


def users_from(hits, metrics):
    """What the scorecard's tests should be given, by pandas and without the MERGE."""
    users = hits.groupby(["experiment_id", "uin", "group_id"], as_index=False).day.min()
    days = users.merge(metrics, on="uin", how="left", suffixes=("_first", ""))
    days = days.assign(
        arm=days.group_id,
        before=days.seconds.where(days.day == metrics.day.min()),
        seconds=days.seconds.where(days.day >= days.day_first),
    )
    return days.groupby(["experiment_id", "uin", "arm"], as_index=False)[
        ["seconds", "before"]
    ].sum()


def test_the_worked_example(binary, tmp_path):
    *setup, daily, scorecard = blocks("experiments.md", "sql")
    with Server(binary, tmp_path, executors=2, threads=1) as server, server.connect() as linn:
        run(linn, "".join(setup))
        for day in "2334":
            run(linn, daily.replace("03-02", f"03-0{day}").replace("03_02", f"03_0{day}"))
        shown = rows_of(run(linn, scorecard))
        (table,) = blocks("experiments.md", "text")
        printed = [re.findall(r"-?[\d.]+", line) for line in table.splitlines()]
        assert shown == [tuple(map(float, numbers)) for numbers in printed if numbers]

        hits, metrics = (
            linn.run(f"FROM {name}").to_pandas(date_as_object=False) for name in ("hits", "metrics")
        )
        users = users_from(hits, metrics)
        for row in linn.run("FROM scorecard").to_pylist():
            own = users[users.experiment_id == row["experiment_id"]]
            assert row["users"] == len(own)
            assert row["plain"] == pytest.approx(peers.welch(own, "seconds"), rel=1e-9)
            assert row["cuped"] == pytest.approx(peers.cuped(own, "seconds", "before"), rel=1e-9)
        first_day = linn.run("FROM exposed VERSION AS OF 'day_2026_03_02'")
        assert first_day.num_rows == sum(hits.day == hits.day.min()) < len(users)

        (program,) = blocks("experiments.md", "python")
        program = program.replace("127.0.0.1:32010", drivers.address(server))
        drivers.run([sys.executable, "-c", program], cwd=tmp_path)
        assert (tmp_path / "scorecard.png").read_bytes().startswith(b"\x89PNG")


def test_the_examples_of_the_statistics(linn):
    welch, differences = (run(linn, sql).to_pylist()[0] for sql in blocks("statistics.md", "sql"))
    assert (welch["estimate"], welch["std_error"] ** 2) == pytest.approx((4, 1 / 3 + 4 / 3))
    assert (differences["estimate"], differences["trend"]) == pytest.approx((8 - 3, 3))


def test_the_example_of_the_bitmaps(linn):
    (script,) = blocks("bitmaps.md", "sql")
    arms = [[i % 5 for i in range(1000) if i // 8 % 2 == arm] for arm in (0, 1)]
    assert rows_of(run(linn, script)) == [(arm, len(v), sum(v)) for arm, v in enumerate(arms)]
