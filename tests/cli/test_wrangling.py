import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
import pytest
import yaml

from tests.support import wait_until
from tests.support.processes import HARROW, job


def states(farm, jid):
    return [task["state"] for task in farm.tasks(jid)]


def spec(farm, path):
    return farm.api.get(path).raise_for_status().json()["spec"]


def rows(result):
    return [line.split() for line in click.unstyle(result.stdout).splitlines()[1:]]


def test_a_failed_frame_is_found_read_and_retried(harrow, farm):
    script = "test $FRAME -lt 3 || test -e fixed || { echo Error: no texture for $FRAME; exit 1; }"
    jid = farm.submit(job("sh", "-c", script, frames="1-4", workingDir=str(Path.cwd())))
    harrow(f"wait {jid}", 1)
    assert [row[0] for row in rows(harrow(f"get tasks {jid} --state error"))] == ["3", "4"]
    errors = harrow(f"get errors {jid}").stdout
    assert "2 tasks: " in errors and "Error: no texture" in errors and "Tasks: 3-4" in errors
    assert "no texture for 4\n" in harrow(f"logs {jid} 4").stdout
    assert harrow(f"logs {jid} 4 --tail 1").stdout.count("\n") == 1
    Path("fixed").touch()
    assert "1 task skipped" in harrow(f"skip {jid} 3").stdout
    assert "1 task retried" in harrow("retry --errors").stdout
    harrow(f"wait {jid}")
    assert [row[:3] for row in rows(harrow(f"get task {jid} 4"))[-2:]] == [
        ["1", "failed", "1"],
        ["2", "succeeded", "0"],
    ]
    assert ["admin", "skip"] in [row[2:4] for row in rows(harrow(f"get events {jid}"))]
    assert rows(harrow(f"get costs {jid}"))


def test_frames_are_redone_with_what_depends_on_them(harrow, farm):
    steps = [
        {"name": "render", "frames": "101-106", "chunk": 2, "command": ["true"]},
        {"name": "denoise", "frames": "101-106", "command": ["true"], "needs": [{"step": "render", "frames": {}}]},
    ]
    farm.wait(jid := farm.submit(job(steps=steps)))
    harrow(f"retry {jid} --step render --frames 104 --dependants")
    farm.wait(jid)
    assert [task["attempts"] for task in farm.tasks(jid)] == [1, 2, 1, 1, 1, 2, 2, 1, 1]
    assert "denoise 101-106 4-9" in " ".join(harrow(f"get job {jid}").stdout.split())
    assert "no task has the frames 7" in harrow(f"retry {jid} --frames 7", 1).stderr


def test_running_tasks_are_requeued_and_killed(harrow, farm):
    jid = farm.submit(job("sleep", "60", frames="1-2"))
    wait_until(lambda: states(farm, jid) == ["active"] * 2)
    assert "is still Running" in harrow(f"wait {jid} --timeout 0", 1).stderr
    harrow(f"requeue {jid} 1")
    wait_until(lambda: [(it["state"], it["attempts"]) for it in farm.tasks(jid)] == [("active", 2), ("active", 1)])
    harrow("eject blade1")
    assert "admin eject blade blade1" in " ".join(harrow("get events").stdout.split())
    wait_until(lambda: [(it["state"], it["attempts"]) for it in farm.tasks(jid)] == [("active", 3), ("active", 2)])
    assert "2 tasks killed, and the job paused" in harrow(f"kill {jid}").stdout
    wait_until(lambda: states(farm, jid) == ["error"] * 2)


@pytest.mark.parametrize("action", ["retry", "skip"])
def test_a_step_alone_means_its_failed_tasks_and_costs_no_render(harrow, farm, action):
    jid = farm.submit(job("sh", "-c", "case $FRAME in 1) false;; 3) sleep 60;; esac", frames="1-3"))
    wait_until(lambda: states(farm, jid) == ["error", "done", "active"])
    harrow(f"pause {jid}")
    assert ": 1 task " in harrow(f"{action} {jid} --step main").stdout
    assert states(farm, jid) == ["ready" if action == "retry" else "skipped", "done", "active"]
    assert "no task of step main has failed; its tids are 1-3" in harrow(f"{action} {jid} --step main").stdout


