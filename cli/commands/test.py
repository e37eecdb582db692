"""`tailrace test`: runs pipeline tests that are written in YAML."""

import sys
import textwrap
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from tailrace.cli.printing import printable
from tailrace.dataflow.errors import UsageError


def test(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="Folders, test files or scripts.", show_default="."),
    ] = None,
    match: Annotated[
        str,
        typer.Option("-k", "--match", metavar="TEXT", help="Only tests with this in their name."),
    ] = "",
) -> None:
    """Run the tests in *.test.yaml files. Exits 1 if one fails, and 2 if they cannot be run."""
    from tailrace.testing.cases import find_files, read_cases
    from tailrace.testing.errors import MismatchError

    # Names and rows are the user's, and a terminal may lack their letters.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    started, outcomes = time.monotonic(), Counter[str]()

    def report(outcome: str, what: object, error: Exception | None = None) -> None:
        outcomes[outcome] += 1
        print(f"{outcome:8}{printable(str(what))}", flush=True)
        if error:
            print(textwrap.indent(printable(str(error)), " " * 8), end="\n\n", flush=True)

    for path in find_files(paths or [Path()]):
        try:
            cases = read_cases(path)
        except UsageError as error:
            report("ERROR", path, error)
            continue
        for case in (case for case in cases if match.lower() in case.name.lower()):
            try:
                case.run()
            except MismatchError as error:
                report("FAILED", f"{path}: {case.name}", error)
            except UsageError as error:
                report("ERROR", f"{path}: {case.name}", error)
            else:
                report("ok", f"{path}: {case.name}")
    if not outcomes:
        raise UsageError(f"No test has '{match}' in its name.")
    words = {"ok": "passed", "FAILED": "failed", "ERROR": "could not run"}
    counts = ", ".join(f"{outcomes[each]} {words[each]}" for each in words if outcomes[each])
    print(f"{counts} in {time.monotonic() - started:.1f} s")
    raise typer.Exit(2 if outcomes["ERROR"] else 1 if outcomes["FAILED"] else 0)
