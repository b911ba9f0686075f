"""Draws faults from a seed, and applies them on time. Faults overlap, but never on one target."""

import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass

_MEAN_GAP_SECONDS = 1.8
# Most faults are over before anyone notices. These outlast the heartbeats' and pings' patience.
_LONG_SHARE = 0.2
_LONG_SECONDS = (9.0, 17.0)
_SHORT_SECONDS = (0.3, 3.0)
# Between two faults on one target.
_REST_SECONDS = 1.0


@dataclass(frozen=True)
class Fault:
    kind: str
    targets: tuple[str, ...]
    # The fault holds within the block.
    apply: Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True)
class Event:
    fault: Fault
    start: float
    seconds: float


def draw(faults: Sequence[Fault], count: int, seed: int) -> list[Event]:
    """Each kind has a turn before any has another."""
    dice, now = random.Random(seed), 0.0
    kinds = sorted({fault.kind for fault in faults})
    busy_until: dict[str, float] = {}
    events: list[Event] = []
    turns: list[str] = []
    while len(events) < count:
        turns = turns or dice.sample(kinds, len(kinds))
        now += dice.uniform(0, 2 * _MEAN_GAP_SECONDS)
        for kind in turns:
            if free := [
                fault
                for fault in faults
                if fault.kind == kind
                and all(busy_until.get(target, 0) <= now for target in fault.targets)
            ]:
                fault = dice.choice(free)
                is_long = dice.random() < _LONG_SHARE
                seconds = dice.uniform(*(_LONG_SECONDS if is_long else _SHORT_SECONDS))
                busy_until |= dict.fromkeys(fault.targets, now + seconds + _REST_SECONDS)
                events.append(Event(fault, now, seconds))
                turns.remove(kind)
                break
    return events


def play(events: Sequence[Event], say: Callable[[str], None]) -> None:
    """Returns when the last fault is over."""
    began = time.monotonic()
    with ThreadPoolExecutor(len(events) or 1) as pool:
        latest: dict[str, Future[None]] = {}
        held = []

        def hold(event: Event) -> None:
            with event.fault.apply():
                time.sleep(event.seconds)

        for event in events:
            time.sleep(max(began + event.start - time.monotonic(), 0))
            # On a busy machine, the target's last fault may have overrun.
            for target in event.fault.targets:
                if target in latest:
                    latest[target].result()
            targets = " and ".join(event.fault.targets)
            clock = time.strftime("%H:%M:%S", time.gmtime())
            say(f"{clock} {event.fault.kind}: {targets}, for {event.seconds:.1f} s")
            held.append(pool.submit(hold, event))
            latest |= dict.fromkeys(event.fault.targets, held[-1])
        for future in held:
            future.result()
