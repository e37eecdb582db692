"""Commands that make a version of a pipeline."""

from typing import Annotated, Any

import typer

from tailrace.cli.arguments.options import (
    DEFAULT_TIMEOUT,
    AllowStateLossOption,
    AutoscaleOption,
    AutoscaleWindowOption,
    DryRunOption,
    IntervalOption,
    JsonOption,
    KeepCheckpointsOption,
    KeepStateOption,
    MaxRestartsOption,
    MemoryOption,
    NameArgument,
    NoWaitOption,
    ParallelismOption,
    ReplicasOption,
    ScheduleOption,
    TimeoutOption,
    TimezoneOption,
    UrlOption,
)
from tailrace.cli.arguments.script import (
    FileArgument,
    InlineOption,
    Script,
    SetOption,
    UdfOption,
    variables_in,
)
from tailrace.cli.output.printing import heading, print_json, printable
from tailrace.cli.output.waiting import patient_client, tell
from tailrace.results import Updated


def submit(
    file: FileArgument = None,
    inline: InlineOption = None,
    name: Annotated[
        str | None, typer.Option(help="The pipeline's name.", show_default="the file's stem")
    ] = None,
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
    status = patient_client(url, timeout).submit(
        script.default_name if name is None else name,
        script.text,
        filename=script.filename,
        variables=variables_in(sets),
        udfs=udfs or None,
        parallelism=parallelism,
        replicas=replicas,
        checkpoint_interval=checkpoint_interval,
        keep_checkpoints=keep_checkpoints,
        max_restarts=max_restarts,
        memory=memory,
        schedule=schedule,
        timezone=timezone,
        autoscale=autoscale,
        autoscale_window=autoscale_window,
        wait=not no_wait,
    )
    tell(status)


def update(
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
    allow_state_loss: AllowStateLossOption = False,
    keep_state: KeepStateOption = False,
    as_json: JsonOption = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Change a pipeline's script or settings. What is left out stays as it is."""
    script = None if file is None and inline is None else Script.given(file, inline)
    status = patient_client(url, timeout).update(
        name,
        script.text if script else None,
        filename=script.filename if script else None,
        variables=variables_in(sets),
        udfs=udfs or None,
        parallelism=parallelism,
        replicas=replicas,
        checkpoint_interval=checkpoint_interval,
        keep_checkpoints=keep_checkpoints,
        max_restarts=max_restarts,
        memory=memory,
        schedule=schedule,
        timezone=timezone,
        autoscale=autoscale,
        autoscale_window=autoscale_window,
        dry_run=dry_run,
        allow_state_loss=allow_state_loss,
        keep_state=keep_state,
        wait=not no_wait,
    )
    _tell_effect(status, dry_run, allow_state_loss, as_json)


def rollback(
    name: NameArgument,
    version: Annotated[
        int, typer.Argument(min=0, help="A version that `tailrace versions NAME` lists.")
    ],
    dry_run: DryRunOption = False,
    allow_state_loss: AllowStateLossOption = False,
    keep_state: KeepStateOption = False,
    as_json: JsonOption = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Update a pipeline to an earlier version's SQL, variables, UDFs and settings."""
    status = patient_client(url, timeout).rollback(
        name,
        version,
        dry_run=dry_run,
        allow_state_loss=allow_state_loss,
        keep_state=keep_state,
        wait=not no_wait,
    )
    _tell_effect(status, dry_run, allow_state_loss, as_json)


def _tell_effect(status: Updated, dry_run: bool, allow_state_loss: bool, as_json: bool) -> None:
    effect: Any = status["effect"]
    if as_json:
        print_json(effect if dry_run else status)
    elif dry_run:
        if effect["losses"]:
            print("It needs --allow-state-loss:")
            print("".join(f"  - {printable(line)}\n" for line in effect["losses"]), end="")
        changed = ", ".join(heading(name) for name in effect["changed"] if name != "plan")
        print(f"Changes: {changed or ('the plan' if effect['changed'] else 'none')}")
        for kind in ("kept", "new", "dropped"):
            print(f"{kind.capitalize()}:{'' if effect[kind] else ' nothing'}")
            print("".join(f"  - {printable(line)}\n" for line in effect[kind]), end="")
        print("This was a dry run. Nothing was changed.")
    else:
        if effect["changed"] != ["replicas"]:  # Their number is no part of a version.
            news = "Made" if effect["changed"] else "Nothing differs from"
            print(f"{news} version {status['version']}.")
        tell(status)
    if dry_run and effect["losses"] and not allow_state_loss:
        raise typer.Exit(1)  # As the command itself would.
