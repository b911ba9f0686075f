"""Kills the server in the middle of writes, and checks what the next one finds.

Half the kills come after a random share of the time that such a statement takes. A commit is a
small part of that, so the others come just after a random one of its metadata files appears.
"""

import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random

from adbc_driver_flightsql import dbapi

from harness.server import Server
from histories.replay import History
from histories.steps import FUTURE, Cleanup, Step, Write

_ACKNOWLEDGED = "after the answer"


class Killer:
    """`outcomes` counts the kills by where they turned out to have hit."""

    def __init__(self, start: Callable[[], Server], seed: int, outcomes: Counter[str]) -> None:
        self._start, self._draw, self._seed, self.outcomes = start, Random(seed), seed, outcomes
        self._seconds: dict[str, float] = {}

    def run(self, kills: int, version: int, mode: str) -> None:
        """Goes on until `kills` of them have come before the client had its answer."""
        server = self._start()
        try:
            name = f"v{version}_{mode.replace('-', '_')}"
            history = History(server.connect(), f"default.{name}", self._seed, version, mode)
            (folder,) = server.warehouse.glob(f"default/{name}-*/metadata")
            while kills:
                for _ in range(2):
                    step, started = self._step(history), time.monotonic()
                    history.take(step)
                    # Checking takes about as long as running.
                    self._seconds[step.sql.split()[0]] = (time.monotonic() - started) / 2
                step = self._step(history)
                is_acknowledged = self._kill_during(server, history, step, folder)
                server.stop()
                server = self._start()
                history.session = server.connect()
                outcome = _recover(history, step, is_acknowledged)
                self.outcomes[outcome] += 1
                kills -= outcome != _ACKNOWLEDGED
            sweep = f"CALL system.remove_orphan_files('{history.table}', {FUTURE})"
            history.take(Cleanup(sweep, set(history.model.snapshots)))
            history.session.__exit__()
        finally:
            server.stop()

    def _step(self, history: History) -> Step:
        steps, luck = history.steps, self._draw.random()
        return steps.write() if luck < 0.8 else steps.rewrite() if luck < 0.95 else steps.clean_up()

    def _kill_during(self, server: Server, history: History, step: Step, folder: Path) -> bool:
        """Returns whether the statement was acknowledged."""
        answered, draw = threading.Event(), self._draw
        files = _count(folder) + draw.randint(1, 4) if draw.random() < 0.5 else 0
        seconds = 0.004 if files else self._seconds.get(step.sql.split()[0], 0.05)
        delay = draw.random() * seconds

        def kill() -> None:
            while _count(folder) < files and not answered.wait(0.0005):
                pass
            answered.wait(delay)
            os.kill(server.pid, signal.SIGKILL)

        killer = threading.Thread(target=kill)
        killer.start()
        try:
            history.session.run(step.sql)
        except dbapi.Error:
            return False
        finally:
            answered.set()
            killer.join()
            with suppress(dbapi.Error):
                history.session.__exit__()
        return True


def _recover(history: History, step: Step, is_acknowledged: bool) -> str:
    """The table must be as before the step or as after it, and after it if it was acknowledged."""
    has_committed = set(history.parents()) != set(history.model.snapshots)
    if isinstance(step, Cleanup):
        # A killed server's pins keep their snapshots for a minute, so any of these may remain.
        step = Cleanup(step.sql, step.retained | set(history.parents()))
    if is_acknowledged or has_committed:
        history.acknowledge(step)
        return _ACKNOWLEDGED if is_acknowledged else "between the commit and the answer"
    history.check_heads()
    if isinstance(step, Write):
        history.take(step)
    return "before the commit"


def _count(folder: Path) -> int:
    return sum(1 for _ in folder.iterdir())
