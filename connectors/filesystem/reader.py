"""What every reader of a file does before it reads: make sure it is still the same file."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from tailrace.connectors import NoRows, Reader, Split
from tailrace.connectors.filesystem.files import Status
from tailrace.connectors.filesystem.inputs import Inputs
from tailrace.connectors.filesystem.position import Position, file_name

logger = logging.getLogger(__name__)


class FileReader(Reader):
    def __init__(
        self, inputs: Inputs, split: Split, columns: Sequence[str], metadata: Sequence[str]
    ) -> None:
        self._inputs = inputs
        self._name = file_name(split)
        self._position = Position.of(split)
        self._columns = list(columns)
        self._metadata = list(metadata)

    def position(self) -> bytes:
        return self._position.to_bytes()

    def _verified_status(self) -> Status | None:
        """None if the file is gone, and no row is lost with it."""
        inputs, position = self._inputs, self._position
        status = inputs.files.status(self._name)
        if status is None:
            is_untouched = not position.started and (position.begin, position.end) == (0, None)
            if not (position.drained or is_untouched):
                raise inputs.vanished(self._name)
            if not position.drained:
                logger.warning("%s was removed before it was read.", inputs.url_of(self._name))
                self._position = replace(position, drained=True)
        elif not status.unchanged_since(position.stamp):
            verified = inputs.verify(self._name, status, position, may_defer=True)
            stamp = status.stamp if verified else position.stamp
            self._position = replace(position, stamp=stamp, caught_up=False)
        return status

    def _no_more_for_now(self) -> NoRows:
        return NoRows.CAUGHT_UP if self._inputs.options.watch else NoRows.ENDED
