"""Names a folder of scripts so that every checkout of its repository gives the same name."""

import re
import socket
import subprocess
from pathlib import Path

from tailrace.dataflow.text import valid_text

_GIT_SECONDS = 10


def folder_id_of(folder: Path) -> str:
    """Return the git origin and the path within it, or else this host and the absolute path."""
    folder = folder.resolve()
    top = _git(folder, "rev-parse", "--show-toplevel")
    origin = top and _git(folder, "config", "--get", "remote.origin.url")
    if not (origin and folder.is_relative_to(top)):
        return _on_this_host(folder)
    if origin.startswith(("/", ".", "file://")):
        repository = Path(top, origin.removeprefix("file://")).resolve()
        return _on_this_host(repository / folder.relative_to(top))
    # The SSH and the HTTPS address give one name, and a token in the address is left out.
    address = origin.rpartition("@")[2].split("://")[-1].rstrip("/").removesuffix(".git")
    address = re.sub(r":\d+/" if "://" in origin else ":/?", "/", address, count=1)
    return valid_text(Path(address.lower(), folder.relative_to(top)).as_posix())


def _on_this_host(folder: Path) -> str:
    """Unrelated projects may have one path on different machines, as in containers."""
    return valid_text(f"{socket.gethostname()}:{folder}")


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, timeout=_GIT_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="surrogateescape").removesuffix("\n")
