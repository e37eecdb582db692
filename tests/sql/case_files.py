"""The files in cases/.

    -- case: its name
    -- append-only            or `-- updating`: what kind of result the compiler must give it
    the script
    -- batch                  optional: the query that DuckDB answers, if it is not the script
    the query
    -- no rows                optional: the answer is meant to be empty
    -- only at the end        optional: DuckDB fails on some of the rows that are later retracted

The tables are in case_tables.py, and `tumbled` and `hopped` in support/harnesses/sql_cases.py.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from sql.case_tables import final_rows
from sql.trial import batch_answer
from support.harnesses.sql_cases import read_cases

# `make soak` runs every case in every way, which takes minutes.
IS_THOROUGH = bool(os.environ.get("THOROUGH_SQL"))
_IS_UPDATING = {"-- append-only": False, "-- updating": True}


@dataclass(frozen=True)
class Case:
    name: str
    is_updating: bool
    script: str
    batch_query: str
    is_empty: bool
    is_checked_early: bool

    def answer(self):
        return batch_answer(self.batch_query, final_rows())

    def inserting(self, sink, options, column_count):
        """The script, with its query written to a new table."""
        definitions, _, query = self.script.rpartition(";")
        names = ", ".join(f"c{number}" for number in range(column_count))
        return f"""{definitions};
            CREATE TABLE {sink} WITH ({options});
            INSERT INTO {sink} ({names}) {query};"""


def _case(name, text):
    kind, _, text = text.partition("\n")
    text, is_final, _ = text.partition("-- only at the end")
    text, is_empty, _ = text.partition("-- no rows")
    script, _, batch_query = text.partition("-- batch")
    return Case(
        name, _IS_UPDATING[kind], script, batch_query or script, bool(is_empty), not is_final
    )


CASES = [
    _case(f"{path.stem}: {each.id}", each.values[0])
    for path in sorted((Path(__file__).parent / "cases").glob("*.sql"))
    for each in read_cases(path)
]
