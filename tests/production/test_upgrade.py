"""The released server gives way to this one, on both databases, while the released blade and clients go on.

Only public doors are used, and the tasks themselves keep the ledger.
"""

import json
from collections import Counter
from contextlib import closing
from functools import partial
from urllib.parse import quote

import pytest

from tests.production import released
from tests.production.keep_store import POLICY
from tests.production.released import ClientError, ReleasedUser
from tests.support import wait_until
from tests.support.processes import HARROW, Farm, job
from tests.tractor.client import call, spool

pytestmark = pytest.mark.timeout(400)  # the first of them may have to install the release

SCRIPTS = {
    "work": 'echo "$1" >> ledger; echo "output of $1"',
    "fragile": 'sh work "$1"; test -e mended || { echo "Error: no texture"; exit 3; }',
    "render": """echo "$1" >> ledger; seq 2000; printf 'half a '
        until [ -e "$2" ]; do sleep 0.05; done; echo line; seq 2001 4000; touch "$1.ended" """,
    "expand": 'sh work expand >&2; echo "Task added -cmds {RemoteCmd {sh work added}}"',
    "shot.alf": """Job -title {Zoë's shot} -projects train -subtasks {
        Task movie -subtasks {Task maker -cmds {RemoteCmd {sh expand} -expand 1}} -cmds {RemoteCmd {sh work movie}}
    }""",
}
FAILING_TASK = "Task comp -cmds {RemoteCmd {sh work NAME-first}; RemoteCmd {sh fragile NAME-second}}"
RENDERED = "".join(f"{line}\n" for line in [*range(1, 2001), "half a line", *range(2001, 4001)])

# In order of jid
KEPT = ["succeeded", "failed", "skipped", "halted", "spooled", "spooled-failed", "follower", "paused"]
DELETED = ["deleted", "spooled-deleted"]
SELECTIONS = [
    {},
    {"page": 3},
    {"owner": "alice"},
    {"tier": "dailies"},
    {"pool": "comp"},
    {"branch": "/train"},
    {"phase": "Succeeded"},
    {"phase": ["Failed", "Paused"]},
    {"search": "zoë"},
    {"errors": True},
    {"owner": "alice", "phase": "Failed"},
    *({"sort": by, "page": 3} for by in ("name", "title", "owner", "phase", "priority", "progress", "errors")),
    {"sort": "jid", "descending": True, "page": 3},
]


class Studio(Farm):
    """A farm on the released Harrow, with a blade and two users: `admin` and `alice`."""

    def __init__(self, folder, database_url, harrow):
        super().__init__(folder, "--database", database_url, "--trust", "127.0.0.1/32")
        self.harrow, self.jids = harrow, {}
        self.last_seen = {}  # of each deleted job, the answers from just before
        for name, text in SCRIPTS.items():
            (folder / name).write_text(text)

    def open(self):
        self.start()
        self.released_blade = self.blade(slots=4)
        self.admin = self._user(self.token)
        self.alice = self._user(self.admin.cli("tokens", "create", "alice").strip())

    def _user(self, token):
        self.clients.append(ReleasedUser(self.harrow, self, token))
        return self.clients[-1]

    def stop(self):
        self.server.terminate()
        assert self.server.wait(60) == 0, self.output("server")

    def start_this_checkout(self):
        self.harrow = HARROW
        self.start()

    def upgrade(self):
        self.stop()
        self.start_this_checkout()

    def manifest(self, name, command, **spec):
        return job("sh", *command.split(), name=name, workingDir=str(self.folder), **spec)

    def add(self, user, name, command, **spec):
        self.jids[name] = user.submit(self.manifest(name, command, **spec))["status"]["jid"]

    def spool(self, name, task, options=""):
        script = f"Job -title NAME {options} -subtasks {{{task}}}".replace("NAME", name)
        self.jids[name] = spool(self.port, script, owner="alice", cwd=self.folder)

    def recover(self, name):
        """Retries the first task from the command that failed."""
        self.tractor(f"queue?q=tretry&jid={self.jids[name]}&tid=1&recover=1")

    def end_of(self, name):
        return self.admin.wait(self.jids[name], timeout=60)["status"]["phase"]

    def outcomes(self, name):
        """Of each attempt, for each task."""
        tasks = (self.admin.task(self.jids[name], task["tid"]) for task in self.admin.tasks(self.jids[name]))
        return [[attempt["outcome"] for attempt in task["history"]] for task in tasks]

    def tractor(self, target):
        reply = call(self.port, f"{target}&user=alice")
        assert reply.status == 200 and not reply.data.get("rc"), reply.text
        return reply.data

    def ledger(self):
        return Counter((self.folder / "ledger").read_text().split())


