"""A scheduled run reads all that is new. Brokers and databases are tested with their connectors."""

import time

import pytest

from support.connectors.brokers import with_clause
from support.connectors.web import WebServer
from support.events import copied
from support.processes.scheduled import rows_read_by_a_run, submit_copy
from support.soak import in_soak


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


@pytest.mark.parametrize("path", ["in", in_soak("later/*.json")])
def test_a_run_with_no_file_yet_succeeds_with_no_rows(cluster, workspace, path):
    (workspace / "in").mkdir()
    submit_copy(cluster, files(path))
    assert [rows_read_by_a_run(cluster) for _ in range(2)] == [0, 0]
    workspace.write_rows(f"{path.partition('/')[0]}/a.json", [{"v": 1}])
    assert rows_read_by_a_run(cluster) == 1


@pytest.mark.soak
def test_a_run_waits_for_the_answer_to_its_poll(cluster):
    def answer_slowly(_):
        time.sleep(1)
        return 200, b'{"v": 1}'

    with WebServer(answer_slowly) as server:
        options = {"endpoint": server.url, "format": "json", "poll_interval": "1h"}
        submit_copy(cluster, with_clause("polling_http", options))
        assert [rows_read_by_a_run(cluster) for _ in range(2)] == [1, 1]
