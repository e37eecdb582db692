"""`tailrace init`: writes a starter project."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from tailrace.dataflow.errors import UsageError

# Where each file of the package's `starter` folder goes.
_STARTER = ("hourly.sql", "hourly.test.yaml", "data/trips.csv")


def init(
    folder: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="The folder to write to. It is created if missing."),
    ] = Path(),
) -> None:
    """Write a starter pipeline, with sample data and a test. No file is overwritten."""
    from importlib.resources import files

    if taken := [str(folder / name) for name in _STARTER if os.path.lexists(folder / name)]:
        raise UsageError(
            f"Nothing was written, since it would replace {', '.join(taken)}. Name another folder."
        )
    try:
        for name in _STARTER:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name in _STARTER:
            with (folder / name).open("xb") as file:
                file.write((files("tailrace.cli") / "starter" / Path(name).name).read_bytes())
            print(f"Wrote {folder / name}")
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename or folder}: {error.strerror}.") from None
    print("\nNext:")
    if folder.resolve() != Path.cwd():
        print(f"  cd {'-- ' * str(folder).startswith('-')}{shlex.quote(str(folder))}")
    print("  tailrace test\n  tailrace run hourly.sql\n  cat out/hourly/*.json")
