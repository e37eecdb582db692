"""Sources that accept records from senders, and so hold their only copy."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tailrace.dataflow.storage.folder import Folder


class Custodian(ABC):
    """A second base for such a source. A drain or a delete then leaves none of them unread."""

    @abstractmethod
    def stop_accepting(self) -> None:
        """Called on the reading thread, which then polls until the source has caught up."""

    @staticmethod
    @abstractmethod
    def count_unread(folder: Folder, positions: Sequence[bytes]) -> int:
        """The records in the table's folder beyond a checkpoint's positions, if it has any."""
