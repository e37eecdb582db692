"""`crash_at.py STEP N ARGUMENTS...` runs the command, and dies the Nth time it reaches STEP.

STEP is a name below, or a method written like `after:connectors.staged:StagedSink.commit`.
"""

import importlib
import itertools
import os
import signal
import sys

_STORE = "controller.store.pipelines:PipelineStore"
_FILE_SINK = "connectors.filesystem.sink:FileSink"

STEPS = {
    "fenced": ("after", f"{_STORE}.begin_attempt"),
    "numbered": ("after", f"{_STORE}.take_number"),
    "barrier_arrived": ("before", "worker.chain:Chain.checkpoint"),
    "sinks_prepared": ("before", "worker.checkpointer:Checkpointer.save"),
    "state_uploaded": ("after", "worker.state.store:Frozen.upload"),
    "all_reported": ("before", "controller.archive:Archive.write"),
    "manifest_written": ("after", "controller.archive:Archive.write"),
    "marked_complete": ("after", f"{_STORE}.mark_complete"),
    "ticket_committed": ("after", f"{_FILE_SINK}.commit"),
    "all_committed": ("before", f"{_STORE}.mark_committed"),
    "discarding_staged": ("before", f"{_FILE_SINK}.discard_staged"),
    "cleaning_up": ("after", "dataflow.storage:Folder.delete"),
}


def run_until_crash(workspace, step, occurrence, *flags):
    command = (sys.executable, "-P", __file__, step, occurrence, "run", "job.sql")
    process = workspace.spawn(*command, "--checkpoint-interval", "50ms", "--workers", 0, *flags)
    process.finish(expect=-signal.SIGKILL)


def arm(step, occurrence):
    when, target = STEPS.get(step) or step.split(":", 1)
    module, owner, method = target.replace(":", ".").rsplit(".", 2)
    owner = getattr(importlib.import_module(f"tailrace.{module}"), owner)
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