def test_a_deleted_job_comes_back_with_its_logs_and_runs_only_what_was_left(harrow, farm):
    script = "echo frame $FRAME; test $FRAME = 1 -o -e go || sleep 60"
    jid = farm.submit(job("sh", "-c", script, frames="1-2", owner="bob", workingDir=str(Path.cwd())))
    wait_until(lambda: states(farm, jid) == ["done", "active"])
    assert [row[0] for row in rows(harrow("get blades --state busy --search BLADE"))] == ["blade1"]
    harrow(f"delete {jid}")
    wait_until(lambda: not rows(harrow("get blades --state busy")))
    assert rows(harrow("get deleted"))[0][:3] == [str(jid), "job", "bob"]
    assert "is bob's" in harrow(f"undelete {jid}", 1, env={"HARROW_TOKEN": farm.new_token("dave")}).stderr
    Path("go").touch()
    harrow(f"undelete {jid}")
    harrow(f"wait {jid}")
    assert [task["attempts"] for task in farm.tasks(jid)] == [1, 2]
    assert "frame 1\n" in harrow(f"logs {jid} 1").stdout
    assert str(jid) not in [row[0] for row in rows(harrow("get deleted"))]


def test_a_job_that_stopped_itself_says_so_once(harrow, farm):
    farm.wait(jid := farm.submit(job("false", frames="1-50", haltAfter=2)))
    for line in f"get job {jid}", f"why {jid}":
        assert harrow(line).stdout.count("stopped itself after 2 tasks") == 1
    assert farm.tasks(jid)[-1]["reason"] == "the job has stopped itself"


def test_scouts_are_approved(harrow, farm):
    jid = farm.submit(job(steps=[{"name": "a", "frames": "1-5", "scouts": "untilApproved", "command": ["true"]}]))
    wait_until(lambda: states(farm, jid).count("done") == 3)
    assert "2 tasks let go" in harrow(f"approve {jid}").stdout
    harrow(f"wait {jid}")


def test_selectors_choose_jobs_in_bulk_and_deleting_asks_first(harrow, farm):
    one, two, other = (farm.submit(job("true", owner=owner, paused=True)) for owner in ("alice", "alice", "bob"))
    harrow("edit --owner alice priority=7 tier=batch")
    assert [spec(farm, f"/jobs/{jid}").get("priority") for jid in (one, two, other)] == [7, 7, None]
    assert [int(row[0]) for row in rows(harrow("get jobs --tier batch --save slow"))] == [one, two]
    assert "would delete 2 jobs" in harrow("delete --filter slow", 2).stderr
    assert harrow("delete --filter slow --dry-run").stdout.count("\n") == 2
    harrow(f"delete {other} mistyped", 1)
    harrow("delete --filter slow --yes")
    assert [int(row[0]) for row in rows(harrow("get jobs"))] == [other]
    harrow("delete filter slow")
    assert rows(harrow("get filters")) == []


def test_a_refused_job_does_not_stop_the_others(harrow, farm):
    as_carol = {"HARROW_TOKEN": harrow("tokens create carol").stdout}
    theirs, hers = (farm.submit(job("true", owner=owner, paused=True)) for owner in ("bob", "carol"))
    assert "is bob's" in harrow("resume --all", 1, env=as_carol).stderr
    assert [spec(farm, f"/jobs/{jid}")["paused"] for jid in (theirs, hers)] == [True, False]
    assert [int(row[0]) for row in rows(harrow("get jobs --mine", env=as_carol))] == [hers]
    assert ["carol", "carol", "user"] in [row[:3] for row in rows(harrow("tokens list"))]
    harrow("tokens revoke carol")
    harrow("whoami", 1, env=as_carol)


def test_each_field_is_edited_as_its_own_type(harrow, farm):
    jid = farm.submit(job("true", paused=True, maxActive=2, env={"OLD": "1"}))
    harrow(
        f"edit {jid} 'title=[wip] 010' maxActive= env.OLD= env.A.B=010 steps.main.retryCodes=3,-9 "
        "'steps.*.command=echo \"a b\",c' steps.main.resources.memory=2Gi"
    )
    edited = spec(farm, f"/jobs/{jid}")
    assert (edited["title"], edited["env"], "maxActive" in edited) == ("[wip] 010", {"A.B": "010"}, False)
    assert edited["steps"] == [
        {"name": "main", "command": ["echo", "a b,c"], "retryCodes": [3, -9], "resources": {"memory": "2Gi"}}
    ]


def test_why_names_a_paused_tier_and_then_a_full_limit(harrow, farm):
    harrow("create limit nuke max=1")
    harrow("outside nuke 1")
    harrow("pause tier rush")
    jid = farm.submit(job("sleep", "60", tier="rush", limits=["nuke"]))
    assert "tier rush is paused" in harrow(f"why {jid}").stdout
    harrow("resume tier rush")
    assert "limit nuke is 1 of 1" in harrow(f"why {jid}").stdout
    harrow("edit limit nuke max=2")
    wait_until(lambda: f"job {jid} (1)" in harrow("get limits").stdout)
    assert rows(harrow("get limit nuke"))[-1] == [str(jid), "job", "admin", "1", "blade1"]
    assert "exists" in harrow("create limit nuke", 1).stderr


