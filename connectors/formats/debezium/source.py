"""The base of sources whose format can be Debezium's."""

from typing import TypeVar

from tailrace.connectors import Source
from tailrace.connectors.formats.options import DebeziumOptions

OptionsT = TypeVar("OptionsT", bound=DebeziumOptions)


class DebeziumCapableSource(Source[OptionsT]):
    """A source whose changes, if it emits any, follow the rules of Debezium's events."""

    @property
    def emits_revisions(self) -> bool:
        return self.emits_changes

    @property
    def can_truncate(self) -> bool:
        return self.emits_changes

    @property
    def moves_values(self) -> bool:
        return self.can_truncate and not self.options.debezium_whole_rows
