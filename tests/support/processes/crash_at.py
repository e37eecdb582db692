"""`crash_at.py STEP N ARGUMENTS...` runs the command, and dies the Nth time it reaches STEP.

STEP comes from `crashes.py`. This file imports nothing, so it can run an earlier release too.
"""

import itertools
import os
import pkgutil
import signal
import sys


def arm(step, occurrence):
    when, _, target = step.partition(":")
    owner, _, method = target.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    original, calls = getattr(owner, method), itertools.count(1)

    def crashing(*arguments, **options):
        is_due = next(calls) == occurrence
        result = None if is_due and when == "before" else original(*arguments, **options)
        if is_due:
            os.killpg(0, signal.SIGKILL)
        return result

    setattr(owner, method, crashing)


if __name__ == "__main__":
    from tailrace.cli.main import main

    arm(sys.argv.pop(1), int(sys.argv.pop(1)))
    main()
