"""The SQL script that a command is given."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.scripts.files import ScriptFiles, read_script
from tailrace.dataflow.scripts.flags import variables_in

if TYPE_CHECKING:
    from tailrace.protos.plan_pb2 import Plan

FileArgument = Annotated[
    Path | None, typer.Argument(metavar="FILE.sql", help="The script.", show_default=False)
]
InlineOption = Annotated[
    str | None, typer.Option("-e", "--execute", metavar="SQL", help="SQL to use instead of a file.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="The value of ${NAME} in the script."),
]
UdfOption = Annotated[
    list[Path] | None,
    typer.Option("--udf", metavar="FILE.py", help="A file of Python functions. Repeat for more."),
]
StateDirOption = Annotated[
    Path, typer.Option(metavar="DIR", help="Where pipelines keep their history and checkpoints.")
]
DEFAULT_STATE_DIR = Path(".tailrace")


@dataclass(frozen=True)
class Script:
    """A SQL script, from a file or from the command line."""

    text: str
    filename: str
    default_name: str

    @classmethod
    def given(cls, file: Path | None, inline: str | None) -> "Script":
        if inline is not None and file is None:
            digest = hashlib.sha256(os.fsencode(inline)).hexdigest()[:8]
            return cls(inline, "<sql>", f"sql-{digest}")
        if file is None or inline is not None:
            raise UsageError("Give either a FILE.sql or -e SQL.")
        return cls(read_script(file), str(file), re.sub(r"^[.-]|[^\w.-]", "_", file.stem))

    def files(self, assignments: list[str] | None, udfs: list[Path] | None) -> ScriptFiles:
        """Read what the script names, with the command's flags over its own."""
        return ScriptFiles.read(self.text, self.filename, variables_in(assignments), udfs or None)


def compile_files(
    files: ScriptFiles, output: str = "json", earlier: "Callable[[], Plan] | None" = None
) -> "Plan":
    """Compile a script, whose relative paths start from the working folder."""
    from tailrace.compiler import compile_sql
    from tailrace.protos.plan_pb2 import Plan

    arguments = files.compiler_arguments()
    return compile_sql(**arguments, base_folder=os.getcwd(), output=output, earlier=earlier or Plan)
