"""Compare generated queries with DuckDB, for a range of seeds."""

import argparse
import sys
import traceback

from sql import backfill_seeds, seeds


def main():
    parser = argparse.ArgumentParser("python -m sql", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds")
    parser.add_argument("--backfill", action="store_true", help="edit queries into other queries")
    arguments = parser.parse_args()
    run_seed = (backfill_seeds if arguments.backfill else seeds).run_seed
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
