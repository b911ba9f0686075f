"""A short fault run, and proof that its checks can fail."""

import os
import shutil
import subprocess
from contextlib import nullcontext
from itertools import combinations

import pytest

from faults.load import Violation, Writes
from faults.schedule import Fault, draw
from harness.cache import CHECKOUT


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2")
def test_each_kind_of_fault_twice_breaks_no_promise(binary):
    command = [CHECKOUT / "scripts/fault-run", f"--bin={binary}", "--faults=14"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    for kind in ("kill", "drain", "restart", "pause", "partition", "S3 errors"):
        assert f"2 {kind}" in run.stdout


@pytest.mark.parametrize(
    ("found", "complaint"),
    [([1], "lost"), ([0], "lost"), ([0, 1, 1], "repeated"), ([0, 1, 2], "refused")],
)
def test_a_lost_repeated_or_refused_write_is_noticed(found, complaint):
    writes = Writes(acknowledged={0}, refused={2})
    writes.check("t", lambda: [0, 1])
    with pytest.raises(Violation, match=complaint):
        writes.check("t", lambda: found)


def test_a_seed_gives_the_same_faults_which_overlap_but_not_on_one_target():
    faults = [Fault(kind, (target,), nullcontext) for kind in "xy" for target in "abc"]
    events = draw(faults, 50, seed=3)
    assert events == draw(faults, 50, seed=3) != draw(faults, 50, seed=4)
    overlaps = [(a, b) for a, b in combinations(events, 2) if b.start < a.start + a.seconds]
    assert overlaps
    assert all(a.fault.targets != b.fault.targets for a, b in overlaps)
