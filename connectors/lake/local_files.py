"""Local files that survive a power cut. Neither table library syncs what it writes."""

import io
import os
from pathlib import Path

from tailrace.connectors import make_folder, sync_folder


class SyncedFile(io.BufferedWriter):
    """A new file, which is durable once it is closed."""

    def __init__(self, path: Path, mode: str = "w") -> None:
        make_folder(path.parent)
        super().__init__(io.FileIO(path, mode))
        self._folder = path.parent

    def close(self) -> None:
        if self.closed:
            return
        try:
            self.flush()
            os.fsync(self.fileno())
        finally:
            super().close()
        sync_folder(self._folder)
