import time

import pytest

from tests.support import wait_until
from tests.support.processes import job
from tests.tractor.client import call, spool
from tests.tractor.control.script_client import PAUSED, Script, as_admin

SLEEPING = "Job -subtasks {Task a -cmds {RemoteCmd {sleep 60}}; Task b -cmds {RemoteCmd {sleep 60}}}"


@pytest.fixture
def alice(open_farm):
    return Script(open_farm)


@pytest.fixture
def sleeping(open_farm, alice):
    jid = spool(open_farm.port, SLEEPING)
    wait_until(lambda: alice.states(jid) == ["active", "active"])
    yield jid
    alice.ok("queue", "jretire", jid=jid)
    wait_until(lambda: not alice.select("blade", "taskcount"))


def spec(farm, jid):
    return farm.api.get(f"/jobs/{jid}").json()["spec"]


def tries(script, jid):
    return [(row["cid"], row["iid"]) for row in script.select("invocation", f"jid={jid}", "cid,iid")]


def test_edits_by_either_door_show_in_the_other(open_farm, alice):
    first, second = (spool(open_farm.port, PAUSED) for _ in range(2))
    later = int(time.time()) + 3600
    edits = {"priority": 7.5, "title": "Größe 1", "comment": "c", "tier": "Rush", "service": "Linux", "tags": "a,b"}
    edits |= {"maxactive": 3, "afterTime": later, "afterjid": first, "projects": "train,x y", "metadata": "{"}
    edits |= {"envkey": "setenv A=1", "crews": "fx"}
    reply = alice.ok("queue", "jattr", jid=second, **{f"set_{key}": value for key, value in edits.items()})
    assert "crews is stored, and has no effect" in reply["msg"]
    wanted = {"priority": 7.5, "title": "Größe 1", "comment": "c", "tier": "rush", "service": "Linux"}
    wanted |= {"limits": ["a", "b"], "maxActive": 3, "afterJobs": [str(first)], "branch": "/train"}
    assert wanted.items() <= spec(open_farm, second).items()
    assert alice.select("job", f"jid={second} and aftertime={later}", "projects,metadata,envkey,crews") == [
        {"projects": ["train", "x y"], "metadata": "{", "envkey": ["setenv A=1"], "crews": ["fx"]}
    ]
    alice.ok("queue", "jattr", jid=second, set_afterTime=0, set_maxactive=0, set_service="")
    assert not {"after", "maxActive"} & spec(open_farm, second).keys()
    alice.ok("queue", "jattr", jid=f"{first},{second}", set_pause=0)
    assert open_farm.wait(second)["phase"] == "Succeeded"
    open_farm.api.patch(f"/jobs/{second}", json={"spec": {"paused": True}}).raise_for_status()
    assert alice.values("job", f"jid in [{first} {second}] and pausetime > stoptime", "jid") == [second]


@pytest.mark.parametrize(
    ("verb", "parameters", "status", "words"),
    [
        ("jattr", {"set_colour": "red"}, 400, "colour cannot be set"),
        ("jattr", {"set_admitted": "x"}, 400, "admitted cannot be set"),
        ("jattr", {}, 400, "set_KEY"),
        ("jattr", {"set_priority": "nan"}, 400, "needs a number"),
        ("jattr", {"set_title": "a\0b"}, 400, "NUL"),
        ("jattr", {"set_tier": "nope"}, 400, "no tier nope"),
        ("jattr", {"set_pause": 0, "jid": "1;2"}, 400, "whole numbers"),
        ("jattr", {"set_pause": 0, "jid": "{},999999"}, 404, "no job 999999"),
        ("cattr", {"set_service": "x", "cid": 9}, 404, "no command 9"),
        ("cattr", {"set_service": "a &&", "cid": 1}, 400, "service"),
        ("tretry", {"tid": 9}, 404, "no task 9"),
        ("tretry", {"tid": 1}, 409, "is ready"),
        ("tskip", {}, 400, "tid"),
        ("jinterrupt", {"tid": ""}, 400, "tid"),
        ("jretry", {"tsubset": "all"}, 400, "error or active"),
        ("jrestore", {}, 404, "no deleted job"),
        ("frobnicate", {}, 400, "no q=frobnicate"),
    ],
)
def test_what_cannot_be_done_is_refused_and_changes_nothing(open_farm, alice, verb, parameters, status, words):
    jid = spool(open_farm.port, PAUSED)
    before = spec(open_farm, jid)
    reply = alice.send("queue", verb, **parameters | {"jid": parameters.get("jid", "{}").format(jid)})
    assert (reply.status, reply.data["rc"]) == (status, 1) and words in reply.data["msg"]
    assert (spec(open_farm, jid), alice.states(jid)) == (before, ["ready"])


