import pytest

from hack.crd_files import files
from harrow.resources import KINDS
from harrow_operator.crds import definition, missing_fields


def schema_of(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def fields(schema, path=""):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}.{name}", field
        yield from fields(field, f"{path}.{name}")


def test_the_files_match_the_models():
    assert not [path.name for path, text in files() if path.read_text() != text], "run hack/crds"


@pytest.mark.parametrize("kind", KINDS)
def test_every_field_is_described_and_none_has_a_default(kind):
    found = dict(fields(schema_of(definition(kind))))
    assert ".status.conditions.reason" in found
    assert [path for path, field in found.items() if "default" in field or not field.get("description")] == []


def test_an_older_crd_is_known_by_the_fields_that_it_lacks():
    older = definition("Job")
    assert missing_fields("Job", older) == []
    del schema_of(older)["properties"]["spec"]["properties"]["steps"]["items"]["properties"]["chunk"]
    assert missing_fields("Job", older) == ["Job.spec.steps.chunk"]
