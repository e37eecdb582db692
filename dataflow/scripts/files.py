"""Reading a pipeline's files: its SQL script, the files that it includes, and its functions."""

import os
import tokenize
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Self

from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.scripts.flags import Flags
from tailrace.dataflow.scripts.outline import MAX_INCLUDES, Outline, include_name
from tailrace.dataflow.text import valid_text

UdfFiles = Iterable[str | os.PathLike[str]] | Mapping[str, str]
"""Paths, or each file's source by its name."""

_MOST_CHARACTERS = 1 << 20
# Well past the compiler's own limit, so that it is the one to refuse a long script.
_MOST_SCRIPT_CHARACTERS = 1 << 26

_open_sql = partial(open, encoding="utf-8-sig")


@dataclass(frozen=True)
class ScriptFiles:
    """A script with all that it is compiled with: what it names itself, and what a caller gives."""

    text: str
    filename: str
    flags: Flags
    variables: dict[str, str]
    includes: dict[str, str]
    udfs: dict[str, str]

    @classmethod
    def read(
        cls,
        text: str,
        filename: str,
        variables: Mapping[str, str] | None = None,
        udfs: UdfFiles | None = None,
        includes: Mapping[str, str] | None = None,
    ) -> Self:
        """Read the files that a script names, from the folder of `filename`.

        `variables` override its own. `udfs` and `includes` replace the files that it names.
        """
        flags, folder = Flags.of(text, filename), os.path.dirname(filename)
        if udfs is None:
            udfs = {name: _read_python(os.path.join(folder, name)) for name in flags.udfs}
        return cls(
            text,
            filename,
            flags,
            flags.variables | dict(variables or {}),
            _read_includes(text, folder) if includes is None else dict(includes),
            read_udf_files(udfs),
        )

    def compiler_arguments(self) -> dict[str, Any]:
        """Return the keywords that give this script to `compile_sql`."""
        files = {"includes": self.includes, "udf_files": self.udfs}
        return {"text": self.text, "filename": self.filename, "variables": self.variables, **files}


def read_udf_files(files: UdfFiles) -> dict[str, str]:
    """Return each UDF file's source by its name."""
    if isinstance(files, Mapping):
        return dict(files)
    paths = [files] if isinstance(files, str | os.PathLike) else files
    return {valid_text(os.path.normpath(path)): _read_python(os.fspath(path)) for path in paths}


def read_script(path: str | os.PathLike[str]) -> str:
    """Return the text of a SQL file."""
    return _read(_open_sql, path, _MOST_SCRIPT_CHARACTERS)


def _read_includes(text: str, folder: str) -> dict[str, str]:
    """The compiler refuses a missing file, a cycle or too many files, and says at which line."""
    found: dict[str, str] = {}
    room = _MOST_CHARACTERS

    def follow(including: str, source: str) -> None:
        nonlocal room
        for written in Outline.of(source).includes if "include" in source.lower() else ():
            name = include_name(including, written)
            path = os.path.join(folder, name)
            if name not in found and len(found) < MAX_INCLUDES and os.path.isfile(path) and room:
                found[name] = _read(_open_sql, path, room)
                room -= len(found[name])
                follow(name, found[name])

    follow("", text[:_MOST_CHARACTERS])
    return found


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
