"""A server compiles in child processes, and keeps their libraries out of its own."""

import psutil
import pytest

from support.events import count_job, events
from support.workspace import wait_until
from tailrace.dataflow.errors import TailraceError


@pytest.fixture
def server(cluster, workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    cluster.serve()
    return cluster


def test_a_server_that_steers_holds_no_compiler_and_no_array_library(server):
    server.submit(count_job("watch = 'true'"))
    server.await_checkpoint()
    for path in ("graph", "trend", "checkpoints"):
        assert server.http.get(f"/pipelines/job/{path}").raise_for_status().headers["Date"]
    server.client.restart("job")
    assert server.server.compilers()
    wait_until(lambda: not server.server.compilers(), "the idle compiler to exit")
    mapped = " ".join(each.path for each in psutil.Process(server.server.popen.pid).memory_maps())
    assert "pydantic_core" in mapped
    assert [name for name in ("numpy", "pyarrow", "duckdb") if f"/{name}" in mapped] == []
    assert server.submit(count_job("watch = 'true'").replace("'out'", "'more'"), "more")


def test_one_process_takes_requests_in_a_row_and_a_dead_one_is_replaced(server):
    with pytest.raises(TailraceError, match="1:8"):
        server.client.validate("SELECT nothing")
    (compiler,) = server.server.compilers()
    explained = server.client.validate("SELECT 1 AS one")
    assert server.server.compilers() == [compiler]
    compiler.kill()
    wait_until(lambda: not psutil.pid_exists(compiler.pid))
    assert server.client.validate("SELECT 1 AS one") == explained
