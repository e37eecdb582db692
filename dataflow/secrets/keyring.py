"""The keys that secrets are sealed with. None of them is kept beside the data.

The default comes from the server's token, which all the controllers of a database already share.
A file remembers each such key, so that what was sealed before a change of token still opens.
"""

import contextlib
import hashlib
import os
import re
from functools import cache
from pathlib import Path

from tailrace.dataflow.errors import storage_error

TOKEN_VARIABLE = "TAILRACE_TOKEN"
KEY_VARIABLE = "TAILRACE_SECRET_KEY"
OLD_KEY_VARIABLE = "TAILRACE_OLD_SECRET_KEY"

_KEY_BYTES = 64
_STORED_KEY = re.compile(rf"^[0-9a-f]{{{2 * _KEY_BYTES}}}$", re.MULTILINE)


def config_folder() -> Path:
    """The folder, private to this user, that holds the token and the keys."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "tailrace")


def known_keys() -> tuple[bytes, ...]:
    """Every key that this process has. The first is the one to seal with."""
    folder = None
    with contextlib.suppress(RuntimeError):  # A container's user may have no home.
        folder = config_folder()
    names = (KEY_VARIABLE, OLD_KEY_VARIABLE, TOKEN_VARIABLE)
    return _keys(folder, *(os.environ.get(name, "").strip() for name in names))


@cache
def _keys(folder: Path | None, given: str, old: str, token: str) -> tuple[bytes, ...]:
    token = token or _read(folder, "token").strip()
    found = [_derived(phrase) for phrase in (given, token) if phrase]
    remembered = _remembered(folder)
    if not given and (found[0] not in remembered if found else not remembered):
        key = found[0] if found else os.urandom(_KEY_BYTES)
        _remember(folder, key)
        # Of two processes that make the first key at once, both take the one that came first.
        remembered = _remembered(folder) or [key]
    return (*found, *remembered, *([_derived(old)] if old else []))


def _derived(phrase: str) -> bytes:
    """Derive a key from a phrase, slowly on purpose: a user may have chosen the phrase."""
    salt = b"tailrace secrets"
    return hashlib.scrypt(os.fsencode(phrase), salt=salt, n=1 << 14, r=8, p=1, dklen=_KEY_BYTES)


def _remembered(folder: Path | None) -> list[bytes]:
    return [bytes.fromhex(line) for line in _STORED_KEY.findall(_read(folder, "keys"))]


def _remember(folder: Path | None, key: bytes) -> None:
    """With no place to keep it, a key lasts for as long as its token, or else this process."""
    if folder is not None:
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(folder / "keys", "a", opener=_privately) as file:
                file.write(f"\n{key.hex()}\n")  # On a line of its own, even after a torn write.
                file.flush()
                os.fsync(file.fileno())


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _read(folder: Path | None, name: str) -> str:
    try:
        return (folder / name).read_text(errors="replace") if folder else ""
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return ""
    except OSError as error:
        raise storage_error("read", f"{folder}/{name}", error) from error
