"""The metadata database, a statement at a time.

Both stores pass each statement to `perform`, which may delay or fail it. SQL is too slow for a
thousand runs, so most use the one in memory.
"""

from functools import partial


def directly(label, operation):
    return operation()


class FaultyDatabase:
    """A real database whose queries and statements go through `perform`."""

    def __init__(self, database, perform):
        self._database, self._perform = database, perform
        self.transaction = database.transaction

    def rows(self, query):
        return self._perform("query", partial(self._database.rows, query))

    def execute(self, statement):
        return self._perform("statement", partial(self._database.execute, statement))
