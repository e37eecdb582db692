"""Commands that read what a pipeline has done."""

import sys
from typing import Annotated

import typer

from tailrace.cli.script import DEFAULT_STATE_DIR, StateDirOption


def rejects(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The pipeline.")],
    state_dir: StateDirOption = DEFAULT_STATE_DIR,
) -> None:
    """Print a pipeline's late and bad rows as JSON lines."""
    from tailrace.controller.rejects import reject_lines
    from tailrace.controller.state_folder import StateFolder

    folder = StateFolder(state_dir, create=False)
    if latest := folder.existing(name).latest:
        sys.stdout.buffer.writelines(reject_lines(folder.archive(name), latest))
