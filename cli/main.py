"""The command's entry point. Commands import what they need, so that each starts quickly."""

import contextlib
import os
import sys
from collections.abc import Callable

import typer
from typer.completion import completion_init  # type: ignore[attr-defined]

from tailrace.cli.commands import (
    apply,
    check,
    completion,
    connectors,
    console,
    init,
    lifecycle,
    state,
    status,
    submit,
    test,
    workflow,
)
from tailrace.cli.commands.run import command as run
from tailrace.cli.commands.serve import command as serve
from tailrace.cli.commands.worker import command as worker
from tailrace.cli.examples import add_examples
from tailrace.dataflow.advice import for_run
from tailrace.dataflow.errors import TailraceError, UsageError
from tailrace.dataflow.process.allocator import keep_freed_memory
from tailrace.dataflow.process.logs import log_to_stderr
from tailrace.dataflow.process.start_up import begin_start_up

app = typer.Typer(
    help="Streaming SQL with exactly-once results.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add(panel: str, *commands: Callable[..., None], **settings: str) -> None:
    for command in commands:
        name = command.__name__.removesuffix("_pipelines")
        app.command(name, rich_help_panel=panel, context_settings=settings)(command)


_add("Get started", init.init, completion.completion)
_add("One pipeline, no server", run.run, check.check, check.explain)
_add("One pipeline, no server", test.test, connectors.connectors)
_add("Run a cluster", serve.serve, worker.worker, auto_envvar_prefix="TAILRACE")
_add("Run a cluster", console.console)
_add("Manage pipelines", submit.submit, submit.update, submit.rollback, submit.rebuild, apply.apply)
_add("Manage pipelines", lifecycle.stop, lifecycle.start, lifecycle.restart, lifecycle.rescale)
_add("Manage pipelines", lifecycle.trigger, lifecycle.savepoint, lifecycle.delete, lifecycle.wait)
_add("Inspect pipelines", status.list_pipelines, status.status, status.logs)
_add("Inspect pipelines", status.checkpoints, status.rejects, status.runs)
_add("Inspect pipelines", status.versions, status.workers, status.cluster, state.state)
app.add_typer(workflow.app, name="workflow", rich_help_panel="Workflows")
add_examples(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tailrace {version('tailrace')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


def main() -> None:
    """Run the command, and exit with 2 for a usage error or 1 for any other."""
    begin_start_up()
    keep_freed_memory()
    completion_init()
    log_to_stderr()
    code = 0
    try:
        app()
    except SystemExit as leaving:
        code = leaving.code if isinstance(leaving.code, int) else 1
    except TailraceError as error:
        print(f"Error: {for_run(str(error))}", file=sys.stderr)
        code = 2 if isinstance(error, UsageError) else 1
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(BrokenPipeError):
            stream.flush()
    # An orderly exit would wait for threads that a stuck source or sink still holds.
    os._exit(code)
