"""Which process each worker of the process scheduler runs in, and what befalls shared ones."""

import signal

import psutil
import pytest

from support.events import events, sink, source
from support.workspace import is_alive, wait_until
from tailrace.dataflow.process.machine import core_count

UDF = "import tailrace\n\n@tailrace.udf\ndef same(v: int) -> int:\n    return v\n"

needs_two_cores = pytest.mark.skipif(core_count() < 2, reason="A pipeline gets a worker a core.")


@pytest.fixture
def server(cluster, workspace):
    """All its pipelines share one process, if they may."""
    workspace.write_rows("in/0.json", events("a@1"))
    cluster.serve("--worker-processes", 1)
    return cluster


def script(name, options="watch = 'true'", value="v"):
    return source(options) + sink(name) + f"INSERT INTO {name} SELECT {value} AS v FROM events;"


def submit(server, *names, **options):
    for name in names:
        server.submit(script(name), name, **options)


def pids_of(server, name):
    return sorted(each["pid"] for each in server.client.workers() if name in each["pipelines"])


def check_rows_flow(server, *names):
    """Add a row, and see every row so far written once."""
    count = len(list((server.workspace / "in").iterdir()))
    server.workspace.write_rows(f"in/{count}.json", events("a@1"))
    for name in names:
        wait_until(lambda name=name: len(server.workspace.output(name)) > count, name)
        assert len(server.workspace.output(name)) == count + 1


def restarts(server, *names):
    return [server.client.status(name)["restarts"] for name in names]


def test_past_the_limit_a_worker_starts_in_the_least_loaded_process(cluster, workspace):
    workspace.write_rows("in/0.json", events("a@1"))
    cluster.serve("--worker-processes", 2)
    submit(cluster, *"abcd")
    a, b, c, d = (pids_of(cluster, name) for name in "abcd")
    assert a != b and sorted([c, d]) == sorted([a, b])
    assert len(cluster.server.workers()) == 2
    check_rows_flow(cluster, *"abcd")


def test_a_stop_leaves_the_others_alone_and_the_last_ends_the_process(server):
    submit(server, "a", "b")
    (process,) = server.server.workers()
    server.client.stop("a")
    check_rows_flow(server, "b")
    assert pids_of(server, "b") == [process.pid] and restarts(server, "b") == [0]
    server.client.stop("b")
    wait_until(lambda: not is_alive(process), "the empty process to end")


@pytest.mark.parametrize(("number", "cost"), [(signal.SIGKILL, 1), (signal.SIGTERM, 0)])
def test_all_the_pipelines_of_a_signalled_process_go_on_in_another(server, number, cost):
    submit(server, "a", "b")
    (process,) = server.server.workers()
    process.send_signal(number)
    wait_until(lambda: not is_alive(process), "the process to end")
    check_rows_flow(server, "a", "b")
    assert pids_of(server, "a") == pids_of(server, "b") != [process.pid]
    assert restarts(server, "a", "b") == [cost, cost]


@pytest.mark.soak
def test_a_frozen_process_gets_no_new_worker_and_loses_those_it_has(server):
    submit(server, "a", "b")
    (frozen,) = server.server.workers()
    frozen.suspend()
    submit(server, "c")
    assert pids_of(server, "c") != [frozen.pid]
    check_rows_flow(server, "a", "b", "c")
    assert restarts(server, "a", "b", "c") == [1, 1, 0]
    wait_until(lambda: not is_alive(frozen), "the frozen process to be killed")


def test_a_killed_server_leaves_no_process(server):
    submit(server, "a", "b")
    server.client.validate("SELECT 1")
    children = [*server.server.workers(), *server.server.compilers()]
    assert len(children) == 2
    server.kill_server()
    wait_until(lambda: not any(map(is_alive, children)), "its children to exit")


@needs_two_cores
def test_a_stream_has_a_worker_for_two_slots_and_its_workers_stay_apart(server):
    submit(server, "a", parallelism=2)
    (alone,) = pids_of(server, "a")
    assert not psutil.Process(alone).net_connections()  # With no peer, it needs no port.
    changes = sink("b").replace("'json'", "'debezium_json'")
    shuffled = source("watch = 'true'") + changes + "INSERT INTO b SELECT DISTINCT k FROM events;"
    server.submit(shuffled, "b", parallelism=4)
    assert len(set(pids_of(server, "b"))) == 2 and alone in pids_of(server, "b")
    for parallelism, worker_count in ((3, 2), (1, 1)):
        server.client.rescale("a", parallelism)
        wait_until(lambda n=worker_count: len(set(pids_of(server, "a"))) == n)
        check_rows_flow(server, "a")
    assert len(wait_until(lambda: server.workspace.output("b"))) == 1
    assert restarts(server, "a", "b") == [0, 0]


@needs_two_cores
def test_a_bounded_pipeline_has_a_worker_for_each_slot(server):
    server.workspace.write_rows("in/long.json", events("a@1") * 1000)
    server.submit(script("a", "rate_limit = '1'"), "a", parallelism=2)
    assert len(set(pids_of(server, "a"))) == 2


@needs_two_cores
def test_memory_or_a_udf_keeps_a_pipeline_out_of_shared_processes(server):
    udf = server.workspace / "functions.py"
    udf.write_text(UDF)
    submit(server, "a", memory="1GB")
    submit(server, "b", "c", parallelism=2)
    assert pids_of(server, "a") != pids_of(server, "b") == pids_of(server, "c")
    folder = str(server.workspace.folder)
    server.client.update("c", script("c", value="same(v)"), udfs=[udf], base_folder=folder)
    submit(server, "d")
    check_rows_flow(server, *"abcd")
    assert pids_of(server, "d") == pids_of(server, "b")
    assert len({pid for name in "abc" for pid in pids_of(server, name)}) == 4
    assert restarts(server, *"abcd") == [0] * 4


def test_workers_that_come_and_go_leave_no_thread_or_descriptor(server):
    submit(server, "steady", checkpoint_interval="1h")
    submit(server, "passing")
    (process,) = server.server.workers()

    def held():
        return process.num_threads(), process.num_fds()

    check_rows_flow(server, "passing")
    threads, descriptors = held()
    server.client.stop("passing")
    for name in "abcdefgh":
        submit(server, name)
        assert pids_of(server, name) == [process.pid]
        check_rows_flow(server, name)
        server.client.stop(name)
    wait_until(lambda: held()[0] < threads and held()[1] < descriptors, "their release")
