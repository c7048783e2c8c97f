"""A Pool's template has the shape that Harrow reads, by the model and by the CRD, and keeps everything else."""

import copy
from contextlib import suppress

import pytest

from harrow.errors import Invalid
from harrow.resources.pool import Blades
from harrow_engine.elastic.sizes import Bucket, sizes_of
from harrow_engine.settings import Settings
from harrow_operator.blades.manifests import deployment
from harrow_operator.crds import definition, missing_fields

SECURITY = {"runAsUser": 5, "runAsGroup": 5, "runAsNonRoot": True, "privileged": False, "fsGroup": 5}
CONTAINER = {
    "name": "maya",
    "image": "maya:2027",
    "env": [{"name": "A", "value": "b"}],
    "volumeMounts": [{"name": "show", "mountPath": "/show"}],
    "resources": {"requests": {"cpu": 0.5}, "limits": {"cpu": "500m", "memory": "1e9", "amd.com/gpu": 1}, "claims": []},
    "securityContext": SECURITY,
    "ports": [{"containerPort": 80}],
}
TEMPLATE = {
    "metadata": {"labels": {"a": "b"}, "annotations": {"a": "b"}, "creationTimestamp": None},
    "spec": {
        "containers": [CONTAINER],
        "initContainers": [copy.deepcopy(CONTAINER)],
        "volumes": [{"name": "show", "emptyDir": {}}],
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"a": "b"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "securityContext": dict(SECURITY),
        "serviceAccountName": "render",
        "hostAliases": [{"ip": "10.0.0.1", "hostnames": ["licences"]}],
    },
}


def test_a_template_is_kept_as_it_was_written():
    assert Blades.parse({"template": TEMPLATE}).template == TEMPLATE


def test_null_means_absent_where_harrow_reads():
    template = {"metadata": None, "spec": {"volumes": None, "containers": [{"image": "a", "resources": None}]}}
    assert Blades.parse({"template": template}).template == {"spec": {"containers": [{"image": "a"}]}}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"containers": {"image": "a"}}, "containers: it must be a list, not a mapping; start each item with a dash"),
        ({"containers": []}, "containers: it may not be empty"),
        ({"containers": ["maya"]}, "containers[0]: it must be a mapping"),
        ({"nodeSelector": [{"a": "b"}]}, "nodeSelector: it must be a mapping; write its fields without a dash"),
        ({"securityContext": {"runAsUser": True}}, "securityContext.runAsUser: it must be a whole number"),
        (
            {"containers": [{"resources": {"limits": {"memory": "16GB"}}}]},
            "containers[0].resources.limits['memory']: it must be an amount",
        ),
    ],
)
def test_a_slip_is_named_with_its_place(spec, message):
    with pytest.raises(Invalid) as refusal:
        Blades.parse({"template": {"spec": spec}})
    assert str(refusal.value).startswith(f"template.spec.{message}")


def test_a_sizes_tolerations_need_their_dash_too():
    with pytest.raises(Invalid, match=r"^sizes\[0\]\.tolerations: it must be a list.* `- key: \.\.\.`"):
        Blades.parse({"sizes": [{"name": "gpu", "tolerations": {"key": "gpu"}}]})


def variants(value):
    """The value, with one part at a time replaced by something of another shape."""
    yield from (None, "x", 7, 0.5, True, [], {}, ["x"], [None], [[]], [{}], {"x": "y"}, {"x": []})
    if isinstance(value, dict):
        yield from (value | {name: other} for name, item in value.items() for other in variants(item))
    elif isinstance(value, list) and value:
        yield from ([other] for other in variants(value[0]))


def accepted():
    for template in variants(TEMPLATE):
        with suppress(Invalid):
            sizes = [{"name": "gpu", "resources": {"gpus": 1}}]
            yield Blades.parse({"template": template, "runAsOwner": True, "sizes": sizes})


def test_whatever_the_model_accepts_can_be_made_into_a_deployment():
    settings, pools = Settings.parse({"kubernetes": {"ownersConfigMap": "owners"}}), list(accepted())
    assert len(pools) > 200
    for blades in pools:
        assert list(sizes_of(blades)) == ["gpu"]
        deployment(Bucket("maya", "gpu"), blades, settings)


def blades_schema(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["blades"]


def fits(value, schema):
    """Whether Kubernetes would take the value, and prune nothing but nulls."""
    kinds = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}
    if type(value) is not kinds[schema["type"]]:
        return False
    if isinstance(value, list):
        return len(value) >= schema.get("minItems", 0) and all(fits(item, schema["items"]) for item in value)
    known, keeps = schema.get("properties", {}), schema.get("x-kubernetes-preserve-unknown-fields")
    fields = value.items() if isinstance(value, dict) else ()
    return all(item is None or fits(item, known[name]) if name in known else keeps for name, item in fields)


def test_the_crd_takes_what_the_model_takes_and_refuses_a_missing_dash():
    schema = blades_schema(definition("Pool"))["properties"]["template"]
    assert [blades.template for blades in accepted() if not fits(blades.template, schema)] == []
    assert not fits({"spec": {"containers": CONTAINER}}, schema)


def test_a_crd_that_leaves_the_whole_template_open_lacks_no_field():
    older = definition("Pool")
    del blades_schema(older)["properties"]["template"]["properties"]
    assert missing_fields("Pool", older) == []


def test_the_settings_hold_nothing_that_cannot_be_stored():
    with pytest.raises(Invalid, match=r"^kubernetes\.image: text may not hold a NUL"):
        Settings.parse({"kubernetes": {"image": "a\0"}})
    with pytest.raises(Invalid, match=r"^pools\.a\.blades\.template\.x\[0\]: text may not hold half a surrogate"):
        Settings.parse({"pools": {"a": {"blades": {"template": {"x": ["\ud800"]}}}}})
