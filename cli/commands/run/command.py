"""`tailrace run`: its flags."""

import sys
from functools import cache
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.cli.arguments.options import (
    AllowStateLossOption,
    BackfillOption,
    KeepStateOption,
    NameOption,
    Output,
    OutputOption,
    bytes_in,
    seconds_in,
    storage_url,
)
from tailrace.cli.arguments.script import (
    DEFAULT_STATE_DIR,
    FileArgument,
    InlineOption,
    Script,
    SetOption,
    StateDirOption,
    UdfOption,
    compile_files,
)
from tailrace.cli.signals import StopSignals
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.network.rpc import DEFAULT_GRPC_PORT, DEFAULT_HTTP_PORT, is_loopback
from tailrace.dataflow.process.machine import MAX_PARALLELISM, core_count

if TYPE_CHECKING:
    from tailrace.protos.plan_pb2 import Plan


def run(
    ctx: typer.Context,
    file: FileArgument = None,
    inline: InlineOption = None,
    sets: SetOption = None,
    udfs: UdfOption = None,
    parallelism: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_PARALLELISM,
            help="Parallel subtasks of each operator.",
            show_default="the cores",
        ),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=MAX_PARALLELISM,
            help="How many worker processes to start. 0 works in this process.",
            show_default="0, or one for each slot with --udf or a backlog in Kafka",
        ),
    ] = None,
    name: NameOption = None,
    state_dir: StateDirOption = DEFAULT_STATE_DIR,
    checkpoint_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Keep checkpoints at this fsspec URL instead.")
    ] = None,
    checkpoint_interval: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="The pause between checkpoints.", show_default="10s"),
    ] = None,
    memory: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="Memory to aim for. State that does not fit is kept on disk.",
            show_default="the machine's",
        ),
    ] = None,
    max_restarts: Annotated[
        int | None,
        typer.Option(min=0, help="Recoveries in a row before giving up.", show_default="10"),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start over instead of resuming.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="With --fresh, also remove the earlier output.")
    ] = False,
    keep_open: Annotated[
        bool, typer.Option("--keep-open", help="Leave windows open at the end, for the next run.")
    ] = False,
    backfill: BackfillOption = False,
    rebuild: Annotated[
        bool,
        typer.Option("--rebuild", help="Compute all the state again, and correct the sinks."),
    ] = False,
    allow_state_loss: AllowStateLossOption = False,
    keep_state: KeepStateOption = False,
    output: OutputOption = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=65535,
            envvar="TAILRACE_PORT",
            help="The loopback port on which a workflow's consumers connect.",
            show_default=f"TAILRACE_URL's, or {DEFAULT_HTTP_PORT}",
        ),
    ] = None,
    grpc_port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            envvar="TAILRACE_GRPC_PORT",
            help="The port on which those consumers lease tasks.",
            show_default=f"{DEFAULT_GRPC_PORT}, or any free one beside another --port",
        ),
    ] = None,
) -> None:
    """Run a script to the end of its input, or until Ctrl-C. Running it again resumes."""
    signals = StopSignals()
    script = Script.given(file, inline)
    files = script.files(sets, udfs)
    own = files.flags.settings
    parallelism = parallelism or own.get("parallelism")
    memory = memory or own.get("memory")
    if checkpoint_interval is None:
        checkpoint_interval = own.get("checkpoint_interval", "10s")
    if overwrite and not fresh:
        raise UsageError("--overwrite removes earlier output, so it needs --fresh too.")
    for flag in ("keep_state", "backfill", "rebuild"):
        if fresh and ctx.params[flag]:
            raise UsageError(
                f"--fresh drops all state, so it cannot go with --{flag.replace('_', '-')}."
            )
    if workers and parallelism and workers > parallelism:
        raise UsageError(f"--workers {workers} needs a --parallelism of at least {workers}.")
    interval = seconds_in("--checkpoint-interval", checkpoint_interval)
    memory_bytes = bytes_in("--memory", memory) if memory else 0
    url = storage_url(checkpoint_url) if checkpoint_url else None
    output = output or (Output.TABLE if sys.stdout.isatty() else Output.JSON)

    @cache  # The compiler asks for each table.
    def earlier() -> "Plan":
        from tailrace.controller.protocol.stored_plans import to_plan_anew
        from tailrace.protos.plan_pb2 import Plan
        from tailrace.runtime.local import plan_with_rows

        stored = Plan() if fresh else plan_with_rows(state_dir, name or script.default_name)
        return to_plan_anew(stored) if rebuild else stored

    plan = compile_files(files, output, earlier)

    import asyncio

    from tailrace.cli.commands.run.session import run_in_terminal
    from tailrace.compiler.syntax.script_secrets import sealed_script
    from tailrace.controller.edits.effects import Rebuild
    from tailrace.controller.protocol.records import Settings
    from tailrace.runtime.local import RunRequest
    from tailrace.workflows.definition import workflows_of

    parallelism = parallelism or min(max(core_count(), workers or 1), MAX_PARALLELISM)
    # A bare SELECT is never resumed, so it needs no key to seal its script with.
    kept = None if plan.bare_select else sealed_script(files.text, files.variables, files.includes)
    settings = Settings(
        plan,
        **(kept._asdict() if kept else {}),
        parallelism=parallelism,
        checkpoint_interval=interval,
        checkpoint_url=url,
        memory_bytes=memory_bytes,
        keep_checkpoints=own.get("keep_checkpoints", Settings.keep_checkpoints),
        max_restarts=own.get("max_restarts", 10) if max_restarts is None else max_restarts,
        keep_open=keep_open,
        overwrite=overwrite,
    )
    request = RunRequest(
        name=name or ("select" if plan.bare_select else script.default_name),
        settings=settings,
        state_dir=state_dir,
        workers=workers,
        fresh=fresh,
        allow_state_loss=allow_state_loss,
        keep_state=keep_state,
        rebuild=Rebuild.of(backfills=backfill, rebuilds=rebuild),
        ports=_ports(port, grpc_port) if workflows_of(plan) else None,
    )
    raise typer.Exit(asyncio.run(run_in_terminal(request, signals)))


def _ports(port: int | None, grpc_port: int | None) -> tuple[int, int]:
    """Return a workflow's ports. By default, those where a client here would look."""
    from tailrace.client.connection import parse_urls

    url = parse_urls(None)[0]
    port = port or (url.port if is_loopback(url.host) else None) or DEFAULT_HTTP_PORT
    usual = DEFAULT_GRPC_PORT if port == DEFAULT_HTTP_PORT else 0
    return port, usual if grpc_port is None else grpc_port
