"""The command that lists connectors and their options."""

import textwrap
from typing import Annotated, Any

import typer

from tailrace.cli.arguments.options import JsonOption
from tailrace.cli.printing import print_json, print_table
from tailrace.dataflow.errors import UsageError

_SIDES = ("source", "sink")


def connectors(
    name: Annotated[str | None, typer.Argument(help="A connector whose options to show.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the installed connectors, or one connector's options."""
    from tailrace.connectors.api.registry import installed_names

    described = _describe(name) if name else [_describe_any(each) for each in installed_names()]
    if as_json:
        print_json(described)
    elif isinstance(described, list):
        rows = [each | {side: each[side] is not None for side in _SIDES} for each in described]
        print_table(rows, ["name", *_SIDES, "summary"])
        print("\nFor a connector's options: tailrace connectors NAME")
    else:
        print(f"{name}: {described['summary']}")
        for side in _SIDES:
            if described[side] is not None:
                print(f"\nOptions as a {side}:{'' if described[side] else ' none'}")
                for option in described[side]:
                    _print_option(option)


def _describe(name: str) -> dict[str, Any]:
    from tailrace.connectors.api.reference import describe_options
    from tailrace.connectors.api.registry import find_connector

    connector = find_connector(name)
    described: dict[str, Any] = {"name": name, "summary": connector.summary}
    for side in _SIDES:
        kind = getattr(connector, side)
        described[side] = kind and [each._asdict() for each in describe_options(kind.options_model)]
    return described


def _describe_any(name: str) -> dict[str, Any]:
    try:
        return _describe(name)
    except UsageError as error:  # One broken plugin must not hide the others.
        return {"name": name, "summary": str(error), "source": None, "sink": None}


def _print_option(option: dict[str, Any]) -> None:
    notes = [" | ".join(option["choices"]), "required" if option["required"] else ""]
    notes.append("" if option["default"] is None else f"default '{option['default']}'")
    noted = "; ".join(filter(None, notes))
    print(f"  {', '.join(option['names'])}{f'  ({noted})' if noted else ''}")
    print(textwrap.indent(textwrap.fill(option["description"], 90), " " * 6))
