"""What each option of each operator compiles to, in Tcl and in JSON."""

import json
from datetime import datetime, timedelta

import pytest

from harrow.errors import TooLarge
from harrow_api.tractor.script.compiler import compile_expansion
from tests.tractor.scripts import command, compiled, job, needs, parts, refusal, titles


@pytest.mark.parametrize(
    ("options", "spec"),
    [
        ("", {}),
        ("-title {shot 10} -comment {why not}", {"title": "shot 10", "comment": "why not"}),
        ("-priority 2.5", {"priority": 2.5}),
        ("-priority -51", {"priority": 50, "paused": True}),
        ("-priority -1", {"paused": True}),
        ("-pbias 7", {"priority": 7}),
        ("-tier Night_Shift", {"tier": "night-shift"}),
        ("-service {a && !b}", {"service": "a && !b"}),
        ("-tags {prman {Nuke}}", {"limits": ["prman", "Nuke"]}),
        ("-maxactive 4", {"maxActive": 4}),
        ("-paused 1", {"paused": True}),
        ("-afterjids {7 1409230001}", {"afterJobs": ["7", "1409230001"]}),
        ("-spoolcwd {/my proj}", {"workingDir": "/my proj"}),
    ],
)
def test_job_options_become_fields(options, spec):
    script = job(options=options)
    assert (script.spec, list(script.notes)) == (spec, [])


@pytest.mark.parametrize(
    ("option", "value", "kept", "noted"),
    [
        ("projects", "{{train} {my film}}", "train {my film}", False),
        ("crews", "{lighting}", "lighting", True),
        ("envkey", "{prman-24.1 {setenv A=1 B=2}}", "prman-24.1 {setenv A=1 B=2}", False),
        ("envkey", "{setenv A=1}", "{setenv A=1}", False),
        ("dirmaps", "{{{X:/} {/mnt/my x} NFS} {}}", "{X:/ {/mnt/my x} NFS}", False),
        ("metadata", "{a  b}", "a  b", False),
        ("editpolicy", "locked", "locked", True),
        ("etalevel", "1", "1", False),
        ("etalevel", "2", "2", True),
    ],
)
def test_other_job_options_are_kept_as_text_and_noted_if_they_do_nothing(option, value, kept, noted):
    script = job(options=f"-{option} {value}")
    assert script.attributes[option] == kept
    assert list(script.notes) == [f"Job -{option} is stored, and has no effect"] * noted


@pytest.mark.parametrize("days", [-150, 0, 150])
def test_after_is_local_time_in_the_nearest_year(days):
    time = (datetime.now() + timedelta(days)).replace(hour=8, minute=9, second=0, microsecond=0)
    written = time.strftime("%m %d %H:%M" if days else "%H:%M")
    assert job(options=f"-after {{{written}}}").spec["after"] == time.astimezone().isoformat()


def test_slots_come_from_the_command_then_its_task_then_the_job():
    def slots(*options):
        found = command(*options)[1]
        return found.slots, found.max_slots

    assert slots("RemoteCmd a") == (1, 0)
    assert slots("RemoteCmd a", "-atleast 2 -atmost 8") == (2, 8)
    assert slots("RemoteCmd a", "-atleast 2 -atmost 8", "-atleast 3 -atmost 6") == (3, 6)
    assert slots("RemoteCmd a -atleast 4 -atmost 4", "-atleast 2 -atmost 8", "-atleast 3") == (4, 0)


def test_closing_commands_are_postscripts_and_then_clean_up():
    options = "-cleanup {Cmd rm} -whenerror {say no} -whendone {say yes} -postscript {Cmd a; Cmd b -when error}"
    _, shared, closing = parts(job("Task a -cmds {Cmd x}", options))
    assert [(cid, " ".join(argv), shared[index].when) for cid, argv, index in closing] == [
        (2, "a", "always"),
        (3, "b", "error"),
        (4, "say yes", "done"),
        (5, "say no", "error"),
        (6, "rm", "cleanup"),
    ]


