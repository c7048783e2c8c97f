"""The shape of what Harrow reads in a pod template. Every other field is kept as it is, for Kubernetes to judge."""

import re
from typing import Any

from harrow.errors import Invalid
from harrow.resources.common import missing_dash

Schema = dict[str, Any]

_QUANTITY = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]++)?")
_KINDS = {
    "object": (dict, "a mapping"),
    "array": (list, "a list"),
    "string": (str, "text"),
    "integer": (int, "a whole number"),
    "boolean": (bool, "true or false"),
}


def _value(kind: str, description: str) -> Schema:
    return {"type": kind, "description": description}


def _mapping(description: str, **properties: Schema) -> Schema:
    known = {"properties": properties} if properties else {}
    return _value("object", description) | known | {"additionalProperties": True}


def _list(description: str, **properties: Schema) -> Schema:
    items = _mapping("", **properties)
    del items["description"]
    return _value("array", description) | {"items": items}


def _amounts(description: str) -> Schema:
    """A CRD has no type for them: Kubernetes takes `cpu: 0.5` in a pod, but not as an int-or-string."""
    return _mapping(description) | {"x-quantities": True}


_SECURITY = _mapping(
    "What it leaves out is filled in to meet the restricted Pod Security level.",
    runAsUser=_value("integer", "The user's number. 65532 by default."),
    runAsGroup=_value("integer", "The group's number. 65532 by default."),
    runAsNonRoot=_value("boolean", "Whether root is refused."),
    privileged=_value("boolean", "Whether a container has the node's privileges."),
)
_CONTAINER = {
    "name": _value("string", "Unique within the pod. The renderer's is blade by default."),
    "image": _value("string", "The image to run."),
    "env": _list("Environment variables."),
    "volumeMounts": _list("Where volumes appear."),
    "resources": _mapping(
        "A size's resources replace the renderer's.",
        requests=_amounts("What the container is sure to get."),
        limits=_amounts("The most that it may use. The renderer's are the blade's capacity."),
    ),
    "securityContext": _SECURITY,
}
TEMPLATE = _mapping(
    "A pod template. Its first container is the renderer's unmodified image.",
    metadata=_mapping(
        "The pod's metadata.",
        labels=_mapping("Harrow adds its own."),
        annotations=_mapping("Harrow adds its own."),
    ),
    spec=_mapping(
        "A pod's spec. It may have any field that a pod has.",
        containers=_list("The first is the renderer, in which the blade runs.", **_CONTAINER) | {"minItems": 1},
        initContainers=_list("They run before the blade starts.", **_CONTAINER),
        volumes=_list("What containers can mount."),
        imagePullSecrets=_list("The farm's own are added."),
        nodeSelector=_mapping("A size's is added."),
        tolerations=_list("A size's are added."),
        securityContext=_SECURITY,
        serviceAccountName=_value("string", "The blades' own account by default."),
        serviceAccount=_value("string", "The older name of serviceAccountName."),
    ),
)


def shaped(template: dict[str, Any]) -> Any:
    """Refuse a template of the wrong shape. Known fields that are null are dropped, as Kubernetes drops them."""
    return _shaped(template, TEMPLATE, "")


def _shaped(value: Any, schema: Schema, place: str) -> Any:
    kind, words = _KINDS[schema["type"]]
    if kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        if kind is list and isinstance(value, dict):
            raise Invalid(f"{place}: {missing_dash(value)}")
        advice = "; write its fields without a dash" if kind is dict and isinstance(value, list) else ""
        raise Invalid(f"{place}: it must be {words}{advice}")
    if isinstance(value, list):
        if len(value) < schema.get("minItems", 0):
            raise Invalid(f"{place}: it may not be empty")
        return [_shaped(item, schema["items"], f"{place}[{number}]") for number, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if schema.get("x-quantities"):
        _check_amounts(value, place)
    known = schema.get("properties", {})
    return {
        name: _shaped(item, known[name], f"{place}.{name}") if name in known else item
        for name, item in value.items()
        if item is not None or name not in known
    }


def _check_amounts(amounts: dict[str, Any], place: str) -> None:
    for name, amount in amounts.items():
        if amount is not None and not (type(amount) in (int, float, str) and _QUANTITY.fullmatch(str(amount).strip())):
            raise Invalid(f"{place}[{name!r}]: it must be an amount, such as 2, 500m or 16Gi")
