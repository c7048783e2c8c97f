import ast
import json
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harrow_engine.store.queries import PURGING
from tests.support import wait_until
from tests.support.processes import job
from tests.tractor.client import call, spool
from tests.tractor.control.script_client import PAUSED, Script, get

SCRIPT = """
Job -title {Größe 'one'} -priority 5 -projects {train {x y}} -metadata m -dirmaps {{/a /b NFS}} -subtasks {
    Task comp -metadata note -cmds {RemoteCmd {echo comp}} -subtasks {
        Task good -id g -cmds {RemoteCmd {echo hello} -tags povray}
        Task bad -cmds {RemoteCmd true; RemoteCmd {sh -c {exit 3}}; RemoteCmd true}
    }
    Task group -subtasks {Instance g}
} -postscript {RemoteCmd true -when error}
"""


@pytest.fixture(scope="module")
def reader(open_farm):
    return Script(open_farm, "reader")


@pytest.fixture(scope="module")
def jid(open_farm):
    jid = spool(open_farm.port, SCRIPT, owner="reader")
    assert open_farm.wait(jid)["phase"] == "Failed"
    return jid


def test_jobs_are_listed_by_owner_in_ascii_to_a_plain_get(open_farm, jid):
    reply = get(open_farm.port, "/Tractor/monitor?q=jobs&&owner=reader")
    data = reply.data["users"]["reader"][str(jid)]["data"]
    assert reply.text.isascii() and list(reply.data["users"]) == ["reader"]
    wanted = {"title": "Größe 'one'", "nTasks": [4, 0, 2, 1], "paused": 0, "projects": ["train", "x y"], "pil": jid}
    assert (wanted | {"spoolhost": "ws1", "dirmaps": [["/a", "/b", "NFS"]], "state": "-B"}).items() <= data.items()
    now, *times = data["jtimes"]
    assert times == sorted(times) and now >= times[-1] and data["elapsedTaskSecs"] > 0


def test_the_tree_nests_tasks_with_their_states(reader, jid):
    entry = reader.ok("monitor", "jtree", jid=jid)["users"]["reader"][f"J{jid}"]
    comp, group = entry["children"]
    good, bad = (child["data"] for child in comp["children"])
    assert (comp["#"], comp["data"]["state"], group["data"]["ants"], entry["data"]["cids"]) == ("T1", "-B", [2], [6])
    assert (good["state"], good["blade"], bad["state"], bad["rcode"]) == ("+D,100", "blade1", "+E", 3)
    assert "children" not in reader.ok("monitor", "jdetails", jid=jid)["users"]["reader"][f"J{jid}"]
    assert reader.ok("monitor", "jtree", jid=999999) == {"rc": 0}


def test_a_tree_may_be_as_deep_as_a_script(open_farm, reader):
    jid = spool(open_farm.port, "Job -paused 1 -subtasks {" + "Task t -subtasks {" * 990 + "}" * 991)
    text = reader.send("monitor", "jtree", jid=jid).text
    assert text.count('"children": [') == 991 and text.endswith("]}" * 991 + "}}}")


def test_task_details_give_each_commands_state(reader, jid):
    commands = reader.ok("monitor", "taskdetails", jid=jid, tid=3)["cmds"]
    assert [(it["cid"], it["type"], it["state"], it["exitcode"], it["blades"]) for it in commands] == [
        (3, "RC", "Done", "0", ["blade1"]),
        (4, "RC", "Error", "3", ["blade1"]),
        (5, "RC", "Blocked", None, []),
    ]
    assert reader.ok("monitor", "taskdetails", jid=jid, tid=1)["metadata"] == "note"
    [closing] = reader.ok("monitor", "taskdetails", jid=jid, tid=0)["cmds"]
    assert (closing["type"], closing["state"]) == ("RPE", "Done")


def test_a_log_is_fetched_without_credentials_from_the_url_that_tasklogs_gives(open_farm, reader, jid):
    [url] = reader.ok("monitor", "tasklogs", jid=jid, tid=2, owner="../x")["LoggingRedirect"]
    assert url == f"/tractor/cmd-logs/reader/J{jid}/T2.log" and "hello" in get(open_farm.port, url).text


