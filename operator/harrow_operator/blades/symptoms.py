"""What a pod's or a Deployment's status says about its blades. No I/O."""

from datetime import datetime
from typing import NamedTuple

from harrow_engine.farm.failures import Result
from harrow_operator.kubernetes import Body

_NEVER_STARTS = {
    "ErrImagePull": "ErrImagePull",
    "ImagePullBackOff": "ErrImagePull",  # the same trouble, so that a repeat is recognised
    "ErrImageNeverPull": "ErrImagePull",
    "InvalidImageName": "InvalidImageName",
    "CreateContainerConfigError": "CreateContainerError",
    "CreateContainerError": "CreateContainerError",
    "RunContainerError": "CrashLoopBackOff",
    "CrashLoopBackOff": "CrashLoopBackOff",
}


class Symptom(NamedTuple):
    reason: str
    message: str


def seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def deleted_at(pod: Body) -> float | None:
    """When it was told to go. Its deletionTimestamp is when its grace runs out."""
    metadata = pod["metadata"]
    stamp = metadata.get("deletionTimestamp")
    return seconds(stamp) - metadata.get("deletionGracePeriodSeconds", 0) if stamp else None


def has_ended(pod: Body) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def _renderer(pod: Body) -> Body:
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((it for it in statuses if it["name"] == pod["spec"]["containers"][0]["name"]), {})


def _last_end(container: Body) -> Body:
    return container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated") or {}


def is_running(pod: Body) -> bool:
    return "running" in _renderer(pod).get("state", {})


def container_ends(pod: Body) -> int:
    """How often the blade's container has ended."""
    container = _renderer(pod)
    return int(container.get("restartCount", 0)) + (not is_running(pod) and bool(_last_end(container)))


def fate(pod: Body, earlier_ends: int, silent: bool) -> Result:
    """What became of the tasks of a blade whose container or pod is gone. `silent` if the engine had given it up."""
    name, status = pod["metadata"]["name"], pod.get("status", {})
    end = _last_end(_renderer(pod)) if container_ends(pod) > earlier_ends else {}
    # OOMKilled with exit code 0 only says that a task was killed earlier.
    if end.get("reason") == "OOMKilled" and end.get("exitCode"):
        return Result(None, "memory", f"pod {name} was killed for using too much memory")
    if status.get("reason") == "Evicted":  # for what it used, so the task may do the same to the next pod
        return Result(None, "lost", f"pod {name} was evicted: {status.get('message', '')}")
    if silent:
        return Result(None, "lost", f"pod {name} stopped answering, and was ended")
    if deleted_at(pod) or has_ended(pod) or not end:
        return Result(None, "evicted", f"pod {name} was deleted or evicted")
    return Result(None, "lost", f"the container of pod {name} ended with exit code {end.get('exitCode')}")


def launch_failure(pod: Body) -> Symptom | None:
    """Why its blade will never connect."""
    status = pod.get("status", {})
    if status.get("phase") == "Failed":
        return Symptom(status.get("reason", "PodFailed"), status.get("message", "the pod failed"))
    for container in *status.get("initContainerStatuses", []), *status.get("containerStatuses", []):
        waiting = container.get("state", {}).get("waiting", {})
        if reason := _NEVER_STARTS.get(waiting.get("reason")):
            end = _last_end(container)
            ended = end and f"container {container['name']} ended with {end['exitCode']}: {end.get('message', '')}"
            return Symptom(reason, (ended or waiting.get("message", reason)).strip(": \n")[:1000])
    return None


def hindrance(body: Body) -> Symptom | None:
    """Why a pod has no node, or a Deployment no pods. Kubernetes keeps trying, and an autoscaler may add a node."""
    for it in body.get("status", {}).get("conditions", []):
        if it.get("reason") == "Unschedulable" or (it["type"], it["status"]) == ("ReplicaFailure", "True"):
            return Symptom(it["reason"], it.get("message", ""))
    return None
