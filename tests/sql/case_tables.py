"""The tables that the cases query. All have the columns of support/harnesses/sql_cases.py.

t, other   new rows, out of order by up to the watermark's delay
plain      new rows in any order, with no watermark
nothing    no rows
changes    inserts and deletes, with no key
keyed      changes by the key `id`, which lack their old rows and are partly delivered twice
outliers   changes, in which every huge value, NaN and infinity is deleted before the end
"""

import math
import random
import re
from datetime import timedelta
from functools import cache

import pyarrow as pa

from sql.inputs import Input
from support.harnesses.sql_cases import COLUMNS, table_rows
from tailrace.dataflow.changes.changelog import WEIGHT

_DELAY_SECONDS = 4
_WATERMARK = f"WATERMARK FOR ts AS ts - INTERVAL '{_DELAY_SECONDS}' SECOND"
_CHANGES = "format = 'debezium_json'"
_DECLARATIONS = {
    name: f"CREATE TABLE {name} ({columns}) WITH (connector = 'filesystem', {options});\n"
    for name, columns, options in [
        ("t", f"{COLUMNS}, {_WATERMARK}", "path = 't.parquet'"),
        ("other", f"{COLUMNS}, {_WATERMARK}", "path = 'other.parquet'"),
        ("nothing", f"{COLUMNS}, {_WATERMARK}", "path = 'nothing.parquet'"),
        ("plain", COLUMNS, "path = 'plain.parquet'"),
        ("changes", COLUMNS, f"path = 'changes.json', {_CHANGES}"),
        ("outliers", COLUMNS, f"path = 'outliers.json', {_CHANGES}"),
        ("keyed", f"id INT PRIMARY KEY, {COLUMNS}", f"path = 'keyed.json', {_CHANGES}"),
    ]
}
_OUTLIERS = [1e300, math.nan, math.inf, -math.inf, 1e18, 5e-324]
_ROW_COUNT = 64


def with_tables(script):
    """Only those that it names, since each takes time to compile."""
    words = set(re.findall(r"\w+", script.lower()))
    return "".join(sql for name, sql in _DECLARATIONS.items() if name in words) + script


@cache
def inputs():
    pick, schema = random.Random(0), table_rows()["t"].schema
    rows = {name: table.to_pylist()[:_ROW_COUNT] for name, table in table_rows().items()}

    def arriving(name):
        delayed = timedelta(seconds=_DELAY_SECONDS)
        return sorted(rows[name], key=lambda row: row["ts"] + delayed * pick.random())

    def table(events, schema=schema, **options):
        return Input(pa.RecordBatch.from_pylist(events, schema), **options)

    ordinary, weighted = rows["plain"][:40], schema.append(WEIGHT)
    extreme = [
        row | {"x": x, "big": 2**59} for row, x in zip(rows["t"], _OUTLIERS * 2, strict=False)
    ]
    return {
        "t": table(arriving("t")),
        "other": table(arriving("other")),
        "nothing": table([]),
        "plain": table(rows["plain"]),
        "changes": table(_changes(pick, ordinary + ordinary[:10], ordinary[5:25]), weighted),
        "outliers": table(_changes(pick, ordinary + extreme, extreme), weighted),
        "keyed": table(
            _keyed_changes(pick, rows["other"]),
            weighted.insert(0, pa.field("id", pa.int32())),
            has_key=True,
        ),
    }


@cache
def final_rows():
    return {name: each.rows_after(len(each)) for name, each in inputs().items()}


def _changes(pick, inserted, deleted):
    events = [row | {WEIGHT.name: 1} for row in pick.sample(inserted, len(inserted))]
    for row in deleted:
        first = next(n for n, event in enumerate(events) if event == row | {WEIGHT.name: 1})
        events.insert(pick.randint(first + 1, len(events)), row | {WEIGHT.name: -1})
    return events


def _keyed_changes(pick, rows):
    events = [
        {"id": pick.randrange(16), **(row if weight > 0 else {}), WEIGHT.name: weight}
        for row, weight in zip(rows, pick.choices([1, 1, 1, -1], k=len(rows)), strict=True)
    ]
    return events[:40] + events[30:]