def test_a_tasks_commands_are_numbered_before_its_childrens_and_end_with_clean_up():
    nodes, shared, _ = parts(job("Task a -cleanup {Cmd z} -subtasks {Task b -cmds {Cmd c}} -cmds {Cmd x; Cmd y}"))
    assert [[(cid, argv[0], shared[index].when) for cid, argv, index in node[3]] for node in nodes] == [
        [(1, "x", "regular"), (2, "y", "regular"), (3, "z", "cleanup")],
        [(4, "c", "regular")],
    ]


def test_a_tasks_service_is_the_default_for_its_commands():
    assert command("RemoteCmd a", "", "-service T")[1].service == "T"
    assert command("RemoteCmd a -service {local:C}", "", "-service T")[1].service == "C"


def test_task_options_for_viewers_are_stored_and_noted():
    script = job("Task a -id x -chaser {sho {a b}} -preview {it c} -resumeblock 1 -metadata {m n}")
    assert script.fragment.nodes[0][4] == {
        "id": "x",
        "chaser": ("sho", "a b"),
        "preview": ("it", "c"),
        "resumeblock": True,
        "metadata": "m n",
    }
    assert len(script.notes) == 3


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ("-service {Linux, @.mem > 8}", {"service": "Linux, @.mem > 8"}),
        ("-tags {a b}", {"optionalLimits": ["a", "b", "prman"], "attributes": {"tags": ["a", "b"]}}),
        ("-envkey {{setenv A=1} k}", {"attributes": {"envkey": ["setenv A=1", "k"]}}),
        ("-atleast 2 -atmost 4 -samehost 1", {"slots": 2, "maxSlots": 4}),
        ("-id x", {"marks": ["x"], "attributes": {"id": "x"}}),
        ('-refersto {"x"}', {"follows": "x", "marks": ["x"], "attributes": {"refersto": "x"}}),
        ("-retryrc {5 -11}", {"retryCodes": [5, -11]}),
        ("-retryc {5}", {"retryCodes": [5]}),
        ("-minrunsecs 2 -maxrunsecs 60.5", {"minRunSeconds": 2, "maxRunSeconds": 60.5}),
        ("-expand 0", {}),
        ("-expand 1", {"attributes": {"expand": "1"}}),
        ("-expand {/tmp/more.alf}", {"attributes": {"expand": "/tmp/more.alf"}}),
        ("-msg {a\n b}", {"attributes": {"msg": "a\n b"}}),
        ("-metadata {m}", {"attributes": {"metadata": "m"}}),
        (
            "-resumewhile {exitcode 9} -resumepin 1",
            {"resumeCodes": [9], "resumeOnSameBlade": True, "attributes": {"resumewhile": ["exitcode", "9"]}},
        ),
    ],
)
def test_command_options_become_fields(options, fields):
    written = command(f"RemoteCmd {{/opt/bin/prman a.rib}} {options}")[1].as_written()
    assert written == {"optionalLimits": ["prman"]} | fields


@pytest.mark.parametrize(
    ("statement", "note"),
    [
        ("Cmd a", "Cmd runs on any matching blade"),
        ("RemoteCmd a -metrics m", "-metrics has no effect"),
        ("RemoteCmd a -when done", "-when has no effect"),
        ("RemoteCmd a -resumewhile {testcheckpoint EXR f.exr}", "testcheckpoint has no effect"),
    ],
)
def test_what_a_command_asks_in_vain_is_noted(statement, note):
    (found,) = job(f"Task a -cmds {{{statement}}}; Task b -cmds {{{statement}}}").notes
    assert note in found


def test_commands_with_equal_options_share_them():
    tasks = "\n".join(f"Task t{n} -id t{n} -cmds {{RemoteCmd {{prman {n}}} -tags a}}" for n in range(50))
    assert len(job(tasks).fragment.options) == 1


