"""`tailrace workflow`: lists workflows and their instances, and retries or cancels one."""

import enum
from typing import Annotated

import typer

from tailrace.cli.arguments.options import JsonOption, UrlOption
from tailrace.cli.printing import print_list
from tailrace.cli.target import FolderOption, server_or_folder

app = typer.Typer(help="Look at workflows, and retry or cancel instances.", no_args_is_help=True)

WorkflowArgument = Annotated[str, typer.Argument(metavar="NAME", help="The workflow.")]
InstanceArgument = Annotated[str, typer.Argument(metavar="ID", help="The instance.")]


class Status(enum.StrEnum):
    """The statuses by which instances can be listed."""

    QUEUED = "queued"
    RUNNING = "running"
    PARKED = "parked"
    COMPLETED = "completed"


@app.command("list")
def list_workflows(
    as_json: JsonOption = False, url: UrlOption = None, state_dir: FolderOption = None
) -> None:
    """List the workflows, with their instances counted by status."""
    found = server_or_folder(url, state_dir).workflows()
    columns = ("name", "pipeline", "queued", "running", "parked", "completed", "waiting_for")
    print_list(found, columns, as_json)


@app.command()
def instances(
    name: WorkflowArgument,
    status: Annotated[Status | None, typer.Option(help="Only those with this status.")] = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    state_dir: FolderOption = None,
) -> None:
    """List the instances in flight. With --json, each has its event and its tasks."""
    found = server_or_folder(url, state_dir).instances(name, status and status.value)
    columns = ("id", "status", "started_at", "stage", "error")
    print_list(found, columns, as_json)


@app.command()
def retry(
    name: WorkflowArgument,
    instance: InstanceArgument,
    url: UrlOption = None,
    state_dir: FolderOption = None,
) -> None:
    """Retry the failed stages of a parked instance."""
    server_or_folder(url, state_dir).retry_instance(name, instance)
    print(f"Retrying {instance}.")


@app.command()
def cancel(
    name: WorkflowArgument,
    instance: InstanceArgument,
    url: UrlOption = None,
    state_dir: FolderOption = None,
) -> None:
    """Delete an instance, so that it produces no output row."""
    server_or_folder(url, state_dir).cancel_instance(name, instance)
    print(f"Cancelled {instance}.")
