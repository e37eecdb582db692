"""Keeping local files from the machine's other users."""

import contextlib
import stat
from pathlib import Path


def make_private(path: Path) -> None:
    """Close a file or folder to other users, if it exists and this user may.

    Within a setgid folder the group keeps its access: that is how a folder is shared on purpose.
    """
    with contextlib.suppress(OSError):
        mode = stat.S_IMODE(path.stat().st_mode)
        is_shared = (mode | path.parent.stat().st_mode) & stat.S_ISGID
        closed = stat.S_IRWXO if is_shared else stat.S_IRWXO | stat.S_IRWXG
        if mode & closed and not mode & stat.S_ISVTX:  # Sticky, as /tmp is: everyone's.
            path.chmod(mode & ~closed)
