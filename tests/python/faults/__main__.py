"""The command line of `scripts/fault-run`."""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from faults import schedule
from faults.hosts import COORDINATORS, EXECUTORS, Hosts
from faults.load import HANG_SECONDS, Load, expect
from harness import services
from harness.cluster import wait_until
from harness.network import Network
from harness.proxy import Failure, Proxy
from harness.s3 import S3Proxy
from harness.server import Session, find_binary

_STORE_FAILURES: tuple[Failure, ...] = (500, 503, "drop", "lose", "cut")
# Of the requests that the failures before it have spared.
_SHARE_OF_EACH_FAILURE = 0.15
# Between one client's statements.
_PAUSE_SECONDS = 0.3
# A restart takes with it whatever a process has leaked, so one look at the end would miss most.
_FAULTS_IN_A_ROUND = 14

say = partial(print, flush=True)


@contextmanager
def _failing(store: Proxy, dice: random.Random) -> Iterator[None]:
    for how in _STORE_FAILURES:
        store.fail(how, when=lambda _: dice.random() < _SHARE_OF_EACH_FAILURE)
    yield
    store.heal()


def _run(binary: Path, network: Network, folder: Path, count: int, seed: int) -> list[str]:
    """Runs on the network's hub, and gives the promises that were broken."""
    with ExitStack() as stack:
        bucket = stack.enter_context(services.s3())
        store = S3Proxy(bucket, network.HUB_ADDRESS)
        stack.enter_context(store)
        catalog = stack.enter_context(services.postgres(network.HUB_ADDRESS))
        lake = services.postgres_config(catalog, bucket.url) + store.bucket.config()
        hosts = Hosts(stack, binary, network, folder, lake)
        hosts.wait_until_whole()
        with Session(hosts.urls[0], HANG_SECONDS, hosts.login) as session:
            Load.create_tables(session)

        load, dice, began = Load(hosts.login), random.Random(seed), time.monotonic()
        faults = hosts.faults(partial(_failing, store, random.Random(seed)))
        applied: Counter[str] = Counter()
        while (remaining := count - applied.total()) > 0:
            events = schedule.draw(faults, min(remaining, _FAULTS_IN_A_ROUND), dice.getrandbits(32))
            with load.running(hosts.urls, dice.getrandbits(32), _PAUSE_SECONDS):
                schedule.play(events, say)
            applied.update(event.fault.kind for event in events)
            if problems := load.violations or _after_recovery(hosts, load):
                return problems

        for url in hosts.urls:
            load.check_all(url)
        spilled = sum(host.metrics()["linn_spilled_bytes_total"] for host in hosts.coordinators)
        expect("whether the load spills, so that files can be left over", spilled > 0, True)
        retries = sum(host.log().count("starting again") for host in hosts.coordinators)
        say(f"In {time.monotonic() - began:.0f} s:")
        _tally("faults", applied)
        _tally("right answers and acknowledged writes", load.succeeded)
        _tally("errors that a fault explains", load.failed)
        say(f"  {retries} retries after the loss of an executor")
        say(f"  the slowest statement took {load.slowest:.0f} s")
        return _after_recovery(hosts, load)


def _after_recovery(hosts: Hosts, load: Load) -> list[str]:
    """Checks the cluster while it has neither faults nor clients, and gives what is left over."""
    hosts.wait_until_whole()
    with Session(hosts.urls[0], HANG_SECONDS, hosts.login) as session:
        load.read_ledger(session)
        load.read_accounts(session)
    with suppress(TimeoutError):
        wait_until("nothing is left over", lambda: not hosts.leftovers())
    panics = [f"{host.name} panicked" for host in hosts.all if "panicked" in host.log()]
    return [*hosts.leftovers(), *panics]


def _tally(what: str, counts: Counter[str]) -> None:
    kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))
    say(f"  {counts.total()} {what}" + (f": {kinds}" if kinds else ""))


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/fault-run",
        description="Kills, pauses and cuts off the processes of a cluster under reads and writes, "
        "and checks every answer. Needs Linux, root and iproute2.",
    )
    add = parser.add_argument
    add("--bin", help="the linn binary (default: LINN_BIN, or else a release build is made)")
    add("--faults", type=int, default=200, help="(default: 200)")
    add("--seed", type=int, default=1, help="(default: 1)")
    add("--inside", help=argparse.SUPPRESS)
    options = parser.parse_args()
    binary = find_binary(options.bin, release=True)
    network = Network(options.inside or f"linn-{os.getpid()}", hosts=COORDINATORS + EXECUTORS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    if not options.inside:
        # The clients must be on the network too, from where nothing can be downloaded.
        services.installed("s3")
        services.installed("postgres")
        again = ["-m", "faults", *sys.argv[1:], f"--bin={binary}", f"--inside={network.name}"]
        with network.built(), subprocess.Popen([*network.on_hub(), sys.executable, *again]) as run:
            try:
                return run.wait()
            finally:
                run.terminate()

    folder = Path(tempfile.mkdtemp(prefix="linn-faults-"))
    say(f"The logs are in {folder}, and stay there if the run fails.")
    if problems := _run(binary, network, folder, options.faults, options.seed):
        say(f"{len(problems)} promises were broken:", *problems, sep="\n")
        return 1
    shutil.rmtree(folder)
    say("No wrong answer, no hang, no lost commit, and nothing left over.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
