"""Rewrites the tables of options in docs/connectors/NAME.md from the connectors' models.

A table goes between <!-- source options --> or <!-- sink options --> and <!-- end -->.
"""

import re
import sys
from pathlib import Path

from tailrace.connectors.api.reference import Option, describe_options
from tailrace.connectors.api.registry import find_connector
from tailrace.connectors.api.table import Options
from tailrace.connectors.formats.message_options import MessageSinkOptions, MessageSourceOptions

PAGES = Path(__file__).parents[1] / "docs" / "connectors"
MARKED = re.compile(r"(<!-- (source|sink) options -->\n).*?(<!-- end -->)", re.DOTALL)
FORMAT_OPTIONS: dict[str, type[Options]] = {
    "source": MessageSourceOptions,
    "sink": MessageSinkOptions,
}


def regenerated(page: Path) -> str:
    return MARKED.sub(
        lambda marked: marked[1] + _table(page.stem, marked[2]) + marked[3], page.read_text()
    )


def _table(name: str, side: str) -> str:
    formats = FORMAT_OPTIONS[side]
    model = formats if name == "formats" else getattr(find_connector(name), side).options_model
    options, ending = describe_options(model), ""
    if model is not formats and issubclass(model, formats):
        options = [option for option in options if option not in describe_options(formats)]
        ending = "\nIt also takes the [format options](formats.md#options).\n"
    return "| Option | Meaning | Default |\n|---|---|---|\n" + "".join(map(_row, options)) + ending


def _row(option: Option) -> str:
    names, choices = (", ".join(f"`{each}`" for each in words) for words in option[::3])
    meaning = f"{option.description}{f' One of {choices}.' if choices else ''}".removesuffix(".")
    default = "required" if option.required else f"`{option.default}`" if option.default else ""
    cells = (re.sub(r"([|<*])", r"\\\1", meaning), default)
    return f"| {names} | {' | '.join(cells)} |\n"


if __name__ == "__main__":
    for each in map(Path, sys.argv[1:]) if sys.argv[1:] else PAGES.glob("*.md"):
        each.write_text(regenerated(each))
