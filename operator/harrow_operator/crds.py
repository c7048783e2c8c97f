"""CustomResourceDefinitions, generated from the resource models."""

from collections.abc import Iterator
from typing import Any

from harrow.resources import KINDS, PLURALS
from harrow.resources.common import GROUP, VERSION

Schema = dict[str, Any]

# No `default`: a field that a resource leaves out is the settings' to decide.
_KEYWORDS = {"type", "description", "enum", "format", "pattern", "required", "minimum", "maximum"}
_KEYWORDS |= {"minLength", "maxLength", "minItems", "maxItems"}
_READY = '.status.conditions[?(@.type=="Ready")]'
_COLUMNS = {
    "Job": [
        ("Jid", "integer", ".status.jid"),
        ("Owner", "string", ".spec.owner"),
        ("Phase", "string", ".status.phase"),
        *((state.title(), "integer", f".status.tasks.{state}") for state in ("active", "done", "error", "total")),
        ("Waiting", "string", '.status.conditions[?(@.type=="Waiting")].reason'),
        ("Expected end", "string", ".status.expectedEndTime"),  # a date column can show only the past
    ],
    "Pool": [
        ("Blades", "integer", ".status.blades"),
        ("Min", "integer", ".spec.blades.min"),
        ("Max", "integer", ".spec.blades.max"),
        ("Ready", "string", f"{_READY}.status"),
        ("Reason", "string", f"{_READY}.reason"),
    ],
    "Branch": [
        ("Path", "string", ".spec.path"),
        ("Priority", "number", ".spec.priority"),
        ("Paused", "boolean", ".spec.paused"),
        ("Jobs", "integer", ".status.jobsTotal"),
        ("Running", "integer", ".status.runningTasks"),
    ],
    "Tier": [
        ("Priority", "number", ".spec.priority"),
        ("Paused", "boolean", ".spec.paused"),
        ("Jobs", "integer", ".status.jobs"),
        ("Running", "integer", ".status.runningTasks"),
    ],
    "Limit": [
        ("Max", "integer", ".spec.max"),
        ("In use", "integer", ".status.inUse"),
        ("Outside", "integer", ".status.inUseOutside"),
    ],
}


def definition(kind: str) -> Schema:
    model = KINDS[kind].model_json_schema()
    parts = {name: _structural(model["properties"][name], model["$defs"]) for name in ("spec", "status")}
    schema: Schema = {"type": "object", "description": model["description"], "properties": parts}
    if "spec" in model.get("required", ()):
        schema["required"] = ["spec"]
    if kind == "Job":
        schema["x-kubernetes-validations"] = list(_job_rules())
    columns = [*_COLUMNS[kind], ("Age", "date", ".metadata.creationTimestamp")]
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [dict(zip(("name", "type", "jsonPath"), it, strict=True)) for it in columns],
        "schema": {"openAPIV3Schema": schema},
    }
    names = {"kind": kind, "plural": PLURALS[kind], "singular": kind.lower(), "shortNames": [f"h{kind.lower()}"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURALS[kind]}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": names | {"categories": ["harrow"]},
            "versions": [version],
        },
    }


def _structural(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """JSON Schema, in the subset that Kubernetes takes."""
    if "anyOf" in schema:
        (only,) = (choice for choice in schema["anyOf"] if choice != {"type": "null"})
        schema = only | schema
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
    result = {keyword: value for keyword, value in schema.items() if keyword in _KEYWORDS}
    if schema.get("x-kubernetes-int-or-string"):
        del result["type"]
        result["x-kubernetes-int-or-string"] = True
    if "items" in schema:
        result["items"] = _structural(schema["items"], definitions)
    if "properties" in schema:
        result["properties"] = {name: _structural(it, definitions) for name, it in schema["properties"].items()}
    if schema.get("additionalProperties") is True:
        result["x-kubernetes-preserve-unknown-fields"] = True
    elif schema.get("additionalProperties"):
        result["additionalProperties"] = _structural(schema["additionalProperties"], definitions)
    return result


def _job_rules() -> Iterator[dict[str, str]]:
    """A job that was refused has no jid, and can still be mended."""

    def fixed(what: str, expression: str) -> dict[str, str]:
        new, old = expression.format("self.spec"), expression.format("oldSelf.spec")
        return {
            "rule": f"!has(oldSelf.status) || !has(oldSelf.status.jid) || {new} == {old}",
            "message": f"{what} is fixed once a job is accepted; submit a new job, or delete this one first",
        }

    yield fixed("spec.owner", "(has({0}.owner) ? {0}.owner : '')")
    yield fixed("spec.spooled.graph", "(has({0}.spooled) ? {0}.spooled.graph : '')")
    for field, absent in ("name", "''"), ("frames", "''"), ("chunk", "1"), ("needs", "[]"), ("scouts", "''"):
        of_each = f"(has({{0}}.steps) ? {{0}}.steps : []).map(s, s.?{field}.orValue({absent}))"
        yield fixed(f"spec.steps[*].{field}", of_each)


def missing_fields(kind: str, installed: Schema) -> list[str]:
    """What the API server would silently drop, under this CRD."""

    def fields(crd: Schema) -> set[str]:
        schemas = [it["schema"]["openAPIV3Schema"] for it in crd["spec"]["versions"] if it["name"] == VERSION]
        return {path for schema in schemas for path in _paths(schema, kind)}

    return sorted(fields(definition(kind)) - fields(installed))


def _paths(schema: Schema, path: str) -> Iterator[str]:
    yield path
    fields = schema.get("items", schema)
    if not fields.get("x-kubernetes-preserve-unknown-fields"):  # or nothing in it is dropped
        for name, inner in fields.get("properties", {}).items():
            yield from _paths(inner, f"{path}.{name}")
