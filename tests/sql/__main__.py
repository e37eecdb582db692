"""Compare generated queries with DuckDB, for a range of seeds."""

import argparse
import sys
import traceback

from sql.seeds import run_seed


def main():
    parser = argparse.ArgumentParser("python -m sql", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds")
    arguments = parser.parse_args()
    failures = 0
    for done, seed in enumerate(range(arguments.first, arguments.first + arguments.count), 1):
        try:
            run_seed(seed)
        except Exception:
            failures += 1
            traceback.print_exc(limit=-3)
        if done % 100 == 0 or done == arguments.count:
            print(f"{failures} of {done} seeds failed.", flush=True)
    return bool(failures)


sys.exit(main())
