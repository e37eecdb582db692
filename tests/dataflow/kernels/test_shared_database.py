"""The DuckDB database that the threads of a process share."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from tailrace.dataflow.kernels import duck


def test_threads_define_a_macro_at_once_and_each_reads_its_own_input():
    together = threading.Barrier(4)

    def work(number):
        together.wait()
        duck.define("CREATE MACRO IF NOT EXISTS __twice(n) AS 2 * n")
        rows = pa.record_batch({"n": [number]})
        return duck.query("SELECT __twice(n) // 2 FROM input", rows).column(0).to_pylist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [[0], [1], [2], [3]]
