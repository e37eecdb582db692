"""The kinds of function, and the values that pass in and out of them."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import pytest

import tailrace
from tailrace.dataflow.errors import RowError, TailraceError

CLASSES = """
@dataclasses.dataclass
class Point:
    x: float
    tags: list[str]
class Pair(typing.TypedDict):
    at: Point | None
"""


@pytest.mark.parametrize(
    ("annotation", "argument", "seen", "stored"),
    [
        ("int", "7::TINYINT", "7", 7),
        ("float", "1.5", "1.5", 1.5),
        ("str", "'é'", "'é'", "é"),
        ("bytes", "'a'::BLOB", "b'a'", b"a"),
        ("bool", "true", "True", True),
        ("dt.date", "'2024-02-29'", "dt.date(2024, 2, 29)", dt.date(2024, 2, 29)),
        ("decimal.Decimal", "1.10", "decimal.Decimal('1.1')", Decimal("1.1")),
        (
            "dt.datetime",
            "TIMESTAMPTZ '2024-01-01 02:00:00+02'",
            "dt.datetime(2024, 1, 1, tzinfo=dt.UTC)",
            dt.datetime(2024, 1, 1),
        ),
        ("list[float]", "[1, NULL]", "[1.0, None]", [1.0, None]),
        ("dict[str, int]", "MAP {'a': 1}", "{'a': 1}", [("a", 1)]),
        ("dict", "'{\"a\": [1]}'", "{'a': [1]}", '{"a":[1]}'),
        ("Point", "{'tags': ['t'], 'X': 1, 'z': 0}", "Point(1.0, ['t'])", {"x": 1, "tags": ["t"]}),
        (
            "list[Pair]",
            "[{'at': {'x': 1, 'tags': ['t']}}]",
            "[{'at': Point(1.0, ['t'])}]",
            [{"at": {"x": 1, "tags": ["t"]}}],
        ),
        ("typing.Optional[Point]", "NULL", "None", None),
    ],
)
def test_a_value_passes_in_and_out(start, annotation, argument, seen, stored):
    source = f"""{CLASSES}
@tailrace.udf
def same(value: {annotation}) -> {annotation}:
    assert value == {seen} and type(value) is type({seen})
    return value
