"""Checks of a local destination that change nothing in it."""

import errno
import os
from pathlib import Path

from tailrace.dataflow.storage.folder import naming_errors


def check_can_write(folder: Path) -> None:
    """Raise unless files can be made in this folder, once it and its parents have been created."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    with naming_errors("write to", str(folder)):
        if not nearest.is_dir():
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
