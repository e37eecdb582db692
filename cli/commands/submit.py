"""Commands that make a version of a pipeline."""

from collections.abc import Iterator
from typing import Annotated, Literal

import typer

from tailrace.cli.arguments.options import (
    DEFAULT_TIMEOUT,
    AllowStateLossOption,
    BackfillOption,
    JsonOption,
    KeepStateOption,
    NameOption,
    NoWaitOption,
    TimeoutOption,
    UrlOption,
)
from tailrace.cli.arguments.script import (
    FileArgument,
    InlineOption,
    Script,
    SetOption,
    UdfOption,
)
from tailrace.cli.printing import heading, print_json, printable
from tailrace.cli.target import NameArgument, print_status, waiting_client
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.process.machine import MAX_PARALLELISM
from tailrace.dataflow.scripts.flags import variables_in
from tailrace.results import Effect, Updated

DryRunOption = Annotated[
    bool,
    typer.Option(
        "--dry-run",
        help="Only say what sinks would see and what state is kept. Exit 1 if refused.",
    ),
]
ExpectedVersionOption = Annotated[
    int | None,
    typer.Option(
        metavar="N", min=0, help="Change nothing unless this is still the latest version."
    ),
]
ScheduleOption = Annotated[
    str | None,
    typer.Option(
        metavar="WHEN",
        help="Run periodically: a cron expression, every:5m or manual. `none` removes it.",
    ),
]
TimezoneOption = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="The time zone of a cron schedule.", show_default="UTC"),
]
AutoscaleOption = Annotated[
    str | None,
    typer.Option(
        metavar="MIN:MAX", help="Rescale with the load, within this range. `off` turns it off."
    ),
]
AutoscaleWindowOption = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION", help="How long load is measured before a rescale.", show_default="1m"
    ),
]
ParallelismOption = Annotated[
    int | None, typer.Option(min=1, max=MAX_PARALLELISM, help="Parallel subtasks of each operator.")
]
ReplicasOption = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=1,
        help="Run N independent copies of an http pipeline, on consecutive ports.",
    ),
]
IntervalOption = Annotated[
    str | None, typer.Option(metavar="DURATION", help="The pause between checkpoints.")
]
MaxRestartsOption = Annotated[
    int | None, typer.Option(min=0, help="Recoveries in a row before giving up.")
]
KeepCheckpointsOption = Annotated[
    int | None, typer.Option(min=1, max=1000, help="Checkpoints to keep, besides savepoints.")
]
MemoryOption = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        help="Memory to aim for, and to reserve on a fleet. State that does not fit goes to disk.",
    ),
]


_KINDS: tuple[Literal["kept", "new", "dropped"], ...] = ("kept", "new", "dropped")
# The flags that `submit` and `update` pass on to the client as they are.
_SETTINGS = (
    *("parallelism", "replicas", "checkpoint_interval", "keep_checkpoints", "max_restarts"),
    *("memory", "schedule", "timezone", "autoscale", "autoscale_window"),
)