def test_refersto_may_name_a_task():
    nodes, shared, _ = parts(job("Task a -id x -service S -cmds {Cmd a}; Task b -cmds {Cmd b -refersto x}"))
    first, second = (shared[node[3][0][2]] for node in nodes)
    assert (first.marks, second.follows, second.service) == (["x"], "x", "S")


def test_a_serial_child_and_all_beneath_it_wait_for_the_sibling_before():
    script = job("Task a; Task b -subtasks {Task b1; Task b2 -subtasks {Task b21}}; Task c", "-serialsubtasks 1")
    assert needs(script) == {"b": ["a", "b1", "b2"], "b1": ["a"], "b2": ["a", "b21"], "b21": ["a"], "c": ["b"]}


def test_an_instance_among_serial_siblings_holds_up_those_after_it():
    script = job("Task x; Task p -serialsubtasks 1 -subtasks {Task a; Instance x; Task b}")
    assert needs(script) == {"p": ["a", "b", "x"], "b": ["a", "x"]}


def test_an_instance_names_an_id_before_a_title_and_the_last_of_equals():
    script = job("Task p -subtasks {Instance n; Instance {t}}; Task i -id n; Task n; Task t; Task t")
    assert script.fragment.nodes[0][2:] == ((2, 5), (), {"ants": (2, 5)})


def test_an_instance_of_nothing_is_ignored_with_a_note():
    script = job("Task p -subtasks {Instance gone}")
    assert (needs(script), list(script.notes)) == ({}, ["Instance 'gone' names no task, and is ignored"])


def test_a_top_level_task_with_one_instance_is_shown_under_it_unless_the_job_is_serial():
    tasks = "Task once; Task twice; Task p -subtasks {Instance once; Instance twice}; Task q -subtasks {Instance twice}"
    assert [node[1] for node in job(tasks).fragment.nodes] == [3, 0, 0, 0]
    assert [node[1] for node in job(tasks, "-serialsubtasks 1").fragment.nodes] == [0, 0, 0, 0]


@pytest.mark.parametrize(
    "body",
    [
        "Task a -subtasks {\nInstance a}",
        "Task a -subtasks {Task b -subtasks {\nInstance a}}",
        "Task p -serialsubtasks 1 -subtasks {Task a -subtasks {\nInstance b}; Task b}",
    ],
)
def test_a_cycle_is_refused_at_its_instance(body):
    assert refusal(f"Job -subtasks {{{body}}}").startswith("line 2, column 1: an Instance closes a cycle: ")


@pytest.mark.parametrize(
    ("bounds", "values"),
    [
        ("-from 1 -to 3", "1 2 3"),
        ("-from 008 -to 0012 -by 3", "8 11"),
        ("-from 1 -to -2 -by -2", "1 -1"),
        ("-from 0 -to 0.3 -by 0.1", "0 0.1 0.2 0.3"),
        ("-from 1 -to 3 -by binary", "1 2 3"),
    ],
)
def test_iterate_includes_both_ends(bounds, values):
    assert titles(job(f"Iterate f {bounds} -template {{Task {{$f}}}}")) == values.split()


@pytest.mark.parametrize("bounds", ["-from 3 -to 1", "-from 1 -to 3 -by 0", "-from 1", "-from a -to 2"])
def test_a_range_that_would_make_nothing_is_refused(bounds):
    assert refusal(f"Job -subtasks {{\nIterate f {bounds} -template {{Task a}}}}").startswith("line 2, column 1")


def test_loops_nest_and_their_variables_end_with_them():
    loops = "Iterate a -from 1 -to 2 -template {Iterate b -from $a -to 2 -template {Task $a.$b}}; Task {$a $b}"
    assert titles(job(loops, "-init {Assign a outer}")) == ["1.1", "1.2", "2.2", "outer $b"]


