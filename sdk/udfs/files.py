"""Reading the files that hold a pipeline's Python functions."""

import os
import tokenize
from collections.abc import Iterable, Mapping

from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.text import valid_text

UdfFiles = Iterable[str | os.PathLike[str]] | Mapping[str, str]
"""Paths, or each file's source by its name."""

_MOST_CHARACTERS = 1 << 20


def read_udf_files(files: UdfFiles) -> dict[str, str]:
    """Each file's source by its name."""
    if isinstance(files, Mapping):
        return dict(files)
    paths = [files] if isinstance(files, str | os.PathLike) else files
    return {valid_text(os.path.normpath(path)): _read(os.fspath(path)) for path in paths}


def _read(path: str) -> str:
    try:
        with tokenize.open(path) as opened:
            source = opened.read(_MOST_CHARACTERS + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (SyntaxError, UnicodeDecodeError):
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(source) > _MOST_CHARACTERS:
        raise UsageError(f"{path} is over 1 MiB. Have its functions load their data from a file.")
    return source
