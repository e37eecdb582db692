"""Script text to statements. Importing this package makes sqlglot safe to subclass."""

import importlib.util
import logging
import sys
from importlib.machinery import EXTENSION_SUFFIXES, FileFinder, SourceFileLoader
from pathlib import Path

from tailrace.dataflow.errors import TailraceError


def _prefer_sqlglot_sources() -> None:
    """sqlglotc puts compiled modules beside sqlglot's own, and their classes take no subclass."""
    if parser := sys.modules.get("sqlglot.parser"):
        if str(parser.__file__).endswith(tuple(EXTENSION_SUFFIXES)):
            raise TailraceError(
                "sqlglot's compiled build (sqlglotc) is already loaded, and Tailrace cannot extend "
                "it. Import tailrace.compiler.syntax before sqlglot, or uninstall sqlglotc."
            )
    elif (package := importlib.util.find_spec("sqlglot")) and package.origin:
        for marker in Path(package.origin).parent.glob("**/__init__.py"):
            folder = str(marker.parent)
            sys.path_importer_cache[folder] = FileFinder(folder, (SourceFileLoader, [".py"]))


_prefer_sqlglot_sources()
logging.getLogger("sqlglot").setLevel(logging.CRITICAL)
