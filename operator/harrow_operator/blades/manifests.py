"""A bucket's Deployment, made from its pool's template. No I/O."""

import copy
import hashlib
import json
from collections.abc import Iterator
from typing import Any

from harrow.errors import Invalid
from harrow.resources.common import GROUP
from harrow.resources.pool import Blades, Size
from harrow_engine.elastic.sizes import Bucket, bucket_flags
from harrow_engine.settings import Settings
from harrow_engine.settings.kubernetes import KubernetesSettings
from harrow_operator.kubernetes import Body

BUCKET_LABEL, POOL_LABEL = f"{GROUP}/bucket", f"{GROUP}/pool"
BUCKET_ANNOTATION, EDITION_ANNOTATION = f"{GROUP}/bucket", f"{GROUP}/edition"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
AUDIENCE = GROUP
USER = 65532
GIVE_UP_SECONDS = 3600  # or a pod that was draining when Harrow was uninstalled would wait out its grace period

_BLADE = ["/harrow/ld.so", "--library-path", "/harrow/lib", "/harrow/bin/python", "-I", "-m", "harrow_blade"]
_FILES, _SPILL_FOLDER = "/var/run/harrow/files", "/var/run/harrow/spill"
_RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def deployment_name(bucket: Bucket) -> str:
    readable = f"{bucket.pool[:24]}-{bucket.size[:12]}".replace(".", "-").strip("-")
    return f"{readable}-{hashlib.sha256(str(bucket).encode()).hexdigest()[:6]}"


def bucket_of(body: Body) -> Bucket:
    """Of a pod or a Deployment."""
    return Bucket(*body["metadata"].get("annotations", {}).get(BUCKET_ANNOTATION, "").split("/", 1))


def edition_of(body: Body) -> str:
    """Tells one template from another."""
    return str(body["metadata"].get("annotations", {}).get(EDITION_ANNOTATION, ""))


def deployment(bucket: Bucket, blades: Blades, settings: Settings) -> Body:
    """Without replicas. Raises Invalid for a template that may not be used."""
    _guard(blades.template, settings.kubernetes)
    name = deployment_name(bucket)
    labels = {
        "app.kubernetes.io/name": "harrow",
        "app.kubernetes.io/component": "blade",  # so that no template can pass for the server, to its Service
        POOL_LABEL: bucket.pool[:63].rstrip(".-"),
        BUCKET_LABEL: name,
    }
    try:
        template = _template(bucket, blades, settings)
        edition = hashlib.sha256(json.dumps(template, sort_keys=True).encode()).hexdigest()[:16]
        annotations = {BUCKET_ANNOTATION: str(bucket), EDITION_ANNOTATION: edition}
        metadata = template.setdefault("metadata", {})
        metadata["labels"] = metadata.get("labels", {}) | labels
        metadata["annotations"] = metadata.get("annotations", {}) | annotations | {SAFE_TO_EVICT: "true"}
    except (TypeError, LookupError, AttributeError) as error:
        raise Invalid(f"spec.blades.template: it does not have the shape of a pod template ({error})") from None
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": {
            "selector": {"matchLabels": {BUCKET_LABEL: name}},
            # Old pods are all told at once, and drain. The planner decides when there is room for new ones.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": "100%"}},
            "revisionHistoryLimit": 0,
            "progressDeadlineSeconds": 2**31 - 1,
            "template": template,
        },
    }


def _template(bucket: Bucket, blades: Blades, settings: Settings) -> Body:
    ours, template = settings.kubernetes, copy.deepcopy(blades.template)
    pod = template.setdefault("spec", {})
    renderer = pod.setdefault("containers", [{"image": ours.image, "imagePullPolicy": ours.image_pull_policy}])[0]
    renderer.setdefault("name", "blade")
    if size := next((it for it in blades.sizes if it.name == bucket.size), None):
        _apply_size(pod, renderer, size, ours.gpu_resource)
    renderer["args"] = _flags(bucket, blades, settings.failures.sick_seconds)
    if blades.run_as_owner:
        _run_as_owner(renderer, ours)
    _restrict(pod)
    _inject_blade(pod, renderer, ours, blades.run_as_owner)
    for container in *pod["containers"], *pod["initContainers"]:  # so that a crash is told with its last lines
        container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    pod["automountServiceAccountToken"] = False
    pod.setdefault("serviceAccountName", pod.get("serviceAccount", ours.blade_account))
    pod["terminationGracePeriodSeconds"] = ours.grace_seconds  # a pasted template says 30, which would end renders
    pod.setdefault("enableServiceLinks", False)
    secrets = pod.setdefault("imagePullSecrets", [])
    secrets += [{"name": name} for name in ours.image_pull_secrets if {"name": name} not in secrets]
    return template


def _apply_size(pod: Body, renderer: Body, size: Size, gpu_resource: str) -> None:
    resources = renderer.setdefault("resources", {})
    amounts = size.resources.as_written()
    if "gpus" in amounts:
        named = next((name for name in resources.get("limits", {}) if name.endswith("/gpu")), gpu_resource)
        amounts[named] = str(amounts.pop("gpus"))
    for kind in "requests", "limits":
        resources[kind] = resources.get(kind, {}) | amounts
    pod["nodeSelector"] = pod.get("nodeSelector", {}) | size.node_selector
    pod["tolerations"] = pod.get("tolerations", []) + size.tolerations


