"""Run many seeds, or show the trace of one."""

import argparse
import sys

from simulation.cluster import Cluster
from simulation.world import BackfillWorld, ScheduledWorld, SimulationFailure, World, simulate

_WORLDS = {world.kind: world for world in (World, BackfillWorld, ScheduledWorld, Cluster)}


def main():
    parser = argparse.ArgumentParser("python -m simulation", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds")
    parser.add_argument("--world", choices=_WORLDS, default=World.kind)
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    arguments = parser.parse_args()
    failures = 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        try:
            trace = simulate(seed, _WORLDS[arguments.world])
        except SimulationFailure as failure:
            trace, failures = failure.trace, failures + 1
            print(failure, file=sys.stderr)
        if arguments.trace:
            print("\n".join(trace.lines()))
    print(f"{failures} of {arguments.count} seeds failed.")
    return bool(failures)


sys.exit(main())