@pytest.fixture
def studio(tmp_path, database_url, monkeypatch):
    """On the released server, with a history: the jobs of KEPT and DELETED, policy, tokens and a filter."""
    monkeypatch.delenv("PYTHONPATH", raising=False)  # or the release might import this checkout
    with closing(Studio(tmp_path, database_url, released.install())) as studio:
        studio.open()
        make_history(studio)
        yield studio
        assert studio.released_blade.poll() is None, studio.output("blade1")


def make_history(studio):
    admin, alice, jids = studio.admin, studio.alice, studio.jids
    for path, spec in POLICY.items():
        admin.call("PUT", *path.split("/"), body={"metadata": {"name": path.split("/")[1]}, "spec": spec})
    admin.create_token("gone")
    admin.revoke_token("gone")
    alice.cli("get", "jobs", "--owner", "alice", "--phase", "failed", "--save", "mine")

    placed = {"tier": "dailies", "pool": "comp", "branch": "/train/sq1", "limits": ["nuke"], "priority": 7}
    studio.add(alice, "succeeded", "work succeeded$(FRAME)", frames="1-3", **placed)
    steps = [
        {"name": "sim", "command": ["sh", "work", "sim"]},
        {"name": "light", "command": ["sh", "fragile", "light"], "retries": 1, "needs": [{"step": "sim"}]},
        {"name": "comp", "command": ["sh", "work", "comp"], "needs": [{"step": "light"}]},
    ]
    studio.add(alice, "failed", "", steps=steps)
    studio.add(admin, "skipped", "fragile skipped")
    studio.add(admin, "halted", "fragile halted$(FRAME)", frames="1-5", haltAfter=2, maxActive=1)
    jids["spooled"] = int(alice.cli("submit", "shot.alf", "--name", "spooled").split()[0])
    studio.spool("spooled-failed", FAILING_TASK, "-cleanup {RemoteCmd {sh work NAME-cleanup}}")
    studio.add(alice, "follower", "work follower", afterJobs=["failed"])
    studio.add(alice, "paused", "work paused", paused=True)
    studio.add(alice, "deleted", "work deleted$(FRAME)", frames="1-2")
    studio.spool("spooled-deleted", FAILING_TASK)

    ends = {name: studio.end_of(name) for name in jids if name not in ("follower", "paused")}
    assert [name for name in ends if ends[name] == "Succeeded"] == ["succeeded", "spooled", "deleted"]
    admin.act("skip", "skipped")
    assert studio.end_of("skipped") == "Succeeded"
    alice.edit("job", "succeeded", {"comment": "approved"})
    studio.last_seen = {name: ask(questions_about(studio, jids[name])) for name in DELETED}
    alice.delete("job", "deleted")
    studio.tractor(f"queue?q=jdelete&jid={jids['spooled-deleted']}")


def questions_about(studio, jid):
    """Every way to look at one job, by a name for it."""
    admin, name = studio.admin, studio.admin.job(jid)["metadata"]["name"]
    questions = {}
    for key in name, jid:
        for method in "job", "tasks", "events", "errors":
            questions[method, key] = partial(getattr(admin, method), key)
    for part in "costs", "overview":
        questions[part, jid] = partial(admin.call, "GET", "jobs", jid, part)
    for query in "jtree", "jdetails":
        questions[query, jid] = partial(studio.tractor, f"monitor?q={query}&jid={jid}")
    for tid in (task["tid"] for task in admin.tasks(jid)):
        questions["task", jid, tid] = partial(admin.task, jid, tid)
        questions["log", jid, tid] = partial(admin.log, name, tid)
        questions["taskdetails", jid, tid] = partial(studio.tractor, f"monitor?q=taskdetails&jid={jid}&tid={tid}")
    return questions


