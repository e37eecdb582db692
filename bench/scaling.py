"""Measures what more input, more cores, more workers and a UDF cost."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import tailrace_cli
from measure import START_UP_EVENTS, Measurement, Timing, measure
from tailrace_cli import command_for
from trials import (
    NOWHERE,
    anonymous_mib,
    last_checkpoint,
    run_trials,
    running,
    scratch_folder,
    ticks,
)
from workload import NEXMARK, WATERMARK, Query, load_queries, timed_sink

EVENTS = 5_000_000
ADD = """
import pyarrow as pa, pyarrow.compute as pc, tailrace

@tailrace.udf(returns=pa.int64())
def plus(a: pa.Array, b: pa.Array) -> pa.Array:
    return pc.add_checked(a, b)
"""


def timed(run: Callable[[int, Path], Measurement], count: int, repeats: int = 2) -> Timing:
    def once(events: int) -> Measurement:
        with scratch_folder() as scratch:
            return run(events, scratch)

    return Timing.best_of([Timing(once(count), once(START_UP_EVENTS)) for _ in range(repeats)])


def on_files(query: Query, flags: list[object], count: int, scratch: Path) -> Measurement:
    sink = timed_sink(query, scratch)
    return tailrace_cli.run(query, NEXMARK.events(count), sink, scratch, flags)


def growth() -> Iterator[str]:
    for name in ("q0", "q5", "q7", "q9", "q11", "q17", "q19"):
        run = partial(on_files, load_queries()[name], [])
        yield f"{name} on files: {_tenfold(run, EVENTS // 10)}"
    for name in ("q5", "q7", "q11"):
        yield f"{name} on the generator: {_tenfold(partial(_generated, name), EVENTS)}"


def _generated(name: str, count: int, scratch: Path) -> Measurement:
    options = f"connector = 'nexmark', kind = 'bid', event_count = '{count}'"
    table = f"CREATE TABLE bid ({WATERMARK}) WITH ({options});"
    return measure(command_for(table + NOWHERE + load_queries()[name].sql, scratch))


def _tenfold(run: Callable[[int, Path], Measurement], count: int) -> str:
    small, large = timed(run, count), timed(run, 10 * count, repeats=1)
    return (
        f"from {count:,} events to ten times that, {large.net_s / 10 / small.net_s:.2f} times "
        f"the time for each; {small.full.peak_rss_mib:.0f} and {large.full.peak_rss_mib:.0f} MiB"
    )


def cores() -> Iterator[str]:
    allowed = sorted(os.sched_getaffinity(0))

    def net_s(query: Query, core_count: int, *flags: object) -> float:
        os.sched_setaffinity(0, allowed[:core_count])
        try:
            run = partial(on_files, query, ["--parallelism", core_count, *flags])
            return timed(run, EVENTS).net_s
        finally:
            os.sched_setaffinity(0, allowed)

    for query in map(load_queries().__getitem__, ("q0", "q5", "q17", "q18")):
        alone_s = net_s(query, 1)
        yield (
            f"{query.name} on two cores against one: {alone_s / net_s(query, 2):.2f} times in one "
            f"process, {alone_s / net_s(query, 2, '--workers', 2):.2f} in two"
        )


def workers() -> Iterator[str]:
    """One shuffle, fed slowly by every subtask, so that the costs are those of being wide."""
    seconds = 10
    script = (
        f"CREATE TABLE bid ({WATERMARK}) WITH "
        "(connector = 'nexmark', kind = 'bid', event_rate = '200');"
        f"{NOWHERE} SELECT auction, count(*) AS bids FROM bid GROUP BY auction"
    )
    for count in (4, 8):
        flags = ["--parallelism", count, "--workers", count, "--checkpoint-interval", "5s"]
        with running(script, *flags) as (process, scratch):
            while last_checkpoint(scratch) < 1:
                time.sleep(0.2)
            tasks = Path(f"/proc/{process.pid}/task")
            pids = [int(p) for each in tasks.glob("*/children") for p in each.read_text().split()]
            before = [_cpu_s(pid) for pid in (process.pid, *pids)]
            time.sleep(seconds)
            own, *theirs = (
                (_cpu_s(pid) - start) / seconds
                for pid, start in zip((process.pid, *pids), before, strict=True)
            )
            last = f"{last_checkpoint(scratch):012d}"
            manifest_bytes = next(scratch.rglob(f"{last}*.manifest")).stat().st_size
            yield (
                f"{count} workers: the controller takes {own:.3f} cores; a worker "
                f"{statistics.mean(theirs):.3f} cores, {anonymous_mib(pids[0]):.0f} MiB and "
                f"{len(os.listdir(f'/proc/{pids[0]}/task'))} threads; a checkpoint "
                f"{len(list(scratch.rglob(f'{last}*.arrow')))} files and a manifest of "
                f"{manifest_bytes:,} bytes"
            )


def _cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def udf() -> Iterator[str]:
    def net_s(expression: str, with_file: bool) -> float:
        def run(count: int, scratch: Path) -> Measurement:
            (scratch / "add.py").write_text(ADD)
            script = f"{ticks(message_count=count)} {NOWHERE} SELECT {expression} AS n FROM ticks"
            return measure(command_for(script, scratch, *["--udf", scratch / "add.py"] * with_file))

        return timed(run, 100 * EVENTS).net_s

    ratio = net_s("plus(counter, subtask_index)", True) / net_s("counter + subtask_index", False)
    yield f"A batch UDF that adds two columns: {ratio:.2f} times the time of +"


if __name__ == "__main__":
    run_trials(growth, cores, workers, udf)
