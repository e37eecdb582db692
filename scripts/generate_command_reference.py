"""Writes docs/commands.md from the Typer application, so that it says what --help says."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import typer

from tailrace.cli.examples import EXAMPLES
from tailrace.cli.main import app

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
INTRODUCTION = """\
# Commands

<!-- `make docs` generates this page from the help texts in cli/. -->

This page lists every command of `tailrace` with its flags. `tailrace COMMAND --help` prints the
same, and `tailrace --version` prints the version. A `DURATION` is written like `500ms`, `10s` or
`2m`, and a `SIZE` like `512MB` or `2GB`. A flag's environment variable is shown in brackets.

[Running a pipeline](running.md) and [Operating a cluster](cluster.md) explain how the commands
behave. The second has the defaults of [a submitted pipeline's settings](cluster.md#settings).
"""


def generated() -> str:
    commands = list(_commands(typer.main.get_command(app)))
    index = "| To | Commands |\n|---|---|\n"
    for panel, members in groupby(commands, lambda each: each[0]):
        links = (f"[`{name}`](#{name.replace(' ', '-')})" for _, name, _ in members)
        index += f"| {panel} | {', '.join(links)} |\n"
    return "\n".join([INTRODUCTION, index, *(_section(name, each) for _, name, each in commands)])


def _commands(group: Any, words: str = "", panel: str = "") -> Iterator[tuple[str, str, Any]]:
    """Each visible command, with its panel in --help and its full name."""
    for word, command in group.commands.items():
        name, own_panel = f"{words} {word}".strip(), panel or command.rich_help_panel
        if hasattr(command, "commands"):
            yield from _commands(command, name, own_panel)
        elif not command.hidden:
            yield own_panel, name, command


def _section(name: str, command: Any) -> str:
    examples = "".join(f"# {what}\n{typed}\n" for what, typed in EXAMPLES[name].items())
    prefix = command.context_settings.get("auto_envvar_prefix")
    rows = "".join(_row(each, prefix) for each in command.params if not each.hidden)
    table = f"| Argument or flag | Default | Meaning |\n|---|---|---|\n{rows}"
    return f"## {name}\n\n{_as_markdown(command.help)}\n\n```sh\n{examples}```\n\n{table}"


def _row(parameter: Any, prefix: str | None) -> str:
    if parameter.param_type_name == "argument":
        spelling = f"`{_value(parameter)}`"
    else:
        value = "" if parameter.is_flag else f" {_value(parameter)}"
        spelling = ", ".join(
            f"`{each}{value}`" for each in parameter.opts + parameter.secondary_opts
        )
    envvar = parameter.envvar or (prefix and f"{prefix}_{parameter.name.upper()}")
    variable = f" [`{envvar}`]" if envvar else ""
    cells = spelling, _default(parameter), _as_markdown(parameter.help) + variable
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def _value(parameter: Any) -> str:
    """Its placeholder, or its choices. Typer writes a type as `<int>` and choices as `<a|b>`."""
    kind = parameter.display_type(None).strip("<>")
    named = "N" if kind.startswith("int") else parameter.opts[-1].lstrip("-").upper()
    return str(parameter.metavar or (kind if "|" in kind else named))


def _default(parameter: Any) -> str:
    if isinstance(parameter.show_default, str):
        return _as_markdown(parameter.show_default)
    if parameter.required:
        return "required"
    return f"`{parameter.default}`" if parameter.default else ""


def _as_markdown(text: str) -> str:
    """Marks flags, variables and file patterns as code, unless they are already."""
    code = r"`[^`]*`|(?<![\w-])--[a-z-]+|\$\{\w+\}|\*[\w.]+\w|\b[A-Z]+_[A-Z_]+\b"
    return re.sub(code, lambda found: f"`{found[0].strip('`')}`", " ".join(text.split()))


if __name__ == "__main__":
    PAGE.write_text(generated())