def submit(
    ctx: typer.Context,
    file: FileArgument = None,
    inline: InlineOption = None,
    name: NameOption = None,
    sets: SetOption = None,
    udfs: UdfOption = None,
    parallelism: ParallelismOption = None,
    replicas: ReplicasOption = None,
    checkpoint_interval: IntervalOption = None,
    keep_checkpoints: KeepCheckpointsOption = None,
    max_restarts: MaxRestartsOption = None,
    memory: MemoryOption = None,
    schedule: ScheduleOption = None,
    timezone: TimezoneOption = None,
    autoscale: AutoscaleOption = None,
    autoscale_window: AutoscaleWindowOption = None,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Give a script to the server, and wait until it is running or waits for its schedule."""
    script = Script.given(file, inline)
    status = waiting_client(url, timeout).submit(
        script.default_name if name is None else name,
        script.text,
        filename=script.filename,
        variables=variables_in(sets),
        udfs=udfs or None,
        **{setting: ctx.params[setting] for setting in _SETTINGS},
        wait=not no_wait,
    )
    print_status(status)


def update(
    ctx: typer.Context,
    name: NameArgument,
    file: FileArgument = None,
    inline: InlineOption = None,
    sets: SetOption = None,
    udfs: UdfOption = None,
    parallelism: ParallelismOption = None,
    replicas: ReplicasOption = None,
    checkpoint_interval: IntervalOption = None,
    keep_checkpoints: KeepCheckpointsOption = None,
    max_restarts: MaxRestartsOption = None,
    memory: MemoryOption = None,
    schedule: ScheduleOption = None,
    timezone: TimezoneOption = None,
    autoscale: AutoscaleOption = None,
    autoscale_window: AutoscaleWindowOption = None,
    dry_run: DryRunOption = False,
    backfill: BackfillOption = False,
    allow_state_loss: AllowStateLossOption = False,
    keep_state: KeepStateOption = False,
    expected_version: ExpectedVersionOption = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Change a pipeline's script or settings. What is left out stays as it is."""
    script = None if file is None and inline is None else Script.given(file, inline)
    status = waiting_client(url, timeout).update(
        name,
        script.text if script else None,
        filename=script.filename if script else None,
        variables=variables_in(sets),
        udfs=udfs or None,
        **{setting: ctx.params[setting] for setting in _SETTINGS},
        dry_run=dry_run,
        allow_state_loss=allow_state_loss,
        keep_state=keep_state,
        backfill=backfill,
        expected_version=expected_version,
        wait=not no_wait,
    )
    _print_effect(status, dry_run, allow_state_loss, as_json)


def rollback(
    name: NameArgument,
    version: Annotated[
        int, typer.Argument(min=0, help="A version that `tailrace versions NAME` lists.")
    ],
    dry_run: DryRunOption = False,
    backfill: BackfillOption = False,
    allow_state_loss: AllowStateLossOption = False,
    keep_state: KeepStateOption = False,
    expected_version: ExpectedVersionOption = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Update a pipeline to an earlier version's SQL, variables, UDFs and settings."""
    status = waiting_client(url, timeout).rollback(
        name,
        version,
        dry_run=dry_run,
        allow_state_loss=allow_state_loss,
        keep_state=keep_state,
        backfill=backfill,
        expected_version=expected_version,
        wait=not no_wait,
    )
    _print_effect(status, dry_run, allow_state_loss, as_json)


def rebuild(
    name: NameArgument,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Give up the backfill that is under way instead.")
    ] = False,
    dry_run: DryRunOption = False,
    allow_state_loss: AllowStateLossOption = False,
    expected_version: ExpectedVersionOption = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Compute a pipeline's state again from its sources while it runs, and correct its sinks."""
    client = waiting_client(url, timeout)
    if cancel:
        if dry_run or allow_state_loss or expected_version is not None:
            raise UsageError("--cancel takes no flag that is about a new version.")
        status = client.cancel_backfill(name)
        if as_json:
            return print_json(status)
        print(f"Cancelled the backfill. Version {status['version']} stays.")
        return print_status(status)
    updated = client.rebuild(
        name,
        dry_run=dry_run,
        allow_state_loss=allow_state_loss,
        expected_version=expected_version,
        wait=not no_wait,
    )
    return _print_effect(updated, dry_run, allow_state_loss, as_json)


def effect_lines(effect: Effect) -> Iterator[str]:
    """Yield what a dry run says of an edit, first what the readers of each sink would see."""
    sinks = [line for kind in _KINDS for line in effect[kind] if line.startswith("table ")]
    yield "Sinks:"
    yield from (f"  - {line}" for line in (*effect["losses"], *sinks))
    changed = ", ".join(heading(name) for name in effect["changed"] if name != "plan")
    yield f"Changes: {changed or ('the plan' if effect['changed'] else 'none')}"
    if effect["backfills"]:
        yield f"Backfill: reads {', '.join(effect['backfills'])}"
    for kind in _KINDS:
        state = [f"  - {line}" for line in effect[kind] if line not in sinks]
        yield f"{kind.capitalize()}:{'' if state else ' nothing'}"
        yield from state


def _print_effect(status: Updated, dry_run: bool, allow_state_loss: bool, as_json: bool) -> None:
    effect = status["effect"]
    assert effect is not None
    is_refused = dry_run and effect["losses"] and not allow_state_loss
    if as_json:
        print_json(effect if dry_run else status)
    elif dry_run:
        print(printable("\n".join(effect_lines(effect))))
        if is_refused:
            print(f"It would be refused. {effect['advice']}")
        print("This was a dry run. Nothing was changed.")
    else:
        if backfill := status["backfill"]:
            print(f"Began a backfill to version {backfill['version']}.")
        elif effect["changed"] != ["replicas"]:  # Their number is no part of a version.
            news = "Made" if effect["changed"] else "Nothing differs from"
            print(f"{news} version {status['version']}.")
        print_status(status)
    if is_refused:
        raise typer.Exit(1)  # As the command itself would.