def test_a_blade_shows_what_it_runs(open_farm, reader):
    jid = open_farm.submit(job("sleep", "60", owner="reader"))
    wait_until(lambda: reader.states(jid) == ["active"])
    [blade] = reader.ok("monitor", "blades")["blades"]
    assert {"hnm": "blade1", "ns": 4, "siu": 1, "as": 3, "owners": ["reader"]}.items() <= blade.items()
    assert reader.ok("monitor", "bladedetails", b="blade1")["cmds"][0]["argv"] == ["sleep", "60"]
    assert reader.select("blade", "registered and (owner=reader)", "name,ipaddr,jid,argv") == [
        {"name": "blade1", "ipaddr": "127.0.0.1", "Invocation.jid": jid, "Command.argv": ["sleep", "60"]}
    ]
    open_farm.api.delete(f"/jobs/{jid}").raise_for_status()
    wait_until(lambda: reader.select("blade", "", "name,jid") == [{"name": "blade1", "Invocation.jid": None}])


def test_a_subscriber_hears_of_its_jobs_and_misses_nothing_between_polls(open_farm):
    script, jid = Script(open_farm), spool(open_farm.port, PAUSED)
    known = len(script.ok("monitor", "mboxes")["mboxes"])
    with ThreadPoolExecutor() as threads:
        poll = threads.submit(script.ok, "monitor", "subscribe", jids=0)
        wait_until(lambda: len(script.ok("monitor", "mboxes")["mboxes"]) > known)
        other = spool(open_farm.port, PAUSED)
        assert poll.result()["mbox"][0][:4] == ["j", "loaded", other, "alice"]
    script.ok("queue", "jattr", jid=f"{jid},{other}", set_pause=0)
    open_farm.wait(jid)
    reply = script.ok("monitor", "subscribe", jids=jid)
    assert reply["trigger"] == "updates" and [row[:-1] for row in reply["mbox"]] == [
        ["j", "edited", jid, "alice"],
        ["c", jid, 1, 1, "A", 0, "blade1/127.0.0.1", 0, 1, 1, 0, 0, "alice"],
        ["c", jid, 1, 1, "D", 0, "blade1/127.0.0.1", 0, 1, 0, 1, 0, "alice"],
        ["j", "Done", jid, "alice"],
    ]


def test_a_subscriber_hears_of_progress_as_a_letter(open_farm):
    script = Script(open_farm)
    jid = spool(open_farm.port, "Job -subtasks {Task a -cmds {RemoteCmd {sh -c {echo TR_PROGRESS 50; sleep 60}}}}")
    heard = wait_until(lambda: [row for row in script.ok("monitor", "subscribe", jids=jid)["mbox"] if row[4] == "P"])
    assert [row[:5] for row in heard] == [["c", jid, 1, 1, "P"]]
    script.ok("queue", "jretire", jid=jid)
    wait_until(lambda: not open_farm.api.get("/blades/blade1").json()["tasks"])


def test_config_files_read_the_same_by_json_and_by_eval(open_farm, reader):
    files = {}
    for name in "blade", "limits", "crews", "tractor":
        text = call(open_farm.port, f"config?q=get&file={name}.config").text
        files[name] = json.loads(text)
        assert ast.literal_eval(text) == files[name]
    assert [profile["ProfileName"] for profile in files["blade"]["BladeProfiles"]] == ["default"]
    assert "train" in files["limits"]["Limits"]["povray"]["Shares"]
    tally = reader.ok("queue", "limits", full=1)["Limits"]["povray"]
    assert (tally["SiteMax"], tally["OwnerMax"], tally["BladeMax"], tally["InUse"]) == (20, 5, -1, 0)
    assert call(open_farm.port, "config?file=../token").status == 404


def test_the_listings_name_users_crews_and_tiers(reader, jid):
    assert "reader" in reader.ok("monitor", "users")["users"] and "leads" in reader.ok("monitor", "crews")["crews"]
    assert reader.ok("monitor", "tiers")["tiers"]["rush"]["priority"] == 99
    assert reader.ok("monitor", "version")["engine"].startswith("Tractor 2.4")


@pytest.mark.parametrize(
    ("table", "columns", "keys"),
    [
        (
            "Job",
            "jid,user,title,pri,numblocked,numready,numactive,numerror,numdone,spooled",
            "owner priority spooltime",
        ),
        ("Task", "jid,tid,user,title,state,statetime,Blade.name", "Job.owner title Blade.name"),
        ("Command", "jid,tid,cid,argv", "argv"),
        ("Invocation", "jid,tid,cid,iid,Blade.name,starttime,stoptime,rcode,argv", "Command.argv starttime"),
        ("Blade", "name,port,profile,load,availdisk,availmem,starttime,nimby", "loadavg availmemory"),
        ("Task", "owner", "Job.owner tid ptids haslog"),
        ("Note", "", "noteid notetext itemid"),
        ("Param", "", "name value"),
    ],
)
def test_columns_come_back_under_their_real_names(reader, jid, table, columns, keys):
    [row] = reader.select(table, "", columns, limit=1)
    assert set(keys.split()) <= row.keys()


