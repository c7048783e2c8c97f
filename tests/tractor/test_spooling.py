"""Spooling to a real server over raw sockets, with the bytes that Tractor's clients send."""

import json
import os
import socket
import subprocess

import pytest

from tests.support.processes import HARROW, Farm
from tests.tractor import client

SCRIPT = "Job -title {a job} -subtasks {\n  Task {a} -cmds {\n    RemoteCmd {{true}}\n  }\n}"
DOCUMENT = {"TractorJob": "2.0", "data": {"title": "in JSON", "owner": "eve"}, "children": [{"data": {"title": "a"}}]}
SETTINGS = {
    "scheduling": {"firstJid": 21545},
    "branches": {"/train": {"solveJobs": True}},
    "pools": {
        "maya": {"blades": {"max": 0, "provides": ["Maya", "Linux"]}, "envKeys": [{"keys": ["maya-*"], "env": {}}]},
        "nuke": {"blades": {"max": 0, "provides": ["Nuke", "Linux"]}},
        "cards": {},
    },
    "tractor": {
        "crews": {"BannedLogins": ["mallory"]},
        "siteRule": {
            "directories": {"/prj": "/*", "/prj/old": "/archive"},
            "pools": [{"key": "gpu*", "pool": "cards"}],
        },
    },
}


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("farm"), "--trust", "127.0.0.1/32", settings=SETTINGS)
    yield farm.start()
    farm.close()
    assert "Traceback" not in farm.output("server")


def spec(farm, jid):
    return farm.api.get(f"/jobs/{jid}").json()["spec"]


def spooled(farm, script=SCRIPT, **fields):
    return spec(farm, client.spool(farm.port, script, **fields))


def job_count(farm):
    return len(farm.api.get("/jobs", params={"limit": 1000}).json()["items"])


def test_the_reply_is_worded_as_scripts_expect(farm):
    reply = client.try_spool(farm.port, SCRIPT)
    jid = reply.data["jid"]
    assert jid >= 21545
    assert reply.text == f'{{"rc": 0, "msg": "job script accepted, jid: {jid}", "jid": {jid}}}'
    assert reply.head.startswith("HTTP/1.1 200 OK\r\n")
    assert "\r\nServer: Harrow/2.4\r\n" in reply.head
    assert "chunked" not in reply.head


def test_the_authoring_api_spools_a_script(farm):
    found = spooled(farm, cwd="/home/my folder")
    assert (found["owner"], found["title"], found["workingDir"]) == ("alice", "a job", "/home/my folder")
    expected = {"spoolhost": "ws1", "spooladdr": "127.0.0.1", "spoolfile": "no filename specified", "author": "alice"}
    assert expected.items() <= found["spooled"]["attributes"].items()


@pytest.mark.parametrize("after", ["", "&tsid=None&blocking=spool"])
def test_tractor_spool_sends_json_with_a_line_feed_in_its_url(farm, after):
    target = (
        f"jspool?q=newjob&spvers=2.0&jobFile=a.alf&jobOwner=bob&format=JSON&jobcwd=/x&hnm=ws1&huuid=0123abcd\n{after}"
    )
    headers = {"User-Agent": "tractor-spool"}
    reply = client.call(farm.port, target, json.dumps(DOCUMENT), "application/tractor-spool-json", headers)
    found = spec(farm, reply.data["jid"])
    assert (found["owner"], found["title"], found["workingDir"]) == ("bob", "in JSON", "/x")
    assert found["spooled"]["attributes"]["spooluuid"] == "0123abcd"


def test_spool_takes_json_too(farm):
    reply = client.call(farm.port, "spool?jobOwner=bob", json.dumps(DOCUMENT), "application/tractor-spool-json")
    assert spec(farm, reply.data["jid"])["title"] == "in JSON"


