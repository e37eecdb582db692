"""Mistakes in a call or in a file are found before anything runs."""

import pytest

from support.harnesses.udfs import plan_of
from tailrace.compiler import CompileError
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.udfs import inspection
from tailrace.protos.udf_pb2 import UdfFile

FUNCTIONS = """
@tailrace.udf
def twice(n: int) -> int: return 2 * n
@tailrace.udaf
def total(values: list[int], start: int = 0) -> int: return sum(values, start)
"""


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("SELECT 1 + »twice(v, v) FROM t", "takes 1 argument, but is given 2"),
        ("SELECT twice(»k) FROM t", "takes int for 'n', but this is VARCHAR"),
        ("SELECT twice(»1.5) FROM t", "DECIMAL"),
        ("SELECT twice(»n := 1) FROM t", "takes no named arguments"),
        ("SELECT »twise(v) FROM t", "Did you mean 'twice'"),
        ("SELECT »upper(twice(v)) FROM t", "upper"),
        ("SELECT »total() FROM t", "takes 1 to 2 arguments"),
        ("SELECT total(»k) FROM t", "takes int for 'values'"),
        ("SELECT total(v, »v) FROM t", "takes a constant"),
        ("SELECT v FROM t WHERE »total(v) > 0", "not allowed in WHERE"),
        ("SELECT list_transform([v], lambda x: »twice(x)) FROM t", "in a lambda"),
        ("SELECT try(»twice(v)) FROM t", "TRY cannot catch"),
        ("SELECT v FROM t ORDER BY v LIMIT »twice(1)", "cannot be called for"),
        ("SELECT lag(v, »twice(1)) OVER (ORDER BY k) FROM t", "cannot be called"),
        ("SELECT 1 FROM t a LEFT JOIN t b ON »twice(a.v) > b.v", "a join that is not inner"),
    ],
)
def test_a_mistake_in_a_call_is_pointed_at(inspect_in_process, query, problem):
    with pytest.raises(CompileError, match=problem) as caught:
        plan_of(query.replace("»", ""), FUNCTIONS)
    assert caught.value.column == len("INSERT INTO result ") + query.index("»") + 1


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("def f(:", r"Cannot import udfs.py: SyntaxError.*udfs.py line 2"),
        ("\nx = 1\nimport absent", r"No module named 'absent' \(udfs.py line 3\)"),
        ("raise SystemExit(0)", "SystemExit"),
        ("@tailrace.udf\ndef f(n) -> int: ...", "line 2: .* annotation on its parameter 'n'"),
        ("@tailrace.udf\ndef f(n: int): ...", "annotation on its result"),
        ("@tailrace.udf\ndef f(n: 'Absent') -> int: ...", "cannot be read"),
        ("@tailrace.udf\ndef f(n: set) -> int: ...", "set has no SQL type"),
        ("@tailrace.udf\ndef f(n: int | str) -> int: ...", "union"),
        ("@tailrace.udf\ndef f(n: int) -> list: ...", "whole type"),
        ("@tailrace.udf\ndef f(n: pa.Array) -> pa.Array: ...", "returns="),
        ("@tailrace.udf(returns=int)\ndef f(n): ...", "needs an Arrow type"),
        ("@tailrace.udf(timeout=1)\ndef f(n: int) -> int: ...", "is not async"),
        ("@tailrace.udf(concurrency=0)\nasync def f(n: int) -> int: ...", "above 0.*line 2"),
        ("@tailrace.udaf\ndef f(n: int) -> int: ...", r"list\[int\]"),
        ("@tailrace.udf\nclass F: ...", "__call__"),
        ("@tailrace.udf\ndef coalesce(n: int) -> int: ...", "SQL's syntax"),
        (FUNCTIONS + "@tailrace.udf\ndef Twice() -> int: ...", "Two functions are called twice"),
    ],
)
def test_a_mistake_in_a_file_is_named(inspect_in_process, source, problem):
    with pytest.raises(UsageError, match=problem):
        plan_of("SELECT v FROM t", source)


def test_an_import_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(inspection, "TIME_LIMIT_SECONDS", 0.5)
    with pytest.raises(UsageError, match=r"loop.py: it did not finish in 0.5 s"):
        inspection.inspect_files([UdfFile(name="loop.py", source="while True: pass")])
