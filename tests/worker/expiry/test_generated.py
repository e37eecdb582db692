"""Generated queries under a TTL, against DuckDB, through restarts and rescales.

A key's rows between two long silences are one life. A result must be the batch answer, or else
the batch answer with each life as a key of its own. Nothing in between will do.
"""

import itertools
import random
from collections import Counter
from dataclasses import dataclass

import duckdb
import pyarrow as pa
import pytest

from support.soak import soak_all_but
from tailrace.compiler.explain import explain

TTL, STEP_DAYS, SILENT_STEPS = "SET state_ttl = '25 days';", 10, 3
_RANKED = "SELECT k, w, v FROM {0} QUALIFY row_number() OVER (PARTITION BY k ORDER BY v, w)"
# Each query gives k, w and v, with the columns that tell its rows apart.
SUMMARIES = [
    ("SELECT k, count(*) AS w, sum(v) AS v FROM {0} GROUP BY k", "k"),
    ("SELECT k, 0 AS w, max(w) AS v FROM {0} GROUP BY k", "k"),
    ("SELECT k, w, count(*) + min(v) AS v FROM {0} GROUP BY k, w", "k, w"),
    ("SELECT k, count(DISTINCT w) AS w, count(*) AS v FROM {0} GROUP BY k", "k"),
    ("SELECT k, count(DISTINCT w) AS w, sum(DISTINCT v) AS v FROM {0} GROUP BY k", "k"),
    ("SELECT k, 1 AS w, count(*) AS v FROM (SELECT DISTINCT k, w FROM {0}) GROUP BY k", "k"),
    (f"{_RANKED} = 1", "k"),
    (f"{_RANKED} <= 2", ""),
    ("SELECT k, w, sum(v) OVER (PARTITION BY k) AS v FROM {0}", ""),
]
JOINS = [
    "SELECT a.k, a.w, b.v FROM {0} a LEFT JOIN {1} b ON a.k = b.k AND a.w <= b.w",
    "SELECT b.k, b.w, a.v FROM {0} a RIGHT JOIN {1} b ON a.k = b.k",
    "SELECT coalesce(a.k, b.k) AS k, a.w, b.v FROM {0} a FULL JOIN {1} b ON a.k = b.k",
    "SELECT k, w, v FROM {0} a ANTI JOIN {1} b ON a.k = b.k",
]
ROW_BY_ROW = [
    "SELECT k, w, v FROM {0} WHERE random() < 2",
    "SELECT k, w, same(CAST(v AS BIGINT)) AS v FROM {0}",
    "SELECT k, w, v + 1 AS v FROM {0}",
]
OTHER_KEY = ("SELECT w AS k, count(*) AS w, sum(v) AS v FROM {0} GROUP BY w", "k")


@dataclass
class Query:
    first: str
    """Over the tables."""
    rest: str
    """Over `{0}`, the result of that."""
    unique: str
    is_join: bool

    @classmethod
    def generate(cls, pick):
        table = pick.choice(["t"] * 6 + ["changes", "keyed"])
        if is_join := pick.random() < 0.3:
            sides = pick.sample([table, pick.choice(["u"] * 4 + ["changes"])], 2)
            first, unique = pick.choice(JOINS).format(*sides), ""
        else:
            first, unique = pick.choice(SUMMARIES)
            first = first.format(table)
        rest = "SELECT * FROM {0}"
        for _ in range(pick.choice([0, 1, 1, 2])):
            later = [*SUMMARIES, OTHER_KEY, *((each, unique) for each in ROW_BY_ROW * 2)]
            step, unique = pick.choice(later)
            rest = step.format(f"({rest})")
        return cls(first, rest, unique, is_join)

    @property
    def sql(self):
        return self.rest.format(f"({self.first})")


