"""`tailrace apply`: makes a server run what a folder of scripts says."""

import textwrap
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.cli.arguments.options import (
    DEFAULT_TIMEOUT,
    AllowStateLossOption,
    BackfillOption,
    JsonOption,
    KeepStateOption,
    NoWaitOption,
    TimeoutOption,
    UrlOption,
)
from tailrace.cli.arguments.script import SetOption
from tailrace.cli.commands.submit import effect_lines
from tailrace.cli.printing import print_json, printable
from tailrace.cli.target import print_status, waiting_client
from tailrace.dataflow.scripts.flags import variables_in

if TYPE_CHECKING:
    from tailrace.client.applying import Change

_MARKS = {"submit": "+", "delete": "-", "leave": "="}


def apply(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Scripts, or folders of them.", show_default=False),
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print the plan. Exit 1 if it would be refused.")
    ] = False,
    backfill: BackfillOption = False,
    allow_state_loss: AllowStateLossOption = False,
    keep_state: KeepStateOption = False,
    prune: Annotated[
        bool,
        typer.Option("--prune", help="Delete pipelines whose script has left its folder."),
    ] = False,
    folder_id: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="What the server knows these folders by, for --prune.",
            show_default="the git origin and path",
        ),
    ] = None,
    sets: SetOption = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Submit, update or leave the pipeline of each script. It checks all before it changes any."""
    changes = waiting_client(url, timeout).apply(
        paths,
        dry_run=dry_run,
        backfill=backfill,
        allow_state_loss=allow_state_loss,
        keep_state=keep_state,
        prune=prune,
        folder_id=folder_id,
        variables=variables_in(sets),
        wait=not no_wait,
        on_plan=None if as_json else _print_plan,
        on_change=None if as_json else _print_outcome,
    )
    if as_json:
        print_json(changes)
    elif dry_run:
        print("This was a dry run. Nothing was changed.")
    if any(change["refusal"] for change in changes):
        raise typer.Exit(1)


def _print_plan(changes: list["Change"]) -> None:
    for change in changes:
        action, status, refusal = change["action"], change["status"], change["refusal"]
        what = f": {', '.join(change['changed'])} changed" if change["changed"] else ""
        if action == "leave" and status:
            what = f": {status['status']}, at version {status['version']}"
        mark = "!" if refusal else _MARKS.get(action, "~")
        print(printable(f"{mark} {action} {change['name']}{what}"))
        details = [*(effect_lines(change["effect"]) if change["effect"] else ()), *change["notes"]]
        for detail in (*details, *([f"Refused: {refusal}"] if refusal else ())):
            print(textwrap.indent(printable(detail), "    "))
    counts = Counter("refused" if each["refusal"] else f"to {each['action']}" for each in changes)
    print(f"Plan: {', '.join(f'{count} {what}' for what, count in counts.items())}.", flush=True)


def _print_outcome(change: "Change") -> None:
    if change["action"] == "delete":
        print(f"Deleted {change['name']}.", flush=True)
    elif change["action"] != "leave" and change["status"]:
        print_status(change["status"])
        if backfill := change["status"]["backfill"]:
            print(f"Its backfill to version {backfill['version']} has not yet switched.")