def test_a_lock_holds_at_every_door_until_its_holder_or_a_wrangler_lifts_it(open_farm, alice):
    jid, wendy = spool(open_farm.port, PAUSED), Script(open_farm, "wendy")
    wendy.ok("queue", "jattr", jid=jid, set_lock=1, note="hands off")
    assert alice.select("job", f"jid={jid} and locktime > -1m", "jid,lockowner,locknote") == [
        {"jid": jid, "JobLock.lockowner": "wendy", "JobLock.locknote": "hands off"}
    ]
    for verb, parameters in ("jattr", {"set_lock": 0}), ("jrestart", {}), ("jretire", {}):
        assert "locked by wendy" in alice.send("queue", verb, jid=jid, **parameters).data["msg"]
    assert open_farm.client(open_farm.new_token("alice")).delete(f"/jobs/{jid}").status_code == 403
    assert as_admin(open_farm, f"queue?q=jretire&jid={jid}").status == 403
    wendy.ok("queue", "jattr", jid=jid, set_priority=1)
    assert as_admin(open_farm, f"queue?q=jattr&jid={jid}&set_lock=0").status == 200
    alice.ok("queue", "jattr", jid=jid, set_priority=2)


def test_an_edited_command_runs_as_edited(open_farm, alice):
    jid = spool(open_farm.port, "Job -subtasks {Task a -cmds {RemoteCmd false -service Nowhere -tags old}}")
    assert "Nowhere" in alice.send("ctrl", "tracer", fmt="plain", t=jid).text
    assert f"job {jid} needs another" in alice.send("ctrl", "tracer", fmt="plain", t="blade1/127.0.0.1").text
    alice.ok("queue", "cattr", jid=jid, cid=1, set_service="", set_argv="echo,edited", set_tags="povray")
    assert open_farm.wait(jid)["phase"] == "Succeeded" and "edited" in open_farm.log(jid, 1)
    assert alice.values("invocation", f"jid={jid} and povray in limits and old not in limits", "cid") == [1]


@pytest.mark.parametrize(
    ("edit", "limits"),
    [({"set_tags": "other"}, ["other", "true"]), ({"set_argv": "/bin/echo"}, ["echo", "old", "true"])],
)
def test_an_edited_command_counts_against_its_tags_and_its_program(open_farm, alice, edit, limits):
    jid = spool(open_farm.port, "Job -paused 1 -subtasks {Task a -cmds {RemoteCmd true -tags {old true}}}")
    alice.ok("queue", "cattr", jid=jid, cid=1, **edit)
    alice.ok("queue", "jattr", jid=jid, set_pause=0)
    open_farm.wait(jid)
    assert alice.values("invocation", f"jid={jid}", "limits") == [limits]


def test_a_native_command_is_edited_with_its_whole_step(open_farm, alice):
    jid = open_farm.submit(job("true", frames="1-2", paused=True))
    assert as_admin(open_farm, f"queue?q=cattr&jid={jid}&cid=1&set_service=x").status == 409
    assert as_admin(open_farm, f"queue?q=cattr&jid={jid}&cid=1,2&set_service=x").status == 200
    assert spec(open_farm, jid)["steps"][0]["service"] == "x"
    assert as_admin(open_farm, f"queue?q=jattr&jid={jid}&set_projects=x").status == 400


def test_interrupting_a_task_fails_it_and_interrupting_the_job_also_pauses_it(open_farm, alice, sleeping):
    alice.ok("queue", "jinterrupt", jid=sleeping, tid=1)
    wait_until(lambda: alice.states(sleeping) == ["error", "active"])
    assert not spec(open_farm, sleeping).get("paused")
    alice.ok("queue", "jinterrupt", jid=sleeping)
    wait_until(lambda: alice.states(sleeping) == ["error", "error"])
    assert spec(open_farm, sleeping)["paused"]
    alice.ok("queue", "tskip", jid=sleeping, tid=1)
    assert alice.ok("queue", "jretry", jid=sleeping, tsubset="error")["msg"] == "1 task retried"
    assert alice.states(sleeping) == ["done", "ready"]


def test_running_tasks_are_requeued_by_job_or_by_blade_and_skipped_by_state(open_farm, alice, sleeping):
    alice.ok("queue", "jretry", jid=sleeping, tsubset="active")
    wait_until(lambda: len(tries(alice, sleeping)) == 4)
    assert as_admin(open_farm, "btrack?q=delist&id=blade1/127.0.0.1").status == 409
    assert as_admin(open_farm, "queue?q=ejectall&blade=blade1/127.0.0.1").status == 200
    wait_until(lambda: len(tries(alice, sleeping)) == 6)
    alice.ok("queue", "tskip", jid=sleeping, tid="active")
    assert open_farm.wait(sleeping)["phase"] == "Succeeded"


