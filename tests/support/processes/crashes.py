"""The points at which a test can have a real process die."""

import signal
import sys

from support.processes import crash_at
from tailrace.connectors.filesystem.sink.sink import FileSink
from tailrace.controller.checkpoints.storage import CheckpointStorage
from tailrace.controller.store.pipelines import PipelineStore
from tailrace.dataflow.storage.folder import Folder
from tailrace.worker.state.store import Frozen
from tailrace.worker.tasks.chain import Chain
from tailrace.worker.tasks.checkpointer import Checkpointer


def before(method):
    return f"before:{method.__module__}:{method.__qualname__}"


def after(method):
    return f"after:{method.__module__}:{method.__qualname__}"


STEPS = {
    "fenced": after(PipelineStore.begin_attempt),
    "numbered": after(PipelineStore.take_number),
    "barrier_arrived": before(Chain.checkpoint),
    "sinks_prepared": before(Checkpointer.save),
    "state_uploaded": after(Frozen.upload),
    "all_reported": before(CheckpointStorage.write),
    "manifest_written": after(CheckpointStorage.write),
    "marked_complete": after(PipelineStore.mark_complete),
    "ticket_committed": after(FileSink.commit),
    "all_committed": before(PipelineStore.mark_committed),
    "discarding_staged": before(FileSink.discard_staged),
    "cleaning_up": after(Folder.delete),
}


def run_until_crash(workspace, step, occurrence, *flags):
    point = STEPS.get(step, step)
    command = (sys.executable, "-P", crash_at.__file__, point, occurrence, "run", "job.sql")
    process = workspace.spawn(*command, "--checkpoint-interval", "50ms", "--workers", 0, *flags)
    process.finish(expect=-signal.SIGKILL)
