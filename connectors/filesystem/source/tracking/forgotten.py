"""The split that stands for all forgotten files, so that a backfill knows of the gap."""

import json
from datetime import UTC, datetime

from tailrace.connectors import History, NoRows, Reader, Split, without_secrets
from tailrace.connectors.filesystem.source.tracking.inputs import Inputs

# No file's split has this id: theirs all hold a '#'.
FORGOTTEN_ID = "forgotten-files"


def forgotten_split(name: str) -> Split:
    """The split to add when the first file is forgotten. Its position says which, and when."""
    first = without_secrets(name) if "://" in name else name
    position = {"first": first, "on": datetime.now(UTC).date().isoformat()}
    return Split(FORGOTTEN_ID, json.dumps(position).encode())


def forgotten_history(split: Split, inputs: Inputs) -> History:
    """The history of the forgotten files, which is all missing."""
    position = json.loads(split.position)
    first = f"{inputs.url_of(position['first'])}, on {position['on']}"
    return History(None, f"Files were deleted and then forgotten. The first was {first}.")


class ForgottenReader(Reader):
    """The reader of that split, which has no records."""

    def __init__(self, split: Split) -> None:
        self._position = split.position

    def poll(self, max_records: int) -> NoRows:
        return NoRows.ENDED

    def position(self) -> bytes:
        return self._position
