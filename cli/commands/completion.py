"""`tailrace completion`: prints a shell's completion script."""

import enum
from typing import Annotated

import typer
from typer.completion import get_completion_script  # type: ignore[attr-defined]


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
