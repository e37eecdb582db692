"""A transactional sink that stages files and publishes them by name, as the file sink does."""

from tailrace.dataflow.errors import TailraceError


class Sink:
    """A simulated transactional sink."""

    def __init__(self, data, trace):
        self.staged = {}
        self.published = set()
        self._data, self._trace = data, trace

    def stage(self, ticket, attempt, lineage, rows):
        """`rows` is a range of offsets for each split."""
        self.staged[ticket] = (attempt, lineage, rows)

    def commit(self, ticket):
        if ticket in self.published:
            self._trace.reach("ticket committed again", ticket)
            return
        if ticket not in self.staged:
            raise TailraceError(f"The ticket {ticket} is neither staged nor committed.")
        _, lineage, rows = self.staged.pop(ticket)
        self.published.add(ticket)
        self._data.published(ticket, lineage, rows)

    def discard_staged(self, attempt):
        for ticket, (staged_by, _, _) in list(self.staged.items()):
            if staged_by < attempt:
                self._trace.reach("staged rows discarded", ticket)
                del self.staged[ticket]
