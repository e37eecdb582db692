import os

import pytest

from support.events import counted, events, sink, source, windowed

KEY_COUNT = 30_000


def test_state_past_a_small_memory_goes_to_files_and_gives_the_same_answer(workspace):
    keys = [f"key{number}" for number in range(KEY_COUNT)]
    for name, second in (("a", 1), ("b", 2)):
        workspace.write_rows(f"in/{name}.json", events(*(f"{key}@{second}" for key in keys)))
    workspace.write("job.sql", source(delay=None) + sink() + windowed(keys="k"))
    flags = ("--memory", "1MB", "--parallelism", 1)
    environment = os.environ | {"TMPDIR": str(workspace / "spill")}
    # The files have no names, so it takes a missing folder to show that they are written.
    failed = workspace.run(*flags, "--max-restarts", 0, env=environment, expect=1)
    assert f"keep state in {workspace / 'spill'}" in failed.stderr
    (workspace / "spill").mkdir()
    workspace.run(*flags, env=environment)
    assert counted(workspace) == sorted((key, 0, 2) for key in keys)
    assert list((workspace / "spill").iterdir()) == []


@pytest.mark.parametrize(
    ("size", "words"), [("lots", "'lots' is not a size"), ("0", "between"), ("99EB", "between")]
)
def test_a_bad_memory_size_is_refused_before_anything_runs(workspace, size, words):
    refused = workspace.tailrace("run", "-e", "SELECT 1", "--memory", size, expect=2)
    assert "--memory" in refused.stderr and words in refused.stderr
    assert refused.stdout == ""
