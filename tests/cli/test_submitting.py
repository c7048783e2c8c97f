import json
from pathlib import Path

import pytest
import yaml

from tests.support.processes import job


def save(*manifests):
    Path("m.yaml").write_text(yaml.safe_dump_all(manifests))


def policy(kind, name, **spec):
    return {"apiVersion": "harrow.farm/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def test_a_command_runs_for_each_frame_in_the_current_folder(harrow, farm):
    result = harrow("submit --wait --frames 8-10 --tier rush --set env.A=010 -- sh -c 'echo $A ${frame} > f{frame:4}'")
    assert {path.name: path.read_text() for path in Path().iterdir()} == dict.fromkeys(
        ["f0008", "f0009", "f0010"], "010\n"
    )
    assert farm.api.get(f"/jobs/{int(result.stdout)}").json()["spec"]["tier"] == "rush"


def test_frames_without_a_placeholder_draw_a_warning(harrow):
    assert "same for all 9 frames" in harrow("submit --dry-run --frames 1-9 -- render f.exr").stderr
    assert harrow("submit --dry-run --frames 1-9 -- render {frame}").stderr == ""


def test_a_dry_run_prints_the_tasks_and_submits_nothing(harrow, farm):
    lines = harrow("submit --dry-run --frames 1-4,99 --chunk 3 -- r {frame_start} {frame_end}").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines[1:]] == ["1 main 1-3 r 1 3", "2 main 4 r 4 4", "3 main 99 r 99 99"]
    assert farm.api.get("/jobs").json()["items"] == []


def test_a_failed_job_shows_its_log_and_exits_with_1(harrow):
    result = harrow("submit --wait -- sh -c 'echo no texture; exit 3'", code=1)
    assert "no texture\n" in result.stderr and "harrow retry" in result.stderr


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("submit --frames 1-3 echo hi", 2, "must follow --"),
        ("submit", 2, "either files, or a command"),
        ("submit missing.yaml", 1, "cannot read missing.yaml"),
        ("submit --frames 1..3 -- true", 1, "--frames: cannot read '1..3'"),
        ("submit -- echo {frame}", 1, "{frame} is used, but there is no --frames"),
        ("submit --frames 1-9 --chunk 2 -- echo {frame}", 1, "use {frame_start} and {frame_end}"),
        ("submit --tier rsh -- true", 1, "there is no tier rsh"),
        ("submit --set priorty=3 -- true", 1, "did you mean priority?"),
        ("submit --set retries=3 -- true", 1, "steps.NAME.retries"),
        ("why nothing", 1, "there is no job nothing; `harrow get jobs` lists them"),
        ("undelete 999999", 1, "there is no deleted job 999999; `harrow get deleted`"),
        ("retry 1 x", 2, "cannot read 'x' as tasks"),
        ("pause", 2, "either name jobs, or select them"),
        ("delete --yes --search ''", 2, "it is empty"),
        ("close host typo", 1, "harrow get hosts"),
    ],
)
def test_a_mistake_is_answered_with_what_to_do(harrow, line, code, message):
    assert message in harrow(line, code).stderr


def test_a_missing_address_or_token_is_named(harrow):
    assert "set HARROW_URL" in harrow("get jobs", 1, env={"HARROW_URL": None}).stderr
    assert "harrow tokens create" in harrow("get jobs", 1, env={"HARROW_TOKEN": "wrong"}).stderr


def test_apply_sends_policy_first_and_says_what_changed(harrow, farm):
    first = job("true", name="first", tier="night", limits=["seats"])
    rest = [first, policy("Tier", "night", priority=5), policy("Limit", "seats", max=1)]
    save(job("true", name="second", afterJobs=["first"]), *rest)
    assert harrow("apply m.yaml").stdout.count(": created") == 4
    assert farm.wait("second")["phase"] == "Succeeded"
    save(job("true", name="second", afterJobs=["first"], priority=2), *rest)
    assert [line.split(": ")[1] for line in harrow("apply m.yaml").stdout.splitlines()] == ["unchanged"] * 3 + [
        "changed"
    ]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (job("true", prority=1), "spec.prority: unknown field"),
        (job("true", pool="nowhere"), "spec.pool: there is no pool nowhere"),
        (policy("Tier", "unsent"), "Tier unsent is also in m.yaml, document 1"),
    ],
)
def test_nothing_is_applied_if_any_document_is_bad(harrow, farm, bad, message):
    save(policy("Tier", "unsent"), bad)
    assert f"m.yaml, document 2: {message}" in harrow("apply m.yaml", 1).stderr
    assert farm.api.get("/tiers/unsent").status_code == 404


def test_jobs_submitted_again_wait_for_each_other_and_not_for_their_namesakes(harrow, farm):
    save(job("true", name="comp", afterJobs=["sim"]), job("true", name="sim"))
    harrow("submit m.yaml")
    sim, comp = harrow("submit m.yaml").stdout.split()
    assert farm.api.get(f"/jobs/{comp}").json()["spec"]["afterJobs"] == [sim]


def test_a_tractor_script_is_submitted_and_its_faults_name_the_file(harrow):
    Path("a.alf").write_text("Job -title {Two} -subtasks {Task one -cmds {RemoteCmd {touch made}}; Task two}")
    assert harrow("submit --dry-run a.alf").stdout == "Two: 2 tasks\n1  one  touch made\n2  two\n"
    harrow("submit --wait a.alf")
    assert Path("made").exists()
    Path("b.alf").write_text("Job -title {Open")
    assert "b.alf: line 1" in harrow("submit b.alf", 1).stderr


def test_options_beat_what_a_tractor_script_says(harrow, farm):
    Path("a.alf").write_text("Job -title old -priority 3 -tier batch -subtasks {Task one -cmds {RemoteCmd true}}")
    harrow("submit a.alf --name shot9 --priority 8 --tier rush --branch /alf --set paused=true --set env.A=010")
    spec = farm.api.get("/jobs/shot9").json()["spec"]
    wanted = {"title": "old", "priority": 8, "tier": "rush", "branch": "/alf", "paused": True, "env": {"A": "010"}}
    assert {field: spec[field] for field in wanted} == wanted
    assert harrow("get subtasks shot9").stdout.split()[4:6] == ["1", "one"]
    assert "a.alf: spec.spooled: a script's tasks" in harrow("submit a.alf --set spooled.graph=other", 1).stderr
    harrow("delete branch /alf")


def test_a_manifest_on_standard_input_keeps_its_meaning_as_windows_saves_it(harrow):
    text = (
        "kind: Job\r\nspec:\r\n  title: 镜头\r\n  steps: [{name: a, frames: 010, command: [echo, 010, no, 1:30]}]\r\n"
    )
    jid = harrow("submit -", input=text.encode("utf-16")).stdout
    spec = json.loads(harrow(f"get job {jid} -o json").stdout)["spec"]
    assert (spec["title"], spec["steps"][0]["command"]) == ("镜头", ["echo", "010", "no", "1:30"])
