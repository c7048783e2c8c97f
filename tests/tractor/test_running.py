"""Spooled jobs on a real server with real blades: what runs, in which order, and what it is told."""

import re

import pytest

from tests.support import wait_until
from tests.support.processes import Farm
from tests.tractor import client

SETTINGS = {
    "limits": {"one-seat": {"max": 1}, "flock": {"max": 0}},
    "pools": {"default": {"dirmapZone": "Lin", "envKeys": [{"keys": ["show-*"], "env": {"SHOW": "train"}}]}},
}


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("farm"), "--trust", "127.0.0.1/32", settings=SETTINGS)
    farm.start().blade(name="left", slots=3)
    farm.blade(name="right", slots=3)
    yield farm
    farm.close()
    assert "Traceback" not in farm.output("server")


class Run:
    """Commands note their names in a file, in the order in which they run."""

    def __init__(self, farm, folder):
        self.farm, self.folder = farm, folder

    def spool(self, subtasks, options=""):
        self.jid = client.spool(self.farm.port, f"Job {options} -subtasks {{\n{subtasks}\n}}", cwd=self.folder)
        return self.jid

    def __call__(self, subtasks, options=""):
        return self.farm.wait(self.spool(subtasks, options))["phase"]

    def act(self, action, *tids):
        self.farm.api.post(f"/jobs/{self.jid}/{action}", json={"tids": tids} if tids else {}).raise_for_status()
        return self.farm.wait(self.jid)["phase"]

    @property
    def order(self):
        return (self.folder / "order").read_text().split() if (self.folder / "order").exists() else []

    @property
    def states(self):
        return {task["title"]: task["state"] for task in self.farm.tasks(self.jid)}


@pytest.fixture
def run(farm, tmp_path):
    return Run(farm, tmp_path)


def sh(text, options=""):
    return f"RemoteCmd {{sh -c {{{text}}}}} {options}"


def note(name, then="true", options=""):
    return sh(f"echo {name} >> order; {then}", options)


def task(name, subtasks="", then="true", options=""):
    return f"Task {name} {options} -subtasks {{{subtasks}}} -cmds {{{note(name, then)}}}\n"


def until(name):
    return f"timeout 30 sh -c 'until grep -qx {name} order; do sleep 0.02; done'"


def test_children_run_side_by_side_and_before_their_parent(run):
    assert run(task("parent", task("a", then=until("b")) + task("b", then=until("a")))) == "Succeeded"
    assert sorted(run.order[:2]) + run.order[2:] == ["a", "b", "parent"]


def test_serial_subtasks_wait_with_everything_beneath_them(run):
    first = f"Task a -cmds {{{sh('sleep 0.2; echo a >> order')}}}\n"
    assert run(first + task("b", task("b1")) + task("c"), "-serialsubtasks 1") == "Succeeded"
    assert run.order == ["a", "b1", "b", "c"]


def test_a_chain_of_tasks_without_commands_needs_no_blade(run):
    chain = "Task group -subtasks {" * 50 + "}" * 50
    status = run.farm.status(run.spool(chain, "-service {NobodyHasThis}"))
    assert (status["phase"], status["tasks"]["done"]) == ("Succeeded", 50)


def test_a_task_that_two_others_refer_to_runs_once_and_both_wait(run):
    cache = f"Task cache -cmds {{{sh('sleep 0.2; echo cache >> order')}}}"
    assert run(task("a", "Instance cache") + task("b", cache)) == "Succeeded"
    assert run.order[:1] + sorted(run.order[1:]) == ["cache", "a", "b"]


