"""docs/sql.md says what the compiler does."""

import re
from pathlib import Path

import pytest

from support.sql_cases import compile_script
from tailrace.compiler import limits

PAGE = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()
EXAMPLES = re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_an_example_compiles(number):
    trips = EXAMPLES[0].partition(";")[0] + ";" if number else ""
    assert compile_script(trips + EXAMPLES[number]).nodes[-1].HasField("sink")


def test_the_limits_are_those_in_force():
    stated = re.findall(r"\| ([\d,]+) \|", PAGE.partition("## Limits")[2])
    in_force = [
        f"{limit:,}"
        for name, limit in vars(limits).items()
        if name.isupper() and name != "PYTHON_FRAMES"
    ]
    assert stated == in_force
