import json

import pytest

from harrow.errors import Invalid
from harrow.manifests import read_documents
from harrow.resources import parse_resource
from harrow.service import parse_service

JOB = """\
apiVersion: harrow.farm/v1alpha1
kind: Job
metadata: {name: shot}
spec:
  title: ショット 10
  priority: 010
  paused: no
  env: {SHOT: 010, ON: on, NOTHING: null}
  steps:
    - name: render
      frames: 1:30
      command: [render, 010, 1.10, true, no, null, ~, 1e3, 0x10, 2024-01-02]
"""


def load(content):
    content = content.encode() if isinstance(content, str) else content
    return [parse_resource(document) for document in read_documents(content, "f.yaml")]


def test_bare_words_keep_their_spelling():
    spec = load(JOB)[0].spec
    assert spec.steps[0].command == "render 010 1.10 true no null ~ 1e3 0x10 2024-01-02".split()  # noqa: SIM905
    assert len(spec.steps[0].chunks()) == 30
    assert (spec.priority, spec.paused, spec.env) == (10, False, {"SHOT": "010", "ON": "on", "NOTHING": "null"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    assert load(JOB.replace("\n", "\r\n").encode(encoding)) == load(JOB)


def test_every_document_of_a_file_is_read():
    assert [it.name for it in load(f"---\n{JOB}---\n# nothing\n---\n{JOB.replace('shot', 'other')}")] == [
        "shot",
        "other",
    ]


def test_a_pod_template_gets_the_types_that_kubernetes_wants():
    template = """{metadata: {labels: {a: 1}}, spec: {hostPID: false, priority: 5,
      containers: [{args: [1, true], env: [{name: A, value: 010}]}], volumes: [{secret: {defaultMode: 0440}}]}}"""
    assert load(f"{{kind: Pool, spec: {{blades: {{template: {template}}}}}}}")[0].spec.blades.template == {
        "metadata": {"labels": {"a": "1"}},
        "spec": {
            "hostPID": False,
            "priority": 5,
            "containers": [{"args": ["1", "true"], "env": [{"name": "A", "value": "010"}]}],
            "volumes": [{"secret": {"defaultMode": 0o440}}],
        },
    }


def test_json_keeps_any_character():
    document = {"title": "🎬 \\ud83c\\udfac é"}
    assert read_documents(json.dumps(document, indent="\t").encode(), "f.json") == [document]


def test_a_service_may_end_in_any_kind_of_space():
    assert parse_service("linux,\u00a0").atoms == {"linux"}


def test_anchors_and_merges_work():
    text = "{kind: Job, spec: {steps: [&a {name: a, command: [x], slots: 2}, {<<: *a, name: b}]}}"
    assert [(step.name, step.slots) for step in load(text)[0].spec.steps] == [("a", 2), ("b", 2)]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + JOB, "f.yaml:13:1: apiVersion is given twice"),
        ("a:\n\tb: 1", "f.yaml:2:1: .*tabs"),
        ("service: !gpu", "f.yaml:1:10: .*in quotes"),
        ("command: [ls, *exr]", "in quotes"),
        ("a:\u00a01\nb: 2", "no-break space"),
        ("```yaml\na: 1\n```", "remove the ```"),
        ("[" * 100_000, "nesting"),
        (BOMB, "1,000,000 values"),
        (b"title: caf\xe9 noir", "UTF-8"),
        ("- 1", "a manifest is a mapping"),
        ("kind: job", "kind: 'job'; it must be one of Job"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_refused_with_its_place(text, message):
    with pytest.raises(Invalid, match=message):
        load(text)


def step(name="a", **fields):
    return {"name": name, "command": ["true"], **fields}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"steps": [step(fraems="1")]}, r"spec.steps\[0\].fraems: unknown field"),
        ({"steps": [step(frames="1-x")]}, r"spec.steps\[0\].frames: cannot read '1-x'"),
        ({"steps": [step(needs=[{"step": "b"}])]}, r"spec.steps\[0\].needs\[0\].step: there is no step named 'b'"),
        (
            {"steps": [step(needs=[{"step": "b"}]), step("b", needs=[{"step": "a"}])]},
            r"needs: a cycle: a needs b needs a",
        ),
        ({"steps": [step(frames="1-5000001")]}, r"spec.steps\[0\].frames: that makes 5,000,001 tasks"),
        ({"steps": [step(), step()]}, r"spec.steps\[1\].name: two steps"),
        ({"steps": []}, "spec.steps: a job needs a step"),
        ({"steps": [step(command=["$(FRAME)"], frames="1-4", chunk=2)]}, r"steps\[0\].command: .* would skip frames"),
        ({"steps": [step(command=["$(FRAME_END)"], frames="1-9x2", chunk=2)]}, r"pass \$\(FRAME_STEP\) too"),
        ({"steps": [step(command=["$(FRAME)"])]}, "the step has no frames"),
        ({"steps": [step(command=["a", 1.1])]}, r"spec.steps\[0\].command\[1\]: .*string"),
        ({"steps": [step(command=["a", True])]}, r"spec.steps\[0\].command\[1\]: .*string"),
        ({"steps": [step(command=["a\0"])]}, "NUL"),
        ({"steps": [step(service="a &&")]}, r"spec.steps\[0\].service: expected a key"),
        ({"steps": [step(resources={"memory": "16"})]}, "only 16 bytes"),
        ({"steps": [step()], "owner": "../x"}, "spec.owner: .* cannot be an owner"),
        ({"steps": [step()], "after": "20270105"}, "spec.after: cannot read '20270105' as a time"),
        ({"steps": [step()], "deadline": "2027-01-05 22:00"}, "spec.deadline: it needs a time zone"),
        ({"steps": [step(frames="1")], "env": {"A": "$(FRAME)"}}, "spec.env: .* only in a step's"),
        ({"steps": [step()], "priority": "nan"}, "spec.priority"),
    ],
)
def test_a_bad_job_is_refused_by_field(spec, message):
    with pytest.raises(Invalid, match=message):
        parse_resource({"kind": "Job", "spec": spec})