def test_a_failure_holds_up_what_follows_it_until_a_retry_from_the_first_command(run):
    commands = "; ".join([note("one"), note("two", "test -e mended"), note("three")])
    failing = f"Task failing -cmds {{{commands}}} -cleanup {{{note('tidy')}}}"
    closing = (
        f"-postscript {{{note('always')}; {note('no', options='-when error')}; {note('yes', options='-when done')}}}"
    )
    assert (
        run(task("parent", failing) + "Task other -cmds {RemoteCmd true}", f"{closing} -cleanup {{{note('rm')}}}")
        == "Failed"
    )
    assert run.states == {"parent": "blocked", "failing": "error", "other": "done"}
    assert run.order == ["one", "two", "always", "no"]
    (run.folder / "mended").touch()
    assert run.act("retry") == "Succeeded"
    assert run.order[4:] == ["one", "two", "three", "tidy", "parent", "always", "yes", "rm"]


def test_a_skip_runs_the_clean_up_and_releases_the_parent(run):
    assert run(task("parent", task("a", then="false", options=f"-cleanup {{{note('tidy')}}}"))) == "Failed"
    assert run.act("skip", 2) == "Succeeded"
    assert run.order == ["a", "tidy", "parent"]


def test_deleting_a_failed_job_runs_its_clean_up(run):
    assert run(task("a", then="false"), f"-cleanup {{{note('rm')}}}") == "Failed"
    run.farm.api.delete(f"/jobs/{run.jid}").raise_for_status()
    wait_until(lambda: run.order == ["a", "rm"], "the clean-up")


def test_only_listed_exit_codes_are_retried_and_only_once(run):
    listed, other = note("listed", "exit 5", "-retryrc {5}"), note("other", "exit 6", "-retryrc {5}")
    assert run(f"Task a -cmds {{{listed}}}; Task b -cmds {{{other}}}") == "Failed"
    assert sorted(run.order) == ["listed", "listed", "other"]


def test_a_job_waits_for_the_jids_it_names_unless_they_are_unknown(run):
    first = run.spool(task("first"), "-paused 1")
    second = run.spool(task("second"), f"-afterjids {{{first} 99999}}")
    assert run(task("free")) == "Succeeded"
    run.farm.api.patch(f"/jobs/{first}", json={"spec": {"paused": False}}).raise_for_status()
    assert run.farm.wait(second)["phase"] == "Succeeded"
    assert run.order == ["free", "first", "second"]


def test_tags_and_the_program_count_against_limits(run):
    alone = sh("mkdir seat && sleep 0.05 && rmdir seat", "-tags {One_Seat undefined}")
    capped = run.spool("Task a -cmds {RemoteCmd {/usr/bin/flock --version}}")
    assert run(f"Task a -cmds {{{alone}}}\n" * 4) == "Succeeded"
    assert run.farm.status(capped)["tasks"]["ready"] == 1


def test_a_command_gets_its_numbers_keys_paths_slots_and_message(run):
    text = "echo $TR_ENV_TID $TR_ENV_CID $TR_ENV_JOB_PROJECT $TR_SPOOLHOST $SHOW $A %n %D(X:/a); cat"
    options = "-projects film -envkey show-1 -dirmaps {{X:/ /unc/ UNC} {X:/ /mnt/ LIN}}"
    command = sh(text, "-envkey {{setenv A=b}} -atleast 2 -atmost 8 -msg {on stdin}")
    assert run(f"Task group -subtasks {{Task a -cmds {{{command}}}}}", options) == "Succeeded"
    header, _, *lines = run.farm.log(run.jid, 2).splitlines()
    assert re.fullmatch(rf"====\[.* /J{run.jid}/T2/C1\.1/alice@ws1 on (left|right) \]====", header)
    assert lines[:2] == ["2 1 film ws1 train b 3 /mnt/a", "on stdin"]


def test_each_commands_header_counts_its_attempts_from_one(run):
    assert run(f"Task a -cmds {{Cmd {{echo one}}; {sh('echo two; exit 5', '-retryrc 5')}}}") == "Failed"
    wait_until(lambda: re.findall(r"/C(\d\.\d)/", run.farm.log(run.jid, 1)) == ["1.1", "2.1", "2.2"], "three headers")


def test_a_command_that_saved_a_checkpoint_is_resumed(run):
    assert run(f"Task a -cmds {{{note('%r%i', 'test %r = 2 || exit 9', '-resumewhile {exitcode 9}')}}}") == "Succeeded"
    assert run.order == ["00", "11", "21"]


