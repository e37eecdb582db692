"""Times queries on Tailrace, Flink and DuckDB, and checks that their answers agree."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import flink
import tailrace_cli
from measure import START_UP_EVENTS, Measurement, Timing, measure
from report import report
from workload import HERE, WORKLOADS, Query, checked_sink, files_at, load_queries, timed_sink

# Flink takes minutes to write the changes of a full run to files.
FLINK_CHECKED_EVENTS = 200_000
BATCH = [sys.executable, str(HERE / "batch.py")]

Engine = Callable[[Query, Path, str, Path], Measurement]
"""Takes a query, its events, its sink's options and a scratch folder."""


def run_duckdb(query: Query, events: Path, sink: str, scratch: Path) -> Measurement:
    return measure([*BATCH, "run", query.name, str(events), str(scratch)])


def check(name: str, engine: Engine, query: Query, event_count: int) -> None:
    print(f"{query.name}: checking {name}'s answer", file=sys.stderr)
    events = query.workload.events(event_count)
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        results = Path(scratch, "results")
        is_flink = name == "Flink"
        sink = files_at(results, "debezium-json") if is_flink else checked_sink(query, results)
        engine(query, events, sink, Path(scratch))
        if subprocess.run([*BATCH, "check", query.name, events, results]).returncode:
            sys.exit(f"{name}'s answer to {query.name} did not pass the check.")


def time_once(engine: Engine, query: Query, event_count: int, tries: int = 3) -> Measurement:
    try:
        with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
            sink = timed_sink(query, Path(scratch))
            return engine(query, query.workload.events(event_count), sink, Path(scratch))
    except SystemExit:
        # Flink now and then fails on `pages` with a NullPointerException of its own.
        if engine is not flink.run or tries == 1:
            raise
        print(f"{query.name}: Flink failed, and is run again", file=sys.stderr)
        return time_once(engine, query, event_count, tries - 1)


def time_query(
    query: Query, engines: dict[str, Engine], counts: tuple[int, int], repeats: int
) -> dict[str, Timing]:
    runs: dict[str, list[Timing]] = {name: [] for name in engines}
    for repeat in range(1, repeats + 1):
        # The engines take turns, so that a slow spell of the machine falls on all.
        for name, engine in engines.items():
            print(f"{query.name}: {name}, run {repeat} of {repeats}", file=sys.stderr)
            runs[name].append(Timing(*(time_once(engine, query, count) for count in counts)))
    return {name: Timing.best_of(timings) for name, timings in runs.items()}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    queries, timed = load_queries(), [name for each in WORKLOADS for name in each.timed]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=positive, default=5_000_000)
    parser.add_argument(
        "--warm-up",
        type=positive,
        default=START_UP_EVENTS,
        metavar="EVENTS",
        help="the time on this many events is subtracted",
    )
    parser.add_argument("--repeats", type=positive, default=3, help="the best one counts")
    parser.add_argument("--queries", nargs="+", choices=queries, default=timed, metavar="NAME")
    parser.add_argument("--no-flink", action="store_true")
    parser.add_argument("--no-check", action="store_true", help="only time them")
    flags = parser.parse_args()

    engines: dict[str, Engine] = {"Tailrace": tailrace_cli.run, "DuckDB": run_duckdb}
    if not flags.no_flink:
        if not (shutil.which("javac") and shutil.which("mvn")):
            parser.error("Flink needs Maven and a JDK, 17 or later. Or pass --no-flink.")
        engines["Flink"] = flink.run

    for workload in WORKLOADS:
        results = {}
        for query in (queries[n] for n in flags.queries if queries[n].workload is workload):
            if not flags.no_check:
                check("Tailrace", tailrace_cli.run, query, flags.events)
            if not (flags.no_check or flags.no_flink):
                few = min(flags.events, FLINK_CHECKED_EVENTS)
                check("Flink", flink.run, query, few)
            counts = flags.events, flags.warm_up
            results[query.name] = time_query(query, engines, counts, flags.repeats)
        if results:
            title = f"{workload.name}, {flags.events:,} events, best of {flags.repeats}"
            report(title, results, flags.warm_up)
    print("The answers were not checked." if flags.no_check else "The answers agree.")


if __name__ == "__main__":
    main()
