"""Bases for sources that are sent their records, and hold the only copy once they acknowledge."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from tailrace.connectors.api.source import OptionsT, Source
from tailrace.dataflow.storage.folder import Folder


class PushSource(Source[OptionsT]):
    """A source that acknowledges records to their senders, and keeps them in `runtime.folder`.

    A drain reads all that it has accepted, and a delete is refused while any record is unread.
    """

    @abstractmethod
    def stop_accepting(self) -> None:
        """Turn senders away. Called on the reading thread, which then polls until caught up."""

    @staticmethod
    @abstractmethod
    def count_unread(folder: Folder, positions: Sequence[bytes]) -> int:
        """How many records in the table's folder lie beyond the last checkpoint's `positions`.

        The controller calls it, with no source open. With no checkpoint, `positions` is empty.
        """


class ListeningSource(PushSource[OptionsT]):
    """A push source that listens on a port. A pipeline that reads only these can have replicas."""

    port_option: ClassVar[str] = "port"
    """The required option that holds the port. Replica i listens on that port + i."""

    @staticmethod
    @abstractmethod
    def listening_address(options: Mapping[str, str]) -> tuple[str, str]:
        """The URL scheme and the host that it listens on, such as ('https', '0.0.0.0').

        The controller calls it with the options as written. It expands `${env:...}` in the host.
        """

    @property
    def preview_harm(self) -> str | None:
        return "it would take its port, and acknowledge events that no pipeline then gets"
