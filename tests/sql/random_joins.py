"""Seeded queries for the optimiser: with comma joins, ORs across joins, and many filters."""

from sql.random_queries import COLUMNS, RandomQuery
from sql.random_tables import MOST_EVENTS

_EQUALITIES = ("{0}v = {1}v", "{0}v = {1}w", "{0}v + 1 = {1}v", "{0}k = {1}k AND {0}v = {1}w")


def query_for(seed, pick):
    """Every third seed is for the optimiser."""
    return (RandomQuery if seed % 3 else RandomJoins)(pick)


class RandomJoins(RandomQuery):
    def _operators(self):
        return super()._operators() | {self._filter: 7, self._comma_join: 6, self._join_total: 3}

    def _test(self, table=""):
        v, w = f"{table}v", f"{table}w"
        return self._one(
            *[super()._test(table)] * 3,
            f"{v} IN (0, 1, 3)",
            f"NOT {w} BETWEEN 1 AND 2",
            f"{v} < 3",
            f"({v} > 0 AND {w} = 1 OR {v} < 2 AND {w} = 0)",
        )

    def _partner(self, rows):
        """Often the same rows again."""
        is_small = rows.size <= 2 * MOST_EVENTS
        return rows if is_small and self._pick.random() < 0.4 else super()._partner(rows)

    def _link(self):
        return self._one(super()._link(), super()._link(), self._match("l.", "r."))

    def _match(self, ours, theirs):
        """An equality, which may be in each branch of an OR."""
        equal = self._one(*_EQUALITIES).format(ours, theirs)
        branches = [f"{equal} AND {self._test(ours)} AND {self._test(theirs)}" for _ in range(2)]
        return self._one(equal, equal, f"({' OR '.join(branches)})")

    def _comma_join(self, rows):
        """Three or four tables, in an order that their conditions do not follow."""
        if rows.size > 2 * MOST_EVENTS:
            return self._aggregate(rows)
        steps = [rows, *(self._step(0) for _ in range(self._one(2, 2, 3)))]
        names = [f"t{number}." for number in range(len(steps))]
        tests = [self._match(names[n], self._one(*names[:n])) for n in range(1, len(names))]
        one, other = self._pick.sample(names, 2)
        extras = (f"{one}w <= {other}w", f"{one}v * {other}w < 4", f"{one}w = {other}v")
        tests += self._pick.sample(
            [*extras, self._test(one), self._test(other)], self._one(0, 1, 2)
        )
        tables = [f"{step.name} {name[:-1]}" for step, name in zip(steps, names, strict=True)]
        items = ", ".join(f"{self._one(*names)}{column} AS {column}" for column in COLUMNS)
        listed, tested = (self._pick.sample(each, len(each)) for each in (tables, tests))
        sql = f"SELECT {items} FROM {', '.join(listed)} WHERE {' AND '.join(tested)}"
        return self._add(sql, 4 * rows.size, rows.has_times)

    def _join_total(self, rows):
        """An aggregate of a join with a table that the compiler knows to be small."""
        small = "(VALUES (0, 1), (1, 1), (1, 2), (3, NULL), (NULL, 2)) d (v, w)"
        sides = self._pick.sample([small, f"{rows.name} f"], 2)
        joined = f"{sides[0]} {self._one('', 'LEFT')} JOIN {sides[1]} ON f.v = d.v"
        total = self._one("count(*)", "count(f.w)", "sum(f.w)", "min(f.w)")
        items = f"min(f.k) AS k_, {total}::BIGINT AS v_, d.w::BIGINT AS w_, max(f.x) AS x_"
        grouped = f"SELECT {items}, max(f.ts) AS ts_, avg(f.w) AS shown FROM {joined} GROUP BY d.w"
        return self._add(self._renamed(grouped), 3, False, ("shown",))