"""
    assert start(f"SELECT same({argument}) FROM t", source).add(("a", 1)).rows() == [(stored,)]


def test_null_reaches_only_an_optional_parameter(start):
    source = """
    @tailrace.udf
    def label(k: str | None, v: int, end: str = "!", *more: int) -> str: return f"{k}{v}{end}{more}"
    """
    job = start("SELECT label(k, v), label(k, 0, '?', v, 2) FROM t", source)
    assert job.add((None, 1), ("a", None)).rows() == [("None1!()", "None0?(1, 2)"), (None, None)]


@pytest.mark.parametrize(
    ("annotation", "result", "problem"),
    [
        ("int", "1.5", r"1.5 \(float\), which is not an int"),
        ("int", "True", "not an int"),
        ("int", "2**63", "out of range"),
        ("float", "'1'", "not a float"),
        ("str", "b'a'", "not a str"),
        ("str", "'\\ud800'", "cannot be stored"),
        ("bytes", "'a'", "not bytes"),
        ("bool", "1", "not a bool"),
        ("dt.date", "dt.datetime.now()", "not a date"),
        ("dt.datetime", "5", "not a datetime"),
        ("decimal.Decimal", "decimal.Decimal(1) / 3", r"does not fit DECIMAL\(38,9\)"),
        ("list[str]", "'abc'", "not a list"),
        ("list[int]", "[1, 2.5]", "not an int"),
        ("Point", "{'y': 1}", "not a struct of x, tags"),
        ("dict", "{'a': {1}}", "not JSON"),
        ("int", "__import__('sys').exit(3)", "SystemExit: 3"),
    ],
)
def test_a_wrong_result_names_its_row(start, annotation, result, problem):
    source = f"{CLASSES}\n@tailrace.udf\ndef f(v: int) -> {annotation}: return {result}"
    with pytest.raises(RowError, match=f"{problem}.*\n  The row: table t"):
        start("SELECT f(v) FROM t", source).add(("a", 1))


def test_a_value_that_python_cannot_hold_names_its_row(start):
    source = "@tailrace.udf\ndef f(day: dt.date) -> int: return day.year"
    job = start("SELECT f(make_date(v, 1, 1)) FROM t", source, "SET on_error = 'reject';")
    assert job.add(("a", 20000), ("a", 2000)).rows() == [(2000,)]
    assert len(job.rejects) == 1


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        ("v[1:]", "a batch of length 1 for one of length 2"),
        ("pc.multiply(v, 1.0)", "an array of double, but declares returns=int8"),
        ("7", "not an array"),
        ("pc.multiply(v, 100)", '(?s)out of range.*"v":2'),
        ("[0.5] * len(v)", "not an int"),
    ],
)
def test_a_wrong_batch_fails(start, result, problem):
    source = f"@tailrace.udf(returns=pa.int8())\ndef f(v: pa.Array): return {result}"
    with pytest.raises(TailraceError, match=problem):
        start("SELECT f(v) FROM t", source).add(("a", 1), ("a", 2))


@pytest.mark.parametrize("result", ["v.to_numpy()", "pa.chunked_array([v])", "v.to_pylist()"])
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_batch_may_come_back_in_other_forms(start, kind, result):
    source = f"@tailrace.udf(returns=pa.int8())\n{kind} f(v: pa.Array): return {result}"
    assert start("SELECT f(v) FROM t", source).add(("a", 1), ("a", 2)).rows() == [(1,), (2,)]


def test_async_calls_overlap_up_to_their_bound_and_keep_their_order(start):
    source = """
    @tailrace.udf(concurrency=5)
    class Slow:
        def __init__(self):
            self.loop, self.active, self.most = asyncio.get_running_loop(), 0, 0
        async def __call__(self, v: int) -> list[int]:
            self.active += 1
            self.most = max(self.most, self.active)
            await asyncio.sleep(v % 3 / 1000)
            self.active -= 1
            return [v, self.most]
    """
    job = start("SELECT slow(v) AS s FROM t", source).add(*(("a", v) for v in range(40)))
    job.checkpoint()
    results = job.committed["result"][0].column(0).to_pylist()
    assert [v for v, _ in results] == list(range(40))
    assert max(most for _, most in results) == 5


def test_an_async_call_times_out(start):
    source = """
    @tailrace.udf(timeout="50ms")
    async def nap(v: int) -> int:
        if v < 0: raise SystemExit
        return await asyncio.sleep(v, v)
    """
    with pytest.raises(RowError, match=r'(?s)timed out after 0.05 s.*"v":60'):
        start("SELECT nap(v) FROM t", source).add(("a", 0), *[("a", 60)] * 5000)
    job = start("SELECT nap(v) FROM t", source, "SET on_error = 'reject';")
    assert job.add(("a", 60), ("a", -1), ("a", 0)).rows() == [(0,)]
    assert len(job.rejects) == 2


def test_a_class_is_built_once_for_all_of_a_workers_tasks(start):
    source = """
    built = []
    @tailrace.udf
    class Model:
        def __init__(self): built.append(self)
        def __call__(self) -> int: return len(built)
    """
    job = start("SELECT model() FROM t", source, parallelism=3)
    assert job.add(("a", 1)).add(("a", 1), ("a", 1)).rows() == [(1,)] * 3


def test_an_aggregate_takes_columns_side_by_side_and_follows_retractions(start):
    source = """
    @tailrace.udaf
    def pairs(ks: list[str], vs: list[float | None], glue: str) -> str:
        return glue.join(f"{k}{v}" for k, v in zip(ks, vs, strict=True))
    @tailrace.udaf(returns=pa.int64())
    def most(vs: pa.Array): return pc.max(vs).as_py()
    """
    job = start("SELECT pairs(k, v, '+' ORDER BY k DESC), most(v) FROM changes", source)
    job.change(("a", 1, 1), ("b", None, 1), (None, 3, 1), ("c", 4, 1))
    assert job.rows() == [("c4.0+bNone+a1.0", 4)]
    job.restart(2)
    assert job.change(("c", 4, -1)).rows() == [("bNone+a1.0", 3)]


def test_pipelines_in_one_process_keep_their_own_functions(start):
    source = "@tailrace.udf\ndef f(v: int) -> int: return v + {}"
    jobs = [start("SELECT f(v) FROM t", source.format(step)) for step in (1, 2)]
    assert [job.add(("a", 0)).rows() for job in jobs] == [[(1,)], [(2,)]]


def test_decorated_functions_stay_plain_python_and_the_import_stays_light():
    assert tailrace.udf(lambda n: n + 1)(1) == 2
    assert tailrace.udaf(name="longest")(lambda values: max(values))([1, 3]) == 3
    heavy = "import sys, tailrace; print({'pyarrow', 'numpy', 'httpx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", heavy], text=True) == "set()\n"
