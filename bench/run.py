"""Times Nexmark queries on Tailrace and on Flink, and checks Tailrace's answers."""

import argparse
import shutil
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

import flink
import tailrace_cli
from measure import Measurement, hardware
from workload import PARALLELISM, Query, events_folder, load_queries

DEFAULT_QUERIES = ["q0", "q2", "q5_count"]
START_UP_EVENTS = 1_000

Engine = Callable[[Query, Path], Measurement]


@dataclass(frozen=True)
class Timing:
    """The fastest run on all the events, and the fastest on next to none."""

    full: Measurement
    start_up: Measurement

    @property
    def net_s(self) -> float:
        return self.full.wall_s - self.start_up.wall_s

    @property
    def net_cpu_s(self) -> float:
        return self.full.cpu_s - self.start_up.cpu_s


def time_query(
    query: Query, engines: dict[str, Engine], events: Path, repeats: int
) -> dict[str, Timing]:
    few_events = events_folder(START_UP_EVENTS)
    runs: dict[str, list[Timing]] = {name: [] for name in engines}
    for repeat in range(1, repeats + 1):
        # The engines take turns, so that a slow spell of the machine falls on both.
        for name, engine in engines.items():
            print(f"{query.name}: {name}, run {repeat} of {repeats}", file=sys.stderr)
            runs[name].append(Timing(engine(query, events), engine(query, few_events)))
    return {
        name: Timing(min(run.full for run in timings), min(run.start_up for run in timings))
        for name, timings in runs.items()
    }


def speed_up(timings: dict[str, Timing]) -> float | None:
    """None without Flink, or when so few events were used that start-up noise hides them."""
    if "Flink" not in timings or any(timing.net_s <= 0 for timing in timings.values()):
        return None
    return timings["Flink"].net_s / timings["Tailrace"].net_s


def report(results: dict[str, dict[str, Timing]], event_count: int, repeats: int) -> None:
    figures = ("Net s", "Net CPU s", "Peak MiB", "Start-up s", "Speed-up")
    columns = [Column(figure, justify="right") for figure in figures]
    table = Table("Query", "Engine", *columns, box=box.MARKDOWN)
    ratios = {query: ratio for query, timings in results.items() if (ratio := speed_up(timings))}
    for query, timings in results.items():
        for engine, timing in timings.items():
            table.add_row(
                query,
                engine,
                f"{timing.net_s:.2f}",
                f"{timing.net_cpu_s:.2f}",
                f"{timing.full.peak_rss_mib:.0f}",
                f"{timing.start_up.wall_s:.2f}",
                f"{ratios[query]:.1f}x" if engine == "Tailrace" and query in ratios else "",
            )
    print(f"{event_count:,} events, parallelism {PARALLELISM}, best of {repeats}; {hardware()}")
    Console(width=100).print(table)
    if len(ratios) == len(results):
        mean = statistics.geometric_mean(ratios.values())
        print(f"Speed-up over Flink {flink.VERSION}, geometric mean: {mean:.1f}x")
    print(f"Start-up is a whole run on {START_UP_EVENTS:,} events; net figures leave it out.")
    print("Tailrace's answers equal DuckDB's.")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    queries = load_queries()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=positive, default=5_000_000)
    parser.add_argument("--repeats", type=positive, default=3, help="the best one counts")
    parser.add_argument("--queries", nargs="+", choices=queries, default=DEFAULT_QUERIES)
    parser.add_argument("--no-flink", action="store_true", help="time Tailrace alone")
    flags = parser.parse_args()

    engines: dict[str, Engine] = {"Tailrace": tailrace_cli.run}
    if not flags.no_flink:
        if not shutil.which("javac"):
            parser.error("Flink needs a JDK, 17 or later. Install one, or pass --no-flink.")
        engines["Flink"] = flink.run

    events = events_folder(flags.events)
    results = {}
    for name in flags.queries:
        # This also brings the events into the page cache before either engine is timed.
        print(f"{name}: checking the answer", file=sys.stderr)
        if not tailrace_cli.answer_is_right(queries[name], events):
            sys.exit(f"Tailrace's answer to {name} did not pass the check.")
        results[name] = time_query(queries[name], engines, events, flags.repeats)
    report(results, flags.events, flags.repeats)


if __name__ == "__main__":
    main()