def questions_about_all(studio):
    admin, alice = studio.admin, studio.alice

    def select(table, columns, deleted="f"):
        query = f"tractorselect('{table}', 'jid > 0', '{columns}', '{columns}', 0, '{deleted}', 'None')"
        return studio.tractor(f"db?q={quote(query)}")["rows"]

    questions = {f"jobs {selection}": partial(admin.jobs, **selection) for selection in SELECTIONS}
    return questions | {
        "board": partial(admin.call, "GET", "board"),
        "deleted": admin.deleted_jobs,
        "saved filter": lambda: json.loads(alice.cli("get", "jobs", "--filter", "mine", "-o", "json")),
        "Tractor's list": partial(studio.tractor, "monitor?q=jobs"),
        "tq jobs": partial(select, "job", "jid,title,owner,numdone,numerror,spooltime,stoptime"),
        "tq jobs, deleted too": partial(select, "job", "jid,title,deletetime", "t"),
        "tq tasks": partial(select, "task", "jid,tid,title,state"),
        "tq invocations": partial(select, "invocation", "jid,tid,cid,iid,rcode,starttime"),
    }


def ask(questions):
    return {name: question() for name, question in questions.items()}


def changes(old, new, path=""):
    """Where two answers differ. A later release may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [it for name in old for it in changes(old[name], new.get(name, "(missing)"), f"{path}.{name}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [it for index in range(len(old)) for it in changes(old[index], new[index], f"{path}[{index}]")]
    is_the_clock = path.endswith(".jtimes[0]")  # Tractor's replies say when they were made
    return [] if old == new or is_the_clock else [f"{path}: {old!r} became {new!r}"]


def assert_same_answers(questions, before):
    found = [it for name, question in questions for it in changes(before[name], question(), str(name))]
    assert not found, "\n".join(found)


def test_renders_go_on_through_the_upgrade_and_each_runs_once_with_its_whole_log(studio):
    admin, before = studio.admin, studio.ledger()
    studio.add(admin, "long", "render long$(FRAME) upgraded", frames="1-4", limits=["nuke"])  # two at a time
    studio.add(admin, "short", "render short stopped")
    commands = "RemoteCmd {sh work prepare}; RemoteCmd {sh render script upgraded}; RemoteCmd {sh work publish}"
    studio.spool("script", f"Task shot -cmds {{{commands}}}")
    studio.add(admin, "next", "work next", afterJobs=["long", "succeeded"])
    renders = [(studio.jids[name], tid) for name, tid in (("long", 1), ("long", 2), ("short", 1), ("script", 1))]
    wait_until(lambda: all(admin.log(*task).endswith("half a ") for task in renders), "the renders to be under way")
    reader = studio.alice.begin("logs", "long", 1, "--follow")
    read = reader.stdout.readline()

    studio.stop()
    (studio.folder / "stopped").touch()
    wait_until((studio.folder / "short.ended").exists, "a render to end while there is no server")
    studio.start_this_checkout()

    assert studio.end_of("short") == "Succeeded"
    assert [task["state"] for task in admin.tasks("long")] == ["active", "active", "ready", "ready"]
    assert admin.get("limit", "nuke")["status"]["inUse"] == 2
    assert admin.job("next")["status"]["phase"] == "Pending"
    (studio.folder / "upgraded").touch()
    admin.cli("wait", "long", "next", studio.jids["script"], "--timeout", 60)
    ran = ["long1", "long2", "long3", "long4", "short", "prepare", "script", "publish", "next"]
    assert studio.ledger() == before + Counter(ran)
    assert studio.outcomes("long") + studio.outcomes("short") == [["succeeded"]] * 5
    assert studio.outcomes("script") == [["succeeded"] * 3]
    for task in renders:
        log = admin.log(*task)
        assert f"\n{RENDERED}\n" in log and log.count("half a ") == 1, task
    assert (read + reader.stdout.read(), reader.wait()) == (admin.log("long", 1), 0)


def test_old_jobs_are_listed_filtered_and_opened_as_before_and_none_runs_again(studio):
    questions = about_all = questions_about_all(studio)
    for name in KEPT:
        questions = questions | questions_about(studio, studio.jids[name])
    before, ledger = ask(questions), studio.ledger()
    assert [it["status"]["jid"] for it in before["jobs {}"]] == [studio.jids[name] for name in KEPT]
    assert all(before[name] for name in about_all), "an empty answer would prove nothing"
    assert "output of succeeded2\n" in before["log", studio.jids["succeeded"], 2]

    studio.upgrade()
    assert_same_answers(questions.items(), before)
    studio.upgrade()  # the store is now a migrated one, and another question is the first about each job
    assert_same_answers(reversed(questions.items()), before)

    assert studio.alice.cli("logs", "failed", 2).count("Error: no texture\n") == 2
    assert "Zoë's shot" in studio.alice.cli("get", "job", "spooled")
    studio.add(studio.alice, "new", "work new")
    assert studio.end_of("new") == "Succeeded"
    assert studio.ledger() == ledger + Counter(["new"])


def test_old_failed_jobs_are_retried_from_where_they_failed_and_release_what_waits_for_them(studio):
    before, old_log = studio.ledger(), studio.alice.log("failed", 2)
    studio.upgrade()
    (studio.folder / "mended").touch()
    studio.alice.cli("retry", "failed")
    studio.recover("spooled-failed")
    studio.admin.act("retry", "halted")
    studio.alice.act("retry", "succeeded", [2])
    studio.alice.resume("paused")
    assert {studio.end_of(name) for name in KEPT} == {"Succeeded"}
    ran = ["light", "comp", "follower", "spooled-failed-second", "spooled-failed-cleanup", "succeeded2", "paused"]
    assert studio.ledger() == before + Counter(ran + [f"halted{frame}" for frame in range(1, 6)])
    assert studio.outcomes("failed") == [["succeeded"], ["failed", "failed", "succeeded"], ["succeeded"]]
    log = studio.alice.log("failed", 2)
    assert log.startswith(old_log) and log.count("output of light\n") == 3
    assert studio.admin.jobs(errors=True) == []


def test_jobs_deleted_before_or_after_the_upgrade_come_back_with_their_tasks_and_logs(studio):
    alice, jids, before = studio.alice, studio.jids, studio.ledger()
    old = ["succeeded", "spooled", "spooled-failed"]
    seen = studio.last_seen | {name: ask(questions_about(studio, jids[name])) for name in old}
    url = studio.url + seen["deleted"]["task", jids["deleted"], 1]["log"]
    studio.upgrade()
    assert studio.api.get(url).text == seen["deleted"]["log", jids["deleted"], 1]
    with pytest.raises(ClientError, match="NotFound"):
        alice.job("deleted")

    for name in old:
        alice.delete("job", jids[name])
    wait_until(lambda: studio.ledger()["spooled-failed-cleanup"], "the failed job's clean-up")
    assert {it["jid"] for it in alice.deleted_jobs()} == {jids[name] for name in seen}
    alice.cli("undelete", jids["deleted"], jids["succeeded"], jids["spooled"])
    studio.tractor(f"queue?q=jrestore&jid={jids['spooled-deleted']}")
    assert [it["jid"] for it in alice.deleted_jobs()] == [jids["spooled-failed"]]
    for name in seen.keys() - {"spooled-failed"}:
        questions = questions_about(studio, jids[name]).items()
        assert_same_answers([it for it in questions if it[0][0] in ("tasks", "task", "log", "errors")], seen[name])
        assert not changes(seen[name]["job", jids[name]]["spec"], alice.job(jids[name])["spec"])

    (studio.folder / "mended").touch()
    studio.recover("spooled-deleted")
    assert studio.end_of("spooled-deleted") == "Succeeded"
    assert studio.ledger() == before + Counter(["spooled-failed-cleanup", "spooled-deleted-second"])


def test_new_jobs_take_no_old_jid_or_name_and_run_under_the_old_policy_and_tokens(studio):
    admin, alice, before, last_jid = studio.admin, studio.alice, studio.ledger(), max(studio.jids.values())
    studio.upgrade()
    for path, spec in POLICY.items():
        assert spec.items() <= admin.call("GET", *path.split("/"))["spec"].items()
    assert [(it["name"], it["role"]) for it in admin.tokens()] == [
        ("admin", "admin"),
        ("alice", "user"),
        ("blade", "blade"),
    ]
    with pytest.raises(ClientError, match="Forbidden"):
        alice.delete("job", "skipped")

    assert admin.apply(studio.manifest("skipped", "fragile skipped"))["status"]["jid"] == studio.jids["skipped"]
    placed = {"tier": "dailies", "pool": "comp", "limits": ["nuke"], "afterJobs": ["succeeded"]}
    namesake = alice.submit(studio.manifest("failed", "work namesake", **placed))
    assert namesake["status"]["jid"] == last_jid + 1 and namesake["metadata"]["name"].startswith("failed-")
    assert alice.wait(last_jid + 1, timeout=60)["status"]["phase"] == "Succeeded"
    alice.cli("submit", "shot.alf", "--wait")
    assert alice.job("failed")["status"]["jid"] == studio.jids["failed"]
    assert studio.ledger() == before + Counter(["namesake", "expand", "added", "movie"])
