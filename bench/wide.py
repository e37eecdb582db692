"""Times every feature beside DuckDB or a client library, and prints the worst ratio first."""

# Before Arrow is imported, as the command does it.
from tailrace.dataflow.process.allocator import keep_freed_memory

keep_freed_memory()

import argparse
import gc
import importlib
import os
import pkgutil
import re
import statistics
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import cases
from cases.case import Case, NotInstalledError, Side
from measure import START_UP_EVENTS, hardware
from trials import scratch_folder

# A shorter time is within the noise of subtracting start-up, and counts as this.
SHORTEST_SECONDS = 0.02


class Seconds(NamedTuple):
    wall: float
    cpu: float


class Result(NamedTuple):
    case: Case
    ours: Seconds
    theirs: Seconds

    def ratio(self, clock: str) -> float:
        return getattr(self.ours, clock) / getattr(self.theirs, clock)


def all_cases() -> Iterator[Case]:
    for module in pkgutil.iter_modules(cases.__path__):
        yield from getattr(importlib.import_module(f"cases.{module.name}"), "cases", tuple)()


def time_once(side: Side, count: int) -> Seconds:
    def clocks() -> tuple[float, float]:
        times = os.times()
        return (
            time.perf_counter(),
            time.process_time() + times.children_user + times.children_system,
        )

    with scratch_folder() as scratch, side(count, scratch) as work:
        gc.collect()
        before = clocks()
        work()
        return Seconds(*(end - start for start, end in zip(before, clocks(), strict=True)))


def time_net(side: Side, count: int, repeats: int) -> Seconds:
    """The best time on all the rows, less the best on next to none."""
    start_ups = [time_once(side, min(START_UP_EVENTS, count // 100 + 1)) for _ in range(2)]
    fulls = [time_once(side, count) for _ in range(repeats)]
    by_clock = zip(zip(*fulls, strict=True), zip(*start_ups, strict=True), strict=True)
    return Seconds(*(max(min(full) - min(small), SHORTEST_SECONDS) for full, small in by_clock))


def time_whole(side: Side, count: int, repeats: int) -> Seconds:
    """The best time, with start-up. One more run is made, since the first may load something."""
    runs = [time_once(side, count) for _ in range(repeats + 1)]
    return Seconds(*(max(min(each), SHORTEST_SECONDS) for each in zip(*runs, strict=True)))


def time_case(case: Case, rows: int, repeats: int) -> Result:
    timer = time_whole if case.whole_rows else time_net
    count = case.whole_rows or max(int(rows * case.share), 1)
    return Result(case, timer(case.ours, count, repeats), timer(case.theirs, count, repeats))


def check(case: Case) -> None:
    with scratch_folder() as scratch:
        try:
            case.check(scratch)
        except AssertionError as error:
            sys.exit(f"The result of '{case.name}' is wrong. {error}")


def line(result: Result) -> str:
    case, ours, theirs = result
    return (
        f"| {case.name:52} | {case.peer:10} | {ours.wall:6.2f} | {theirs.wall:6.2f} "
        f"| {result.ratio('wall'):5.1f} | {result.ratio('cpu'):5.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--repeats", type=int, default=2, help="the best one counts")
    parser.add_argument("--only", default="", metavar="PATTERN", help="a regular expression")
    parser.add_argument("--no-check", action="store_true", help="only time them")
    flags = parser.parse_args()

    results = []
    for case in (each for each in all_cases() if re.search(flags.only, each.name)):
        try:
            if not flags.no_check:
                check(case)
            results.append(time_case(case, flags.rows, flags.repeats))
        except NotInstalledError as missing:
            print(f"'{case.name}' is left out. {missing}", flush=True)
        else:
            print(line(results[-1]), file=sys.stderr, flush=True)
    if not results:
        parser.error(f"No case has a name that matches {flags.only}.")

    print(f"{flags.rows:,} rows, best of {flags.repeats}; {hardware()}")
    print(
        "| Case | Peer | Tailrace, s | Peer, s | Ratio | Ratio of CPU time |",
        "|---" * 6 + "|",
        sep="\n",
    )
    print(*map(line, sorted(results, key=lambda each: -each.ratio("wall"))), sep="\n")
    for clock in ("wall", "cpu"):
        mean = statistics.geometric_mean(max(each.ratio(clock), 1) for each in results)
        print(f"Geometric mean of {len(results)} ratios of {clock} time, a lead as 1: {mean:.2f}")
    print("The answers were not checked." if flags.no_check else "The answers agree.")


if __name__ == "__main__":
    main()