def old_request(script, priority):
    body = script.encode()
    head = (
        "POST /Tractor/spool HTTP/1.0\r\nContent-Type: application/tractor-spool\r\nX-Tractor-User: josé\r\n"
        "X-Tractor-Spoolhost: ws2\r\nX-Tractor-Dir: /雪 x\r\nX-Tractor-Jobfile: a.alf\r\n"
        f"X-Tractor-Priority: {priority}\r\nContent-Type: application/x-www-form-urlencoded\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


@pytest.mark.parametrize(
    ("script", "sent", "title", "priority"),
    [
        ("Job -title {a+b&c=%41}", 1, "a+b&c=%41", 1),
        ("Job -priority 9 -title {雪}", 1, "雪", 9),
        ("Job -priority 9 -title {雪}\r\n", 30, "雪", 30),
    ],
)
def test_an_old_spooler_sends_headers_and_counts_bytes(farm, script, sent, title, priority):
    found = spec(farm, client.exchange(farm.port, old_request(script, sent)).data["jid"])
    assert (found["owner"], found["workingDir"], found["title"], found["priority"]) == (
        "josé",
        "/雪 x",
        title,
        priority,
    )


def test_a_length_in_characters_loses_nothing_however_the_bytes_arrive(farm):
    title = "Szene ü 雪 🎬 雪"
    sent = client.request(farm.port, "spool?jobOwner=alice", f"Job -title {{{title}}}", "application/tractor-spool")
    short = len(title.encode()) - len(title)
    for pieces in (
        [sent],
        [sent[:-short], sent[-short:]],
        [sent[:3], sent[3:-20], *(bytes([byte]) for byte in sent[-20:])],
    ):
        reply = client.exchange(farm.port, *pieces, pause=0.005)
        assert spec(farm, reply.data["jid"])["title"] == title


def test_a_large_script_with_other_scripts_in_it_arrives_whole(farm):
    tasks = "".join(f"Task {{帧 {number}}} -cmds {{ RemoteCmd {{render {number}}} }}\n" for number in range(20_000))
    assert farm.status(client.spool(farm.port, f"Job -subtasks {{{tasks}}}"))["tasks"]["ready"] == 20_000


def test_parameters_beat_the_script_and_the_script_beats_the_directory(farm):
    fields = {"priority": -6, "projects": "a,b c", "tier": "Rush", "maxactive": 3, "svckey": "X", "afterjid": "4,5"}
    found = spooled(farm, "Job -priority 1 -spoolcwd /own", envkey="setenv A=1", aftertime="01 02 03:04", **fields)
    expected = {"priority": 5, "paused": True, "tier": "rush", "maxActive": 3, "service": "X", "workingDir": "/own"}
    assert (expected | {"afterJobs": ["4", "5"]}).items() <= found.items()
    assert "-01-02T03:04:00" in found["after"]
    assert {"projects": "a {b c}", "envkey": "{setenv A=1}"}.items() <= found["spooled"]["attributes"].items()


def test_odd_bytes_and_great_length_in_a_url_are_accepted(farm):
    reply = client.call(
        farm.port, f"spool?jobOwner=zoë m&&jid={'1234567,' * 20_000}", SCRIPT, "application/tractor-spool"
    )
    assert spec(farm, reply.data["jid"])["owner"] == "zoë m"


@pytest.mark.parametrize(
    ("script", "owner", "status", "message"),
    [
        ("Job -subtasks {\n  Task ok\n  雪 x\n}", "alice", 400, "line 3, column 3: '雪' is none of"),
        ("Job -subtasks {Iterate f -from 1 -to 9999999 -template {Task a}}", "alice", 413, "5,000,000 tasks"),
        ("Job -tier nowhere", "alice", 400, "there is no tier nowhere"),
        (SCRIPT, "../etc", 400, "cannot be an owner"),
        (SCRIPT, "mallory", 403, "BannedLogins"),
    ],
)
def test_a_refusal_says_why_in_ascii_and_spools_nothing(farm, script, owner, status, message):
    before = job_count(farm)
    reply = client.try_spool(farm.port, script, owner)
    assert (reply.status, reply.data["rc"], list(reply.data)) == (status, 1, ["rc", "msg"])
    assert message in reply.data["msg"]
    assert reply.text.isascii()
    assert job_count(farm) == before


def test_a_script_that_is_too_long_is_refused_unread(farm):
    sent = client.request(farm.port, "spool?jobOwner=a", "Job", headers={"Content-Length": str(2**28 + 1)})
    reply = client.exchange(farm.port, sent)
    assert (reply.status, reply.data["msg"]) == (413, "a script may have at most 256 MB")


def test_a_script_that_is_cut_short_is_not_spooled(farm):
    before = job_count(farm)
    with socket.create_connection(("127.0.0.1", farm.port)) as connection:
        connection.sendall(client.request(farm.port, "spool?jobOwner=a", "Job -title a \\\n -paused 1")[:-14])
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100) == b""
    assert job_count(farm) == before


def test_an_untrusted_spooler_hears_which_setting_admits_it_even_while_it_is_still_sending(start_farm):
    reply = client.try_spool(start_farm().port, SCRIPT + "\n#" + "x" * 20_000_000)
    assert reply.status == 403
    assert reply.data["msg"].startswith("127.0.0.1 ")
    assert "tractor.trustedNetworks" in reply.data["msg"]