def test_branches_are_a_tree_with_their_shares(harrow, farm):
    for path in "/prj", "/prj/train", "/prj-2":
        harrow(f"create branch {path}")
    jid = farm.submit(job("sleep", "60", branch="/prj/train"))
    wait_until(lambda: states(farm, jid) == ["active"])
    assert [" ".join(row[:-5]) for row in rows(harrow("get branches"))] == [
        "/ 99 open 100% 100%",
        "├─ prj 99 open 100% 100%",
        "│ └─ train 99 open 100% 100%",
        "└─ prj-2 99 open 0% 0%",
    ]


def test_a_blade_is_given_pools_and_closed(harrow, farm):
    harrow("create pool maya")
    assert "pools maya, default; excluded none" in harrow("edit blade blade1 pools=maya,default").stdout
    assert [row[0] for row in rows(harrow("get blades --pool maya"))] == ["blade1"]
    harrow("edit blade blade1 --reset")
    assert rows(harrow("get blades --pool maya")) == []
    harrow("close host blade1")
    assert rows(harrow("get blade blade1"))[0][2] == rows(harrow("get hosts"))[0][1] == "closed"
    harrow("reopen host blade1")
    harrow("delete pool maya")
    assert [row[0] for row in rows(harrow("get pools"))] == ["default"]


def test_one_pool_is_shown_size_by_size(harrow, farm):
    harrow("create pool sized 'blades.sizes=[{name: small}, {name: large}]'")
    wait_until(lambda: farm.api.get("/pools/sized").json()["status"]["buckets"], "the planner to see the pool")
    assert sorted(row[0] for row in rows(harrow("get pool sized"))[-2:]) == ["large", "small"]
    harrow("delete pool sized")


def test_a_forecast_names_a_missed_deadline_and_who_gains_by_a_change(harrow, farm):
    harrow("create limit seat max=1")
    steps = [{"name": "a", "frames": "1-8", "expectedSeconds": 3600, "limits": ["seat"], "command": ["sleep", "60"]}]
    deadline = (datetime.now(UTC) + timedelta(hours=3)).isoformat()
    jid = farm.submit(job(steps=steps, deadline=deadline))
    assert "misses its deadline" in harrow(f"forecast {jid}").stdout
    (outlook,) = json.loads(harrow("forecast -o json").stdout)["jobs"]
    assert outlook["remainingSeconds"] == pytest.approx(8 * 3600, rel=0.05)
    Path("more.yaml").write_text("{kind: Limit, metadata: {name: seat}, spec: {max: 4}}")
    assert re.search(r"gains (5h5|6h0)", harrow("forecast --with more.yaml").stdout)
    assert spec(farm, "/limits/seat")["max"] == 1


def test_a_long_table_is_cut_but_data_never_is(harrow, farm):
    jid = farm.submit(job("true", frames="1-5100", paused=True))
    table = harrow(f"get tasks {jid}")
    assert len(rows(table)) == 100 and "--all" in table.stderr
    assert [task["tid"] for task in json.loads(harrow(f"get tasks {jid} -o json").stdout)["items"]] == [*range(1, 5101)]
    assert yaml.safe_load(harrow("get jobs -o yaml").stdout) == json.loads(harrow("get jobs -o json").stdout)


def test_a_title_cannot_drive_the_terminal(harrow, farm):
    farm.submit(job("true", paused=True, title="[red]\x1b]0;x\x07\n\x9b2J\u202e"))
    assert r"[red]\x1b]0;x\x07\n\x9b2J\u202e" in harrow("get jobs").stdout


def test_watching_prints_each_change(farm):
    jid = farm.submit(job("true", paused=True))
    with subprocess.Popen([HARROW, "get", "jobs", "--watch"], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert any("Paused" in line for line in watcher.stdout)
            farm.api.post(f"/jobs/{jid}/resume")
            assert any("Succeeded" in line for line in watcher.stdout)
        finally:
            watcher.kill()


def test_bash_completes_the_names_of_jobs(farm):
    farm.submit(job("true", name="shot010"))
    script = """eval "$(harrow completion bash)"; COMP_WORDS=(harrow why sh) COMP_CWORD=2
        _harrow_completion harrow; echo "${COMPREPLY[@]}" """
    path = f"PATH={Path(HARROW).parent}:$PATH; "
    assert subprocess.check_output(["bash", "-c", path + script], text=True) == "shot010\n"


def test_help_and_get_load_nothing_heavy(farm):
    program = """if True:
        import sys
        from harrow_cli.group import harrow
        for line in ["--help"], ["get", "jobs"], ["get", "tiers", "-o", "json"], ["get", "usage"]:
            harrow(line, standalone_mode=False)
        sys.exit(sorted({"pydantic", "yaml", "rich", "harrow_engine", "asyncio"} & set(sys.modules)) or 0)"""
    subprocess.run([sys.executable, "-c", program], check=True)
