"""The flags of `serve` for workers on Kubernetes or Ray, and the launchers that they make."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.network.rpc import is_loopback
from tailrace.dataflow.process.machine import MAX_PARALLELISM

if TYPE_CHECKING:
    from tailrace.controller.scheduling.launchers import Launcher, RemoteOptions

_option = partial(typer.Option, rich_help_panel="Kubernetes and Ray")

WorkerSlotsOption = Annotated[
    int, _option(min=1, max=MAX_PARALLELISM, help="The most slots in one pod or actor.")
]
PodTemplateOption = Annotated[
    Path | None,
    _option(
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="A Pod in YAML, with a container named worker.",
    ),
]
ImageOption = Annotated[
    str | None,
    _option(metavar="NAME", help="The image of worker pods.", show_default="the template's"),
]
NamespaceOption = Annotated[str, _option(metavar="NAME", help="Where worker pods run.")]
TokenSecretOption = Annotated[
    str, _option(metavar="NAME", help="The Secret whose key 'token' holds this server's token.")
]
RayAddressOption = Annotated[
    str | None,
    _option(
        metavar="HOST:PORT",
        help="The running Ray cluster to join.",
        show_default="RAY_ADDRESS, or the one on this machine",
    ),
]


def check_pods_can_attach(host: str, advertise: str | None, is_protected: bool) -> None:
    """Raise UsageError unless pods could reach the server, and safely."""
    if is_loopback(host) and not advertise:
        raise UsageError(f"Pods could not reach a server on {host}. Give --host.")
    if not is_protected:
        raise UsageError(
            "Pods listen on the cluster's network, where others could read the token and the "
            "data. Give --tls-cert and --tls-key, or --insecure on a network that you trust."
        )


def check_actors_can_attach(host: str, advertised: str) -> None:
    """Raise UsageError unless Ray's other nodes could reach the server."""
    if is_loopback(host) and not is_loopback(advertised):
        raise UsageError(f"Ray's other nodes could not reach a server on {host}. Give --host.")


def pod_launcher(
    options: "RemoteOptions",
    checkpoint_url: str | None,
    file: Path | None,
    image: str | None,
    namespace: str,
    token_secret: str,
) -> "Launcher":
    """Check the Kubernetes flags against the cluster, and return the launcher of pods."""
    _require("kubernetes")

    from fsspec.implementations.local import LocalFileSystem

    from tailrace.controller.scheduling.kubernetes.api import PodApi
    from tailrace.controller.scheduling.kubernetes.launcher import PodLauncher
    from tailrace.controller.scheduling.kubernetes.template import PodTemplate
    from tailrace.dataflow.storage.folder import open_filesystem

    filesystem, path = open_filesystem(_shared(checkpoint_url, "Pods"))
    template = PodTemplate(file, image, token_secret)
    if isinstance(filesystem, LocalFileSystem) and not template.shares(path):
        raise UsageError(
            f"Checkpoints in {path} would vanish with each pod. Mount a shared volume there in "
            "--pod-template, or give --checkpoint-url an object store."
        )
    launcher = PodLauncher(options, template, PodApi(namespace))
    launcher.check()
    return launcher


def actor_launcher(
    options: "RemoteOptions", checkpoint_url: str | None, address: str | None
) -> "Launcher":
    """Join the Ray cluster, and return the launcher of actors."""
    _require("ray")
    if not is_loopback(options.host):
        _shared(checkpoint_url, "Ray's other nodes")

    from tailrace.controller.scheduling.ray import ActorLauncher, connect
    from tailrace.runtime.ray_actor import TailraceWorker

    connect(address)
    return ActorLauncher(options, TailraceWorker)


def _require(extra: str) -> None:
    if find_spec(extra) is None:
        raise UsageError(f"--scheduler {extra} needs its client: pip install 'tailrace[{extra}]'")


def _shared(checkpoint_url: str | None, workers: str) -> str:
    if checkpoint_url is None:
        raise UsageError(
            f"{workers} cannot reach the state folder. Give --checkpoint-url an object store, "
            "or a path that the server and every worker share."
        )
    return checkpoint_url
