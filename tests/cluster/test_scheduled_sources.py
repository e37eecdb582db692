"""A scheduled run reads all that is new. Brokers and databases are tested with their connectors."""

import pytest

from support.brokers import with_clause
from support.events import copied
from support.scheduled import rows_read_by_a_run, submit_copy


def files(path, **options):
    return with_clause("filesystem", {"path": path, "format": "json", **options})


@pytest.mark.soak
def test_a_watched_folder_gives_its_new_files_and_what_was_appended(cluster, workspace):
    (workspace / "in").mkdir()
    submit_copy(cluster, files("in", watch="true"), parallelism=2)
    assert rows_read_by_a_run(cluster) == 0
    for file in range(3):
        workspace.write_rows(f"in/{file}.json", [{"v": v} for v in range(file, 90_000, 3)])
    assert rows_read_by_a_run(cluster) == 90_000
    with (workspace / "in/1.json").open("a") as file:
        file.write('{"v": 90000}\n')
    assert rows_read_by_a_run(cluster) == 1
    assert copied(workspace) == list(range(90_001))
