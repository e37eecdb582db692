"""Completion in a shell, of commands, flags and the names of pipelines."""

import contextlib
import enum
import re
import threading
from pathlib import Path
from typing import Annotated

import typer
from typer.completion import get_completion_script  # type: ignore[attr-defined]

from tailrace.cli.arguments.script import DEFAULT_STATE_DIR

_PATIENCE_SECONDS = 1.0
# zsh evaluates what it is offered, and a server chooses the names.
_SAFE_NAME = re.compile(r"[\w.@-]+")


class Shell(enum.StrEnum):
    """A shell for which there is a completion script."""

    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def completion(shell: Annotated[Shell, typer.Argument(help="Your shell.")]) -> None:
    """Print the script with which a shell completes commands, flags and pipelines' names."""
    print(
        get_completion_script(prog_name="tailrace", complete_var="_TAILRACE_COMPLETE", shell=shell)
    )


def pipeline_names(ctx: typer.Context, incomplete: str) -> list[str]:
    """Those that are found in time. A prompt is no place for an error."""
    from tailrace.cli.arguments.target import server_or_folder

    names: list[str] = []

    def look(folder: Path | None) -> None:
        with contextlib.suppress(Exception):
            found = server_or_folder(ctx.params.get("url"), folder).list()
            names.extend(each["name"] for each in found)

    folders: list[Path | None] = [None]
    if given := ctx.params.get("state_dir"):
        folders = [Path(given)]
    elif "state_dir" in ctx.params and DEFAULT_STATE_DIR.is_dir():
        folders.append(DEFAULT_STATE_DIR)
    for folder in folders:
        if folder:
            look(folder)
        else:
            asking = threading.Thread(target=look, args=(None,), daemon=True)
            asking.start()
            asking.join(_PATIENCE_SECONDS)
    return sorted({n for n in names if n.startswith(incomplete) and _SAFE_NAME.fullmatch(n)})
