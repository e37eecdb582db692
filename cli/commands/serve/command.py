"""`tailrace serve`: its flags, and the scheduler and server that they make."""

import contextlib
import enum
import os
import signal
import stat
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.cli.arguments.listening import (
    AdvertiseOption,
    AuthorityOption,
    CertificateOption,
    HostOption,
    InsecureOption,
    KeyOption,
    advertised,
    endpoint,
    log_with_times,
)
from tailrace.cli.arguments.options import seconds_in, storage_url
from tailrace.cli.arguments.script import DEFAULT_STATE_DIR
from tailrace.cli.commands.console import sign_in_link
from tailrace.cli.commands.serve import scale_out
from tailrace.cli.signals import StopSignals
from tailrace.dataflow.network.rpc import DEFAULT_GRPC_PORT, DEFAULT_HTTP_PORT, LOOPBACK
from tailrace.dataflow.process.machine import core_count
from tailrace.dataflow.process.start_up import end_start_up
from tailrace.dataflow.secrets.keyring import TOKEN_VARIABLE
from tailrace.dataflow.secrets.spans import secret_spans

if TYPE_CHECKING:
    from tailrace.controller.controller import SchedulerFactory
    from tailrace.controller.scheduling.launchers import Launcher
    from tailrace.controller.server.server import ServerOptions

_PROCESSES_PER_CORE = 4
_DATABASE_VARIABLE = "TAILRACE_DATABASE"


class Scheduler(enum.StrEnum):
    """The choices of --scheduler."""

    PROCESS = "process"
    EMBEDDED = "embedded"
    FLEET = "fleet"
    KUBERNETES = "kubernetes"
    RAY = "ray"


def serve(
    host: HostOption = LOOPBACK,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port of the REST API and console.")
    ] = DEFAULT_HTTP_PORT,
    grpc_port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port for workers and workflow consumers.")
    ] = DEFAULT_GRPC_PORT,
    scheduler: Annotated[
        Scheduler,
        typer.Option(
            help="Where pipelines run. A fleet's workers are started with `tailrace worker`."
        ),
    ] = Scheduler.PROCESS,
    worker_processes: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Past this many worker processes, pipelines share them.",
            show_default=f"{_PROCESSES_PER_CORE} for each core",
        ),
    ] = None,
    state_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for metadata and checkpoints.")
    ] = DEFAULT_STATE_DIR,
    database: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The metadata database. If the URL has a password, use the variable.",
        ),
    ] = None,
    checkpoint_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Keep new pipelines' checkpoints at this fsspec URL instead."
        ),
    ] = None,
    pipelines: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="Submit this folder's SQL files at start, and update those that changed.",
        ),
    ] = None,
    controller_id: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="This controller's name in the cluster. Keep it across restarts.",
            show_default="the host name and --port",
        ),
    ] = None,
    advertise: AdvertiseOption = None,
    heartbeat: Annotated[
        str, typer.Option(metavar="DURATION", help="How often this controller renews its lease.")
    ] = "1s",
    lease: Annotated[
        str,
        typer.Option(
            metavar="DURATION",
            help="How long this controller may be silent before others take over.",
        ),
    ] = "10s",
    cooling: Annotated[
        str,
        typer.Option(
            metavar="DURATION",
            help="The delay before a new controller takes its share of Waiting pipelines.",
        ),
    ] = "1m",
    tls_cert: CertificateOption = None,
    tls_key: KeyOption = None,
    tls_ca: AuthorityOption = None,
    insecure: InsecureOption = False,
    worker_slots: scale_out.WorkerSlotsOption = 1,
    pod_template: scale_out.PodTemplateOption = None,
    image: scale_out.ImageOption = None,
    namespace: scale_out.NamespaceOption = "tailrace",
    token_secret: scale_out.TokenSecretOption = "tailrace-token",
    ray_address: scale_out.RayAddressOption = None,
) -> None:
    """Run a server that keeps submitted pipelines running."""
    _keep_private(database)
    signals = StopSignals()
    http = endpoint(host, port, tls_cert, tls_key, insecure)
    has_local_workers = scheduler in (Scheduler.PROCESS, Scheduler.EMBEDDED)
    grpc = replace(http, port=grpc_port)
    checkpoint_url = storage_url(checkpoint_url) if checkpoint_url else None

    import asyncio

    from tailrace.controller.scheduling.launchers import RemoteOptions
    from tailrace.controller.server.cluster.membership import MembershipOptions
    from tailrace.controller.server.server import ServerOptions
    from tailrace.dataflow.network.tokens import server_token
    from tailrace.dataflow.storage.folder import open_filesystem

    if checkpoint_url:
        open_filesystem(checkpoint_url)  # A missing library is better found now.
    log_with_times()
    membership = MembershipOptions(
        controller_id,
        advertised(host, advertise),
        tls_ca,
        heartbeat=seconds_in("--heartbeat", heartbeat),
        lease=seconds_in("--lease", lease),
        cooling=seconds_in("--cooling", cooling),
    )
    remote = RemoteOptions(membership.advertise, http.certificate is not None, worker_slots)
    launcher = None
    if scheduler is Scheduler.KUBERNETES:
        scale_out.check_pods_can_attach(host, advertise, remote.uses_tls or insecure)
        pods = (pod_template, image, namespace, token_secret)
        launcher = scale_out.pod_launcher(remote, checkpoint_url, *pods)
    elif scheduler is Scheduler.RAY:
        scale_out.check_actors_can_attach(host, remote.host)
        launcher = scale_out.actor_launcher(remote, checkpoint_url, ray_address)
    options = ServerOptions(
        http,
        grpc,
        server_token(),
        _factory(scheduler, launcher, worker_processes or _PROCESSES_PER_CORE * core_count()),
        state_dir,
        database,
        checkpoint_url,
        membership,
        pipelines,
        has_local_workers,
    )
    asyncio.run(_serve(options, scheduler, signals))


