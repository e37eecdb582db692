"""What a pod's status says about its worker."""

from kubernetes.client import V1ContainerStateTerminated, V1ContainerStatus, V1Pod, V1PodStatus

from tailrace.controller.scheduling.kubernetes.template import CONTAINER

_ON_ITS_WAY = (None, "ContainerCreating", "PodInitializing")
# The worker's own errors, and the runtime's. After any other, the message is just the log's end.
_EXPLAINED_EXITS = (1, 128)
_MAX_MESSAGE_LENGTH = 500


def lack_of(pod: V1Pod) -> str | None:
    """What keeps it from starting, unless that is only time."""
    status = pod.status or V1PodStatus()
    for condition in status.conditions or ():
        if (condition.type, condition.status) == ("PodScheduled", "False"):
            return f"a node for a worker's pod ({_told(condition.reason, condition.message)})"
    for container in _containers(status):
        waiting = container.state and container.state.waiting
        if waiting and waiting.reason not in _ON_ITS_WAY:
            return f"a worker's pod to start ({_told(waiting.reason, waiting.message)})"
    return None


def end_of(pod: V1Pod, *, is_gone: bool) -> str | None:
    """How its worker ended, if it has. One that is being deleted may still hand its work over."""
    status = pod.status or V1PodStatus()
    is_deleted = is_gone or bool(pod.metadata and pod.metadata.deletion_timestamp)
    exits = {
        container.name: container.state.terminated
        for container in _containers(status)
        if container.state and container.state.terminated
    }
    # A sidecar keeps a pod Running without its worker.
    if not (is_gone or CONTAINER in exits or status.phase in ("Failed", "Succeeded")):
        return None
    if status.reason:
        return f"its pod failed ({_told(status.reason, status.message)})"
    for condition in status.conditions or ():
        if (condition.type, condition.status) == ("DisruptionTarget", "True"):
            return f"its pod was evicted ({_told(condition.reason, condition.message)})"
    if is_deleted:
        return "its pod was deleted"
    failed = (name for name, ended in exits.items() if ended.exit_code)
    name = CONTAINER if CONTAINER in exits else next(failed, None)
    return f"its pod's container {name} {_exit(exits[name])}" if name else "its pod failed"


def _containers(status: V1PodStatus) -> list[V1ContainerStatus]:
    return [*(status.init_container_statuses or ()), *(status.container_statuses or ())]


def _exit(ended: V1ContainerStateTerminated) -> str:
    last_line = (ended.message or "").strip().rpartition("\n")[2]
    message = last_line if ended.exit_code in _EXPLAINED_EXITS else None
    return f"exited with status {ended.exit_code} ({_told(ended.reason, message)})"


def _told(reason: str | None, message: str | None) -> str:
    parts = (reason, (message or "")[:_MAX_MESSAGE_LENGTH].strip().removesuffix("."))
    return ": ".join(filter(None, parts)) or "no reason given"
