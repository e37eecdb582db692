"""Reading a pipeline's files: its Python functions and its SQL script."""

import os
import tokenize
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import IO, Any

from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.text import valid_text

UdfFiles = Iterable[str | os.PathLike[str]] | Mapping[str, str]
"""Paths, or each file's source by its name."""

_MOST_CHARACTERS = 1 << 20
# Well past the compiler's own limit, so that it is the one to refuse a long script.
_MOST_SCRIPT_CHARACTERS = 1 << 26


def read_udf_files(files: UdfFiles) -> dict[str, str]:
    """Return each UDF file's source by its name."""
    if isinstance(files, Mapping):
        return dict(files)
    paths = [files] if isinstance(files, str | os.PathLike) else files
    return {valid_text(os.path.normpath(path)): _read_python(os.fspath(path)) for path in paths}


def read_script(path: str | os.PathLike[str]) -> str:
    """Return the text of a SQL file."""
    return _read(partial(open, encoding="utf-8-sig"), path, _MOST_SCRIPT_CHARACTERS)


def _read_python(path: str) -> str:
    if len(source := _read(tokenize.open, path, _MOST_CHARACTERS + 1)) > _MOST_CHARACTERS:
        raise UsageError(f"{path} is over 1 MiB. Have its functions load their data from a file.")
    return source


def _read(opener: Callable[[Any], IO[Any]], path: object, most_characters: int) -> str:
    try:
        with opener(path) as opened:
            return str(opened.read(most_characters))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (SyntaxError, UnicodeDecodeError):
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
