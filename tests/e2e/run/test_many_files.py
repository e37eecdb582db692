"""A watched folder of many files, through the real command."""

import contextlib
import math

from support.events import copied, copy_job
from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.dataflow.errors import DamagedCheckpointError

FILES = 300


def write_files(workspace, numbers):
    for number in numbers:
        workspace.write_rows(f"in/{number}.json", [{"v": number}])


def manifest_bytes(workspace):
    """The size of the newest manifest, or infinity if clean-up took it first."""
    with contextlib.suppress(FileNotFoundError):
        manifests = (workspace / ".tailrace").rglob("*.manifest")
        return max(manifests, key=lambda path: path.name).stat().st_size
    return math.inf


def split_count(workspace):
    """In the latest checkpoint, unless clean-up took that while it was being read."""
    with (
        contextlib.closing(StateFolder(workspace / ".tailrace", create=False)) as folder,
        contextlib.suppress(DamagedCheckpointError),
    ):
        stored = folder.find("job")
        parts = folder.archive(stored).read(stored.latest).snapshot.sources
        return sum(len(part.splits) for part in parts)
    return None


def test_quiet_files_leave_the_manifest_and_are_not_read_again_after_a_kill(workspace):
    write_files(workspace, range(FILES))
    workspace.write("job.sql", copy_job("watch = 'true'", delay=None))
    process = workspace.start("--parallelism", 2)
    process.wait_until(lambda: len(copied(workspace)) == FILES)
    workspace.await_checkpoints(process)
    process.wait_until(lambda: split_count(workspace) == FILES)
    # While files are falling quiet, a short list of them can be in the manifest itself.
    process.wait_until(lambda: manifest_bytes(workspace) < 20 * FILES, "a small manifest")
    process.kill()

    write_files(workspace, [FILES])
    process = workspace.start("--parallelism", 3)
    process.wait_until(lambda: len(copied(workspace)) > FILES)
    workspace.append_rows("in/7.json", [{"v": -1}])
    process.wait_until(lambda: -1 in copied(workspace))
    process.stop()
    assert copied(workspace) == list(range(-1, FILES + 1))


def test_deleted_files_are_forgotten_and_their_names_can_be_used_again(workspace):
    write_files(workspace, range(FILES))
    options = "watch = 'true', forget_deleted_after = '1 second'"
    workspace.write("job.sql", copy_job(options, delay=None))
    process = workspace.start("--parallelism", 2)
    process.wait_until(lambda: len(copied(workspace)) == FILES)
    process.wait_until(lambda: split_count(workspace) == FILES)
    for path in (workspace / "in").iterdir():
        path.unlink()
    process.wait_until(lambda: split_count(workspace) == 1, "one split to stand for them all")
    workspace.write_rows("in/0.json", [{"v": -1}])
    process.wait_until(lambda: -1 in copied(workspace))
    process.stop()
    assert copied(workspace) == list(range(-1, FILES))
