"""The examples in docs/udfs.md give the results that it shows."""

import json

import pytest

from support.docs.manual import texts
from support.engine import Engine
from tailrace.compiler import compile_sql

FILES, SCRIPTS, RESULTS = (texts("docs/udfs.md", each) for each in ("python", "sql", "json"))


@pytest.mark.parametrize(("script", "result"), list(zip(SCRIPTS, RESULTS, strict=True)))
def test_an_example(inspect_in_process, tmp_path, script, result):
    files = {f"example_{number}.py": source for number, source in enumerate(FILES)}
    plan = compile_sql(script, filename="", base_folder="/", variables={}, udf_files=files)
    engine = Engine(plan, tmp_path)
    engine.end()
    rows = [row for batch in engine.committed["result"] for row in batch.to_pylist()]
    assert rows == [json.loads(line) for line in result.splitlines()]