class Model:
    """The rows so far, and what DuckDB makes of them."""

    def __init__(self):
        self.rows = {"t": [], "u": [], "changes": [], "keyed": []}
        """Each with the step in which it came."""
        self._database = duckdb.connect()
        self._database.execute("CREATE MACRO same(n) AS n")

    def answer(self, sql, by=()):
        """`by` has the places of a key. Its first column gains 100 times the number of its life."""
        lives = self._lives(by)
        for name, rows in self.rows.items():
            columns = [[row[place] for row in rows] for place in range(3)]
            for place in by[:1]:
                columns[place] = [r[place] + 100 * lives[_key(r, by), r[3]] for r in rows]
            arrays = [pa.array(each, pa.int64()) for each in columns]
            self._database.register(name, pa.table(arrays, ["k", "w", "v"]))
        return self._database.sql(sql).fetchall()

    def live_keys(self, by, step):
        """The keys that have not expired, as `answer` has them."""
        return {
            (key[0] + 100 * life, *key[1:])
            for (key, seen), life in self._lives(by).items()
            if step - seen < SILENT_STEPS
        }

    def _lives(self, by):
        """By a key and a step in which it came: the step in which that life began."""
        seen = sorted({(_key(row, by), row[3]) for rows in self.rows.values() for row in rows})
        lives = {seen[0]: seen[0][1]}
        for before, now in itertools.pairwise(seen):
            is_new = before[0] != now[0] or now[1] - before[1] >= SILENT_STEPS
            lives[now] = now[1] if is_new else lives[before]
        return lives


def _key(row, by):
    return tuple(row[place] for place in by)


def is_by_lives(got, query, key, model, step):
    """Whether the rows are those of steps that all forget a key together."""
    if query.is_join:  # What it has sent stays, and the steps after it keep their state.
        merged = query.rest.format(f"(SELECT k % 100 AS k, w, v FROM ({query.first}))")
        return got == Counter(model.answer(merged, (0,)))
    for by in ((0,), (0, 1), (1,)):
        rows, live = model.answer(query.sql, by), model.live_keys(by, step)
        lives = {(k % 100, *rest) for k, *rest in rows}
        current = Counter((r[0] % 100, *r[1:]) for r in rows if r[: len(by)] in live)
        if not key and got == current:
            return True
        # A sink with a key keeps an expired key's row until another replaces it.
        has_all_keys = {row[0] for row in got} == {row[0] for row in lives}
        if key and current <= got and set(got) <= lives and has_all_keys:
            return True
    return False


def feed(job, model, pick, step, ids):
    """Some keys fall silent for long enough to expire, and come back."""
    for table in pick.sample(job.tables, len(job.tables)):
        held, rows = model.rows[table], []
        for k in (k for k in range(5) if pick.random() < 0.4 / len(job.tables) + 0.4 * (k == 0)):
            for _ in range(pick.randint(1, 3)):
                v = next(ids) if table == "keyed" else pick.randrange(6)
                held.append((k, pick.randrange(3), v, step))
                rows.append((*held[-1][:3], 1))
        if table in ("t", "u"):
            rows = [row[:3] for row in rows]
        else:
            rows += [(*held.pop(pick.randrange(len(held)))[:3], -1) for _ in held[4::4]]
        for part in filter(None, (rows[: len(rows) // 2], rows[len(rows) // 2 :])):
            job.add(*part, table=table).flush(lambda _: pick.random() < 0.5)


@pytest.mark.parametrize("seed", soak_all_but(range(400), *range(14)))
def test_a_result_is_the_batch_answer_over_whole_lives(start, seed):
    pick, model, ids = random.Random(seed), Model(), itertools.count()
    query = Query.generate(pick)
    key = pick.choice([query.unique, query.unique, ""])
    job = start(query.sql, key, TTL)
    expires, all_expires = "forgets" in (shown := explain(job.plan)), "never" not in shown
    print(query.sql, key, shown, sep="\n")
    for step in range(10):
        feed(job, model, pick, step, ids)
        got = Counter(job.rows())
        if step in (5, 9) and any(model.rows.values()):
            is_exact = got == Counter(model.answer(query.sql))
            assert is_by_lives(got, query, key, model, step) if expires else is_exact
        keys = [row[: len(query.unique.split())] for row in got.elements()]
        assert not query.unique or len(keys) == len(set(keys))
        if pick.random() < 0.2:
            job.restart(pick.randint(1, 3))
        job.wait(STEP_DAYS)
    assert (job.wait(STEP_DAYS * SILENT_STEPS).state_rows == 0) == all_expires