def test_an_iterates_subtasks_come_before_every_copy():
    script = job("Iterate f -from 1 -to 2 -template {Task f$f} -subtasks {Task prepare}; Task other")
    assert (titles(script), needs(script)) == (["prepare", "f1", "f2", "other"], {"f1": ["prepare"], "f2": ["prepare"]})


@pytest.mark.parametrize("wrapper", ["%s", "Job -title x -subtasks {%s}"])
def test_added_tasks_go_on_from_the_jobs_numbers(wrapper):
    printed = wrapper % "Task a -subtasks {Task b -cmds {RemoteCmd x}; Instance outside}"
    nodes, (options,), _ = parts(compile_expansion(printed.encode(), "tractor", {"minslots": "2"}, 3, 10, 20))
    marked = {"id": "__TR_EXPAND_CHUNK__"}
    assert nodes == [("a", 3, (11,), (), marked), ("b", 10, (), ((20, ("x",), 0),), marked)]
    assert options.slots == 2


def test_json_compiles_to_what_the_same_script_does():
    script = """Job -title {shot 10} -priority 50 -tags {a b} -projects {{my film}} -afterjids 4 -atleast 2 \
        -dirmaps {{/a /b NFS}} -serialsubtasks 1 -postscript {Cmd notify -when done} -cleanup {RemoteCmd rm} -subtasks {
        Task other
        Task comp -id c -serialsubtasks 1 -subtasks {Task inner; Instance other} -cleanup {RemoteCmd tidy} -cmds {
            RemoteCmd {comp {my movie.mov} 7} -service Linux -retryrc {5} -envkey {{setenv A=1}} -expand 1
        }
    }"""
    comp = {"type": "RCX", "argv": ["comp", "my movie.mov", 7], "service": "Linux", "retryrc": [5], "future": 1}
    commands = [{"type": "RD", "argv": ["tidy"], "msg": None}, comp | {"envkey": ["setenv A=1"]}]
    task = {"title": "comp", "id": "c", "ants": ["other"], "serialsubtasks": True, "chaser": "", "commands": commands}
    data = {"title": "shot 10", "priority": 50, "tags": "a b", "projects": ["my film"], "afterjids": [4]}
    data |= {"minslots": 2, "dirmaps": [["/a", "/b", "NFS"]], "serialsubtasks": 1, "owner": "bob", "paused": 0}
    data |= {"commands": [{"type": "RD", "argv": ["rm"]}, {"type": "LPD", "argv": ["notify"]}]}
    children = [{"data": {"title": "other"}}, {"data": task, "children": [{"data": {"title": "inner"}}]}]
    assert compiled(json.dumps({"TractorJob": "2.0", "data": data, "children": children})) == compiled(script)


def test_json_is_neither_split_nor_substituted_again():
    argv = ["echo", r"C:\\x {", "$a [b]", "🎬"]
    document = {"data": {"aftertime": 1900000000}, "children": [{"data": {"commands": [{"argv": argv}]}}]}
    script = compiled(json.dumps(document), "alfred")
    assert list(script.fragment.nodes[0][3][0][1]) == argv
    assert datetime.fromisoformat(script.spec["after"]).timestamp() == 1900000000


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ('{"data": {},\n "children": [}', "line 2, column 15: not JSON"),
        ('{"children": []}', 'has "data"'),
        ('{"TractorJob": "2.1", "data": {}}', "2.0 is the newest"),
        ('{"data": {"title": "\\ud800"}}', "no character that text can hold"),
        ('{"data": {}, "children": [{"data": {"title": "a", "commands": [{"type": "X"}]}}]}', "task 'a': 'X' is not"),
    ],
)
def test_broken_json_is_refused(document, message):
    assert message in refusal(document)


def test_json_may_be_as_deep_as_a_script():
    def nested(levels):
        return '{"data": {}, "children": [' * (levels + 1) + "]}" * (levels + 1)

    assert len(titles(compiled(nested(1000)))) == 1000
    for levels in 1001, 100_000:
        with pytest.raises(TooLarge, match="1,000 levels"):
            compiled(nested(levels))