def test_unknown_paths_are_refused_in_tractors_shape_and_never_redirected(farm):
    for target in "nothing", "spool/":
        reply = client.call(farm.port, target)
        assert (reply.status, reply.data["rc"]) == (404, 1)


def test_a_client_that_would_keep_the_connection_has_it_closed(farm):
    head = f"POST /Tractor/spool?jobOwner=a HTTP/1.1\r\nHost: farm\r\nContent-Length: {len(SCRIPT)}\r\n\r\n"
    assert client.exchange(farm.port, head.encode(), SCRIPT.encode()).data["rc"] == 0


@pytest.mark.parametrize(
    "line", ["GET /healthz?a=b\n HTTP/1.0", "GET /healthz?a=b c HTTP/1.0", "GET /Tractor/ctrl?q=status&a=b c HTTP/1.1"]
)
def test_other_requests_are_parsed_as_strictly_as_ever(farm, line):
    assert client.exchange(farm.port, f"{line}\r\nHost: farm\r\n\r\n".encode()).status == 400


def test_a_head_that_never_ends_is_refused(farm):
    assert client.exchange(farm.port, b"GET /Tractor/".ljust(2**20, b"a")).status == 400


@pytest.mark.parametrize(
    ("options", "cwd", "branch"),
    [
        ("-projects {train other}", "/prj/boat", "/train"),
        ("-projects undeclared", "/home", "/"),
        ("", "/prj/boat/shots", "/boat"),
        ("", "/prj/old/x", "/archive"),
        ("", "/prjx/boat", "/"),
    ],
)
def test_the_site_rule_gives_the_branch(farm, options, cwd, branch):
    jid = client.spool(farm.port, f"Job {options} -subtasks {{Task a -cmds {{RemoteCmd a}}}}", cwd=cwd)
    assert farm.status(jid)["branch"] == branch
    branches = {each["spec"]["path"]: each["spec"] for each in farm.api.get("/branches").json()["items"]}
    assert branches[branch]["solveJobs"]


@pytest.mark.parametrize(
    ("of_job", "of_command", "pool"),
    [
        ("", "", "default"),
        ("", "PixarRender", "default"),
        ("linux", "NUKE && @.mem > 8", "nuke"),
        ("", "Maya, !GPU", "maya"),
        ("Maya", "GPU24 || Big", "cards"),
    ],
)
def test_the_site_rule_gives_the_pool(farm, of_job, of_command, pool):
    script = f"Job -service {{{of_job}}} -subtasks {{Task a -cmds {{RemoteCmd a -service {{{of_command}}}}}}}"
    assert spooled(farm, script)["pool"] == pool


def test_a_dry_run_names_what_has_no_effect_and_spools_nothing(farm):
    script = """Job -crews x -envkey {maya-2024 rman-26 {setenv A=1}} -subtasks {
        Task a -cmds {RemoteCmd a -service Maya; RemoteCmd b -service Nuke}}"""
    before = job_count(farm)
    job = farm.api.post("/scripts", params={"dryRun": True}, content=script).json()
    assert job["spec"]["spooled"]["notes"] == [
        "Job -crews is stored, and has no effect",
        "no blade is started for -service {Nuke}: add maya to the assignedPools of a pool that has it",
        "the environment key rman-26 matches none of the envKeys of pool maya",
    ]
    assert (job["status"]["tasks"]["total"], job_count(farm)) == (1, before)


def test_the_native_door_takes_a_script_from_a_user_with_a_token(farm):
    token = farm.new_token("carol")
    job = farm.client(token).post("/scripts", params={"cwd": "/here"}, content=SCRIPT).json()
    assert (job["spec"]["owner"], job["spec"]["workingDir"], job["status"]["tasks"]["total"]) == ("carol", "/here", 1)
    assert farm.client(None).post("/scripts", content=SCRIPT).status_code == 401
    as_another = client.call(farm.port, "spool?jobOwner=bob", SCRIPT, headers={"Authorization": f"Bearer {token}"})
    assert as_another.status == 403


def test_harrow_submit_shows_a_scripts_notes_and_its_faults(farm, tmp_path):
    def dry_run(script):
        (tmp_path / "shot.alf").write_text(script)
        env = os.environ | {"HARROW_URL": farm.url, "HARROW_TOKEN": farm.token}
        command = [HARROW, "submit", "--dry-run", "shot.alf"]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    code, printed = dry_run("Job -editpolicy x -subtasks {Task a}")
    assert (code, "Job -editpolicy is stored, and has no effect" in printed) == (0, True)
    code, printed = dry_run("Job -subtasks {")
    assert (code, "shot.alf: line 1, column 15: this { is never closed" in printed) == (1, True)
