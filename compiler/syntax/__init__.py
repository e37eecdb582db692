"""Parses a script into statements. Importing this package makes sqlglot safe to subclass."""

import logging
import sys
from collections.abc import Sequence
from importlib.machinery import EXTENSION_SUFFIXES, FileFinder, ModuleSpec, SourceFileLoader

from tailrace.dataflow.errors import TailraceError


class _SqlglotSources:
    """An import finder that passes over sqlglotc's compiled modules, which take no subclass."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if path and name.startswith("sqlglot."):
            return FileFinder(path[0], (SourceFileLoader, [".py"])).find_spec(name)
        return None


if (_parser := sys.modules.get("sqlglot.parser")) is None:
    sys.meta_path.insert(0, _SqlglotSources)
elif str(_parser.__file__).endswith(tuple(EXTENSION_SUFFIXES)):
    raise TailraceError(
        "sqlglot's compiled build (sqlglotc) is already loaded, and Tailrace cannot extend it. "
        "Import tailrace.compiler.syntax before sqlglot, or uninstall sqlglotc."
    )
logging.getLogger("sqlglot").setLevel(logging.CRITICAL)