def _keep_private(database: str | None) -> None:
    """Keep the database's URL from child processes, and its password out of `ps`."""
    os.environ.pop(_DATABASE_VARIABLE, None)
    if not (database and secret_spans("", database)):
        return
    given = iter(sys.orig_argv)
    command = []
    for argument in given:
        if argument == "--database":
            next(given, None)
        elif not argument.startswith("--database="):
            command.append(argument)
    if command != sys.orig_argv:
        print(
            "Other users could see the password in --database for a moment. "
            f"Set {_DATABASE_VARIABLE} instead.",
            file=sys.stderr,
            flush=True,
        )
        os.execve(sys.executable, command, os.environ | {_DATABASE_VARIABLE: database})


async def _serve(options: "ServerOptions", scheduler: Scheduler, signals: StopSignals) -> None:
    import asyncio

    from tailrace.controller.server.server import serving
    from tailrace.dataflow.network.tokens import token_file

    stopped = asyncio.Event()

    def stop(signal_count: int) -> None:
        if signal_count > 1:
            signal.raise_signal(signal.SIGTERM)  # Being killed loses nothing.
        stopped.set()

    async with serving(options) as access:
        end_start_up()
        signals.deliver_to(stop)
        place = TOKEN_VARIABLE if os.environ.get(TOKEN_VARIABLE) else token_file()
        news = f"Tailrace is serving at {access.url}, with the token in {place}.\n"
        if _is_read_by_its_user():
            link = sign_in_link(access.url, access.credentials.new_code())
        else:  # A log must hold nothing that signs its readers in.
            link = f"{access.url}/"
        news += f"The console is at {link} (`tailrace console` gives a sign-in link).\n"
        if scheduler is Scheduler.FLEET:
            news += f"Add workers with: tailrace worker --controller {access.grpc}\n"
        print(news, end="", flush=True)  # In one write: the reader may leave after the first line.
        await stopped.wait()
        with contextlib.suppress(OSError):  # The same Ctrl-C may have ended a `tee`.
            print("Stopping after a last checkpoint; signal again to stop now.", flush=True)


def _is_read_by_its_user() -> bool:
    """Whether a person reads standard output. A deployment sets its token, and pipes to a log."""
    is_pipe = stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return sys.stdout.isatty() or (is_pipe and not os.environ.get(TOKEN_VARIABLE))


def _factory(scheduler: Scheduler, remote: "Launcher | None", processes: int) -> "SchedulerFactory":
    from tailrace.controller.scheduling.dedicated import DedicatedScheduler
    from tailrace.controller.scheduling.fleet import FleetScheduler
    from tailrace.controller.scheduling.processes import SharingProcessLauncher
    from tailrace.runtime.embedded import EmbeddedLauncher

    if scheduler is Scheduler.FLEET:
        return FleetScheduler
    if scheduler is Scheduler.EMBEDDED:
        return partial(DedicatedScheduler, EmbeddedLauncher())
    return partial(DedicatedScheduler, remote or SharingProcessLauncher(core_count(), processes))
