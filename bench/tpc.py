"""Checks the queries of TPC-H or TPC-DS against DuckDB, and times TPC-H's beside it.

The queries run as they are written, on Parquet files. This is no audited TPC result.
"""

# Before Arrow is imported, as the command does it.
from tailrace.dataflow.process.allocator import keep_freed_memory

keep_freed_memory()

import argparse
import contextlib
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import tailrace
from cases.case import Case, Work, assert_same_rows, duck, run_script
from measure import hardware
from tpc_queries import definitions, files_of, folder_of, queries_in
from trials import NOWHERE
from wide import Result, line, time_net
from workload import PARALLELISM, quote

SCALES = {"h": 0.25, "ds": 0.1}


def tables_for(sql: str, folder: Path) -> str:
    """Give DuckDB the tables that a query names, and return Tailrace's definitions of them."""
    for path in files_of(sql, folder):
        duck().execute(f"CREATE OR REPLACE VIEW {path.stem} AS FROM {quote(path)}")
    return definitions(sql, folder)


def check(sql: str, folder: Path) -> None:
    script = tables_for(sql, folder) + sql
    assert_same_rows(tailrace.query(script, parallelism=PARALLELISM), sql, may_be_empty=True)


def case_of(suite: str, number: int, sql: str, *, keeps_state: bool) -> Case:
    @contextlib.contextmanager
    def ours(size: int, scratch: Path) -> Iterator[Work]:
        tables = tables_for(sql, folder_of(suite, size))
        if keeps_state:
            into = NOWHERE + f"({', '.join(f'c{n}' for n in range(len(duck().sql(sql).columns)))}) "
            yield lambda: run_script(tables + into + sql, scratch)
        else:
            yield lambda: tailrace.query(tables + sql, parallelism=PARALLELISM)

    @contextlib.contextmanager
    def theirs(size: int, scratch: Path) -> Iterator[Work]:
        tables_for(sql, folder_of(suite, size))
        yield lambda: duck().sql(sql).to_arrow_table()

    return Case(f"q{number}", ours, theirs, lambda folder: check(sql, folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SCALES, default="h")
    parser.add_argument("--scale", type=float, help="by default 0.25 for h, and 0.1 for ds")
    parser.add_argument("--repeats", type=int, default=2, help="the best one counts")
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER")
    parser.add_argument("--no-check", action="store_true", help="only time them")
    parser.add_argument(
        "--insert",
        action="store_true",
        help="time each as an INSERT, whose state is checkpointed for a later run to go on from",
    )
    flags = parser.parse_args()
    size = round(1000 * (flags.scale or SCALES[flags.suite]))
    folder = folder_of(flags.suite, size)

    results, wrong = [], []
    queries = {n: sql for n, sql in queries_in(folder).items() if n in (flags.only or [n])}
    for number, sql in queries.items():
        case = case_of(flags.suite, number, sql, keeps_state=flags.insert)
        try:
            if not flags.no_check:
                case.check(folder)
        except (AssertionError, tailrace.TailraceError) as error:
            wrong.append(case.name)
            print(f"{case.name} is wrong. {error}", file=sys.stderr, flush=True)
            continue
        if flags.suite == "h":
            sides = (case.ours, case.theirs)
            times = (time_net(side, size, flags.repeats) for side in sides)
            results.append(Result(case, *times))
            print(line(results[-1]), file=sys.stderr, flush=True)

    print(f"TPC-{flags.suite.upper()} at scale {size / 1000}; {hardware()}")
    if results:
        _print_times(results)
    if wrong:
        sys.exit(f"Wrong: {', '.join(wrong)}.")
    print("The answers were not checked." if flags.no_check else f"All {len(queries)} agree.")


def _print_times(results: list[Result]) -> None:
    print("| Query | Tailrace, CPU s | DuckDB, CPU s | Ratio of CPU time | Ratio of wall time |")
    print("|---" * 5 + "|")
    for each in results:
        ratios = f"{each.ratio('cpu'):.1f} | {each.ratio('wall'):.1f}"
        print(f"| {each.case.name} | {each.ours.cpu:.2f} | {each.theirs.cpu:.2f} | {ratios} |")
    for clock in ("cpu", "wall"):
        ratios = [each.ratio(clock) for each in results]
        mean = statistics.geometric_mean(ratios)
        print(f"Ratio of {clock} time: {mean:.1f} in the geometric mean, {max(ratios):.1f} at most")


if __name__ == "__main__":
    main()