def test_tasks_join_their_job_command_invocation_and_blade(reader, jid):
    rows = reader.select("task", f"jid={jid}", "tid,state,ptids,currcid,rcode,Blade.name,Job.title", "-state,tid")
    assert [list(row.values())[:-1] for row in rows] == [
        [3, "error", [1], 4, 3, "blade1"],
        [2, "done", [1, 4], 2, 0, "blade1"],
        [4, "done", [0], 0, None, None],
        [1, "blocked", [0], 1, None, None],
    ]
    assert reader.values("command", f"jid={jid} and tid=0", "runtype") == ["post_error"]
    assert reader.values("command", "mine and error", "cid", aliases={"mine": f"jid={jid}"}) == [3, 4, 5]


def test_values_are_written_as_postgresql_writes_them(reader, jid):
    [row] = reader.select("job", f"jid={jid} and title like 'ö.*''one'''")
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}[-+]\d\d(:\d\d)?", row["spooltime"])
    assert [row[key] for key in ("pausetime", "comment", "minslots", "maxcid")] == [None, "", 0, 6]
    assert row["serialsubtasks"] is False and isinstance(row["priority"], float)


def test_a_native_jobs_frames_show_before_they_are_attempted(open_farm, reader):
    jid = open_farm.submit(job("render", "$(FRAME:4)", name="shot", frames="1-1000000", paused=True))
    assert reader.select("task", f"jid={jid} and tid in [7 999999]", "title,state,argv", "-tid", 1) == [
        {"title": "main 999999", "state": "ready", "Command.argv": ["render", "999999"]}
    ]
    assert reader.values("task", f"jid={jid}", "tid", limit=2) == [1, 2]
    assert jid not in reader.values("task", "error or active", "jid")
    open_farm.api.delete(f"/jobs/{jid}").raise_for_status()


def test_a_job_reads_the_same_from_the_store_as_from_memory(open_farm, reader):
    jid = spool(open_farm.port, SCRIPT, owner="reader")
    open_farm.wait(jid)
    before = reader.ok("db", f"TractorJobDump({jid}, 'JSON')")["rows"]
    assert [len(before[name]) for name in ("tasks", "commands", "invocations")] == [4, 6, 4]
    reader.ok("queue", "jretire", jid=jid)
    after = reader.ok("db", f"TractorJobDump({jid}, 'JSON')")["rows"]
    assert after["job"]["deletetime"] and after | {"job": None} == before | {"job": None}
    assert reader.ok("monitor", "tasklogs", jid=jid, tid=2)["LoggingRedirect"]


def test_a_job_that_is_half_purged_is_not_in_the_archive(open_farm, reader):
    reader.ok("queue", "jretire", jid=(jid := spool(open_farm.port, PAUSED, owner="reader")))
    assert reader.values("job", f"jid={jid}", "jid", archive="t") == [jid]
    with closing(sqlite3.connect(open_farm.data / "harrow.db")) as store, store:
        store.execute("UPDATE job SET deleted = ? WHERE jid = ?", [PURGING, jid])
    assert reader.values("job", f"jid={jid}", "jid", archive="t") == []


@pytest.mark.parametrize(
    ("q", "words"),
    [
        ("pg_sleep(10)", "q must be"),
        ("tractorselect('job', '', '', '', 0, 'f', 'None'); drop table job", "q must be"),
        ("tractorselect('document', '', '', '', 0, 'f', 'None')", "no table document"),
        ("tractorselect('job', '', 'jid,count(*)', '', 0, 'f', 'None')", "no field count(*)"),
        ("tractorselect('job', 'state=done', '', '', 0, 'f', 'None')", "no field state"),
        ("tractorselect('job', '', '', '', 0, 'f', '__import__(''os'')')", "aliases"),
        ("TractorJobDump(999999, 'JSON')", "no job 999999"),
    ],
)
def test_anything_else_is_refused_in_a_200(reader, q, words):
    reply = reader.send("db", q)
    assert (reply.status, reply.data["rc"]) == (200, 1) and words in reply.data["msg"]