def test_run_time_bounds_give_tractors_codes(run):
    assert run("Task a -cmds {Cmd true -minrunsecs 50}; Task b -cmds {Cmd {sleep 50} -maxrunsecs 0.1}") == "Failed"
    assert [task["last"]["exitCode"] for task in run.farm.tasks(run.jid)] == [10110, 10111]


@pytest.mark.parametrize("blade", ["left", "right"])
def test_refersto_runs_on_the_blade_of_the_command_it_names(run, blade):
    follower = "Task b -cmds {RemoteCmd true -refersto x}\n"
    assert (
        run(f"Task a -cmds {{RemoteCmd true -id x -service {blade}}}\n" + follower * 2, "-serialsubtasks 1")
        == "Succeeded"
    )
    assert {task["last"]["blade"] for task in run.farm.tasks(run.jid)} == {blade}


@pytest.mark.parametrize("command", ["RemoteCmd {cat more} -expand 1", "RemoteCmd {cp more file} -expand file"])
def test_expanded_tasks_are_children_that_the_task_waits_for(run, command):
    (run.folder / "more").write_text("TR_PROGRESS 5%\n" + task("new", task("newer", then="echo $TR_ENV_CID >> order")))
    assert run(task("parent", f"Task maker -cmds {{{command}}}")) == "Succeeded"
    assert run.order == ["newer", "4", "new", "parent"]
    assert [(each["tid"], each["parent"]) for each in run.farm.tasks(run.jid)] == [(1, 0), (2, 1), (3, 2), (4, 3)]


def test_chunks_are_siblings_that_start_while_their_maker_runs(run):
    (run.folder / "one").write_text(task("one"))
    (run.folder / "two").write_text(f"Job -subtasks {{Iterate n -from 2 -to 2 -template {{{task('n$n')}}}}}")
    chunks = f"""echo 'TR_EXPAND_CHUNK "one"'; {until("one")}; echo 'TR_EXPAND_CHUNK "two"'; {until("n2")}"""
    assert run(task("parent", task("maker", then=chunks))) == "Succeeded"
    assert run.order == ["maker", "one", "n2", "parent"]
    assert [each["parent"] for each in run.farm.tasks(run.jid)] == [0, 1, 1, 1]


def test_output_that_is_no_script_fails_the_task_and_adds_nothing(run):
    (run.folder / "more").write_text("Task fine\nexec rm x")
    assert run("Task maker -cmds {RemoteCmd {cat more} -expand 1}") == "Failed"
    (maker,) = run.farm.tasks(run.jid)
    assert maker["last"]["exitCode"] == 20003
    assert "line 2, column 1: 'exec' is none of" in maker["reason"]


def test_running_an_expanding_task_again_replaces_its_tasks_under_new_numbers(run):
    (run.folder / "more").write_text(task("new"))
    assert run("Task maker -cmds {RemoteCmd {cat more} -expand 1}") == "Succeeded"
    assert run.act("retry", 1) == "Succeeded"
    assert run.order == ["new", "new"]
    assert [each["tid"] for each in run.farm.tasks(run.jid) if each["state"] == "done"] == [1, 3]


def test_a_spooled_job_and_its_added_tasks_outlive_the_server(start_farm, tmp_path):
    run = Run(farm := start_farm("--trust", "127.0.0.1/32"), tmp_path)
    farm.blade()
    (tmp_path / "chunk").write_text(task("new"))
    run.spool(task("parent", task("maker", then=f"""echo 'TR_EXPAND_CHUNK "chunk"'; {until("go")}""")))
    wait_until(lambda: run.states.get("new") == "done", "the added task")
    farm.kill_server()
    farm.start()
    with (tmp_path / "order").open("a") as order:
        order.write("go\n")
    assert farm.wait(run.jid)["tasks"]["total"] == 3
    assert run.order == ["maker", "new", "go", "parent"]