def _run_as_owner(renderer: Body, ours: KubernetesSettings) -> None:
    if not ours.owners_config_map:
        raise Invalid("spec.blades.runAsOwner: the farm has no map of owners; an admin sets the chart's `owners`")
    root = {"runAsUser": 0, "runAsNonRoot": False, "allowPrivilegeEscalation": False}
    renderer["securityContext"] = renderer.get("securityContext", {}) | root
    renderer["args"].append(f"--owners={_FILES}/owners.json")
    renderer.setdefault("env", []).append({"name": "HARROW_OWNERS_DIGEST", "value": ours.owners_digest})


def _restrict(pod: Body) -> None:
    """Meet the `restricted` Pod Security level wherever the template does not say otherwise."""
    shared = pod.setdefault("securityContext", {})
    shared.setdefault("seccompProfile", {"type": "RuntimeDefault"})
    for container in *pod["containers"], *pod.get("initContainers", []):
        own = container.get("securityContext", {})
        said = shared | own
        if said.get("runAsUser") != 0 and said.get("runAsNonRoot", True) and not said.get("privileged"):
            user = {name: said.get(name, USER) for name in ("runAsUser", "runAsGroup")}
            container["securityContext"] = _RESTRICTED | user | {"runAsNonRoot": True} | own


def _inject_blade(pod: Body, renderer: Body, ours: KubernetesSettings, run_as_owner: bool) -> None:
    life = ours.grace_seconds + 86400  # the kubelet renews it daily, but may not once the pod is terminating
    files: list[Body] = [{"serviceAccountToken": {"audience": AUDIENCE, "expirationSeconds": life, "path": "token"}}]
    if ours.ca_secret:
        files.append({"secret": {"name": ours.ca_secret, "items": [{"key": "ca.crt", "path": "ca.crt"}]}})
        renderer["args"].append(f"--ca-file={_FILES}/ca.crt")
    if run_as_owner:
        files.append({"configMap": {"name": ours.owners_config_map}})
    pod.setdefault("volumes", []).extend(
        [
            {"name": "harrow-runtime", "emptyDir": {}},
            {"name": "harrow-spill", "emptyDir": {}},
            {"name": "harrow-files", "projected": {"sources": files}},
        ]
    )
    copier = {
        "name": "harrow-runtime",
        "image": ours.image,
        "imagePullPolicy": ours.image_pull_policy,
        "command": ["cp", "-R", "/opt/harrow/runtime/.", "/harrow/"],
        "volumeMounts": [{"name": "harrow-runtime", "mountPath": "/harrow"}],
        "securityContext": _RESTRICTED | {"runAsNonRoot": True, "runAsUser": USER, "readOnlyRootFilesystem": True},
        # The renderer's own, which adds nothing to the pod's total, satisfies a quota and keeps its QoS class.
        "resources": {
            kind: {name: amount for name, amount in amounts.items() if name in ("cpu", "memory")}
            for kind, amounts in renderer.get("resources", {}).items()
            if kind in ("requests", "limits")
        },
    }
    pod.setdefault("initContainers", []).append(copier)
    renderer["command"] = _BLADE
    renderer.setdefault("volumeMounts", []).extend(
        [
            {"name": "harrow-runtime", "mountPath": "/harrow", "readOnly": True},
            {"name": "harrow-spill", "mountPath": _SPILL_FOLDER},
            {"name": "harrow-files", "mountPath": _FILES, "readOnly": True},
        ]
    )
    renderer.setdefault("env", []).extend(
        [{"name": "HARROW_URL", "value": ours.url}, {"name": "HARROW_SPILL_DIR", "value": _SPILL_FOLDER}]
    )


def _flags(bucket: Bucket, blades: Blades, sick_seconds: float) -> list[str]:
    flags = [flag.replace("$", "$$") for flag in bucket_flags(bucket, blades)]  # or Kubernetes would expand $(NAME)
    return [
        *flags,
        f"--token-file={_FILES}/token",
        f"--sick-seconds={sick_seconds}",
        f"--give-up-seconds={GIVE_UP_SECONDS}",
    ]


def _guard(template: Body, ours: KubernetesSettings) -> None:
    """Whoever may write a Pool could otherwise run as the server, or read its tokens and its store."""
    private = {"account": [ours.server_account], "Secret": ours.server_secrets, "volume": ours.server_claims}
    for place, what, name in _references(template, "spec.blades.template"):
        if name in private[what]:
            raise Invalid(f"{place}: {name} is the server's own {what}, which a blade may not use")


def _references(value: Any, place: str) -> Iterator[tuple[str, str, Any]]:
    if isinstance(value, list):
        for number, item in enumerate(value):
            yield from _references(item, f"{place}[{number}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in ("serviceAccount", "serviceAccountName"):
                yield f"{place}.{key}", "account", item
            elif key == "claimName":
                yield f"{place}.{key}", "volume", item
            elif key in ("dataSource", "dataSourceRef") and isinstance(item, dict):  # a clone of a claim
                yield f"{place}.{key}", "volume", item.get("name")
            elif "secret" in key.lower():
                yield f"{place}.{key}", "Secret", item.get("name") if isinstance(item, dict) else item
            yield from _references(item, f"{place}.{key}")
