"""Times one changed row, or one more minute, in a large group and in one ten times as large.

It drives a plan's tasks on one thread, with no source and no checkpoint, whose fixed costs would
hide a difference. Run it with PYTHONPATH=tests.
"""

import argparse
import re
import time

from measure import hardware
from support.harnesses.small_changes import CASES, Case
from trials import scratch_folder

WARM_UP_CHANGES = 10


def milliseconds(case: Case, size: int, change_count: int) -> float:
    """The mean CPU time of a change, so that the merges which some of them pay for count too."""
    with scratch_folder() as scratch:
        step = case.started(size, scratch)
        for _ in range(WARM_UP_CHANGES):
            step()
        start = time.process_time()
        for _ in range(change_count):
            step()
        return (time.process_time() - start) * 1000 / change_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=144_000, help="a day of minutes, by default")
    parser.add_argument("--changes", type=int, default=64)
    parser.add_argument("--only", default="", metavar="PATTERN", help="a regular expression")
    flags = parser.parse_args()

    sizes = flags.rows, 10 * flags.rows
    print(f"Milliseconds for one change, the mean of {flags.changes}; {hardware()}")
    print(f"| Case | {sizes[0]:,} rows | {sizes[1]:,} rows | Ratio |", "|---" * 4 + "|", sep="\n")
    for name, case in CASES.items():
        if re.search(flags.only, name):
            small, large = (milliseconds(case, size, flags.changes) for size in sizes)
            print(f"| {name:36} | {small:5.1f} | {large:5.1f} | {large / small:4.2f} |", flush=True)


if __name__ == "__main__":
    main()
