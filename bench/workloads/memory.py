"""Queries that outgrow their executors' memory."""

from harness.server import Server
from workloads import report
from workloads.bench import Bench
from workloads.measure import peak_memory

_EXECUTORS = 2
# At scale 10, and in proportion at other scales.
_BUDGET_MIB = 1024
_LEAST_BUDGET_MIB = 32


def tight_memory(bench: Bench) -> None:
    """TPC-H, run once, with 1 GiB an executor at scale 10 and with all of --memory"""
    folder, queries = bench.warehouse("tpch"), list(bench.answers("tpch"))
    tight = max(round(_BUDGET_MIB * bench.scale / 10), _LEAST_BUDGET_MIB)
    threads = max(bench.cores // _EXECUTORS, 1)
    rows, totals = [], []
    for budget in (bench.memory_mib // _EXECUTORS, tight):
        seconds, spilled = 0.0, []
        with (
            Server(
                bench.binary, folder, executors=_EXECUTORS, threads=threads, memory_mib=budget
            ) as server,
            server.connect() as session,
        ):
            for number, sql, expected in queries:
                took, result = session.timed(sql)
                if difference := expected.difference(result):
                    bench.failures.append(f"Q{number} with {budget} MiB: {difference}")
                seconds += took
                spilled.append(session.last_query()["spilled_bytes"])
                peak = max(peak_memory(pid) or 0 for pid in (server.pid, *server.executor_pids))
                sizes = f"{report.megabytes(spilled[-1])} MB spilled, peak {report.megabytes(peak)}"
                report.progress(f"Q{number} with {budget} MiB: {took:.2f} s, {sizes}")
        totals.append(seconds)
        times = [f"{seconds:.1f}", report.ratio(seconds / totals[0])]
        spills = [sum(map(bool, spilled)), report.megabytes(sum(spilled))]
        rows.append([f"{budget:,}", *times, *spills, report.ratio(peak / (budget << 20))])
    header = ["MiB a process", "total s", "ratio", "queries that spill", "spilled MB"]
    title = f"{bench.title('tpch')} on {_EXECUTORS} executors"
    report.table(title, [*header, "highest resident memory / budget"], rows)