def test_a_retry_starts_the_task_over_and_a_recovery_goes_on_from_the_failed_command(open_farm, alice):
    jid = spool(open_farm.port, "Job -subtasks {Task a -cmds {RemoteCmd true; RemoteCmd false}}")
    for parameters in {"recover": 1}, {}:
        open_farm.wait(jid)
        alice.ok("queue", "tretry", jid=jid, tid=1, **parameters)
    open_farm.wait(jid)
    assert tries(alice, jid) == [(1, 1), (2, 1), (2, 2), (1, 2), (2, 3)]
    assert alice.values("invocation", f"jid={jid} and current", "iid") == [2, 3]
    assert alice.values("task", f"jid={jid}", "retrycount") == [2]
    alice.ok("queue", "tskip", jid=jid, tsubset="error")
    assert open_farm.wait(jid)["phase"] == "Succeeded"


def test_a_restart_runs_everything_again_in_order_and_detaches_what_was_added(open_farm, alice):
    expanding = "Task e -cmds {RemoteCmd {echo {Task added -cmds {RemoteCmd true}}} -expand 1}"
    jid = spool(open_farm.port, f"Job -subtasks {{Task top -cmds {{RemoteCmd true}} -subtasks {{{expanding}}}}}")
    assert open_farm.wait(jid)["phase"] == "Succeeded"
    alice.ok("queue", "jrestart", jid=jid)
    assert open_farm.wait(jid)["tasks"]["total"] == 3
    assert alice.values("invocation", f"jid={jid}", "tid", sort="starttime") == [2, 3, 1, 2, 4, 1]
    assert alice.values("task", f"jid={jid}", "tid") == [1, 2, 4]
    assert alice.values("task", f"jid={jid} and not attached", "tid") == [3]


def test_the_spoolers_delete_form_archives_a_job_and_restore_brings_it_back(open_farm, alice):
    jid = spool(open_farm.port, PAUSED)
    form = f"q=jretire&jid={jid}&hnm=ws1&login=alice&tsid=None"
    assert call(open_farm.port, "queue", form, "application/x-www-form-urlencoded", {"Cookie": None}).status == 200
    assert alice.select("job", f"jid={jid}") == []
    assert alice.values("task", f"jid={jid} and deleted", "title", archive="t") == ["a"]
    alice.ok("queue", "jrestore", jid=jid)
    alice.ok("queue", "jattr", jid=jid, set_pause=0)
    assert open_farm.wait(jid)["phase"] == "Succeeded"


def test_nimby_closes_a_blade_or_keeps_it_for_one_user(open_farm, alice):
    def nimby(value):
        assert as_admin(open_farm, f"ctrl?q=battribute&b=blade1/127.0.0.1&nimby={value}").status == 200
        return alice.values("blade", "name=blade1", "nimby")

    assert nimby(1) == ["1"]
    hers, his = (spool(open_farm.port, PAUSED.replace("-paused 1", ""), owner=it) for it in ("alice", "bob"))
    assert alice.states(hers) == ["ready"]
    assert nimby("bob") == ["bob"]
    assert open_farm.wait(his)["phase"] == "Succeeded" and alice.states(hers) == ["ready"]
    assert nimby(0) == [""]
    assert open_farm.wait(hers)["phase"] == "Succeeded"


def test_a_blade_that_has_gone_can_be_delisted(open_farm, alice):
    open_farm.blade(name="gone").kill()
    assert as_admin(open_farm, "btrack?q=delist&id=gone/127.0.0.1").status == 200
    assert alice.values("blade", "registered and (up)", "name") == ["blade1"]


def test_housekeeping_takes_effect(open_farm):
    assert as_admin(open_farm, "ctrl?q=loglevel&v=loud").status == 400
    assert as_admin(open_farm, "ctrl?q=reconfigure&file=../token").status == 400
    for target in "ctrl?q=loglevel&v=debug", "ctrl?q=dbreconnect", "ctrl?q=reconfigure&file=limits.config":
        assert as_admin(open_farm, target).data["rc"] == 0
    good = open_farm.settings_file.read_text()
    open_farm.settings_file.write_text(good + "colour: red\n")
    refused = as_admin(open_farm, "ctrl?q=reconfigure")
    open_farm.settings_file.write_text(good)
    assert refused.status == 400 and "colour" in refused.data["msg"]
