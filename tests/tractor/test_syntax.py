"""Words, quoting and variables, and what is refused as broken."""

import pytest

from tests.tractor.scripts import command, compiled, job, parts, refusal, titles

SHOT = """##AlfredToDo 3.0
Job -title {shot 10} -priority 50 -service {Linux} -init {
    Assign dir {/proj/s10}
} -subtasks {
    Task {comp} -subtasks {
        Iterate f -from 1 -to 3 -by 1 -template {
            Task {frame $f} -cmds { RemoteCmd {render -f $f %D($dir/a.rib)} -tags {prman} }
        }
    } -cmds {
        RemoteCmd {{comp} {--out} \\
            {my movie.mov}}
    }
} -cleanup { RemoteCmd {rm -rf $dir/tmp} }
"""


def test_tasks_and_commands_are_numbered_as_tractor_numbers_them():
    nodes, _, closing = parts(compiled(SHOT))
    assert [(title, parent, needs, commands[0][:2]) for title, parent, needs, commands, _ in nodes] == [
        ("comp", 0, (2, 3, 4), (1, ("comp", "--out", "my movie.mov"))),
        *((f"frame {f}", 1, (), (f + 1, ("render", "-f", str(f), "%D(/proj/s10/a.rib)"))) for f in (1, 2, 3)),
    ]
    assert [each[:2] for each in closing] == [(5, ("rm", "-rf", "/proj/s10/tmp"))]


@pytest.mark.parametrize(
    "saved", [SHOT.replace("\n", "\r\n"), SHOT.replace("\n", "\r"), "\ufeff" + SHOT, SHOT.replace("    ", "\t")]
)
def test_a_script_means_the_same_however_it_was_saved(saved):
    assert compiled(saved) == compiled(SHOT)


def test_titles_and_paths_keep_any_script():
    assert titles(job("Task {Szene ü 雪 🎬}; Task 雪\u3000山")) == ["Szene ü 雪 🎬", "雪\u3000山"]
    assert command("RemoteCmd {cat /映画/a\u00a0b}")[0] == ["cat", "/映画/a\u00a0b"]


def test_a_hash_starts_a_comment_only_where_a_statement_could_start():
    script = job(
        "# Task no\n#Task old -cmds {\n#}\nTask a.####.exr ;# nor this\nTask b -cmds { # none }", "-comment {#x}"
    )
    assert titles(script) == ["a.####.exr", "b"]
    assert script.spec["comment"] == "#x"


def test_a_title_is_positional_or_named_and_need_not_be_unique():
    assert titles(job("Task {a}; Task -title {a}; Task {x/y [1-10] | z}; Task {-v}")) == [
        "a",
        "a",
        "x/y [1-10] | z",
        "-v",
    ]


def test_options_may_come_before_the_launch_expression():
    argv, options = command("Cmd -service {X} {prog arg}")
    assert (argv, options.service) == (["prog", "arg"], "X")


def test_several_positional_words_are_one_launch_expression():
    argv, options = command('RemoteCmd {prog} {"-f"} {"-o"} {path 1-5} -service {"X"}')
    assert (argv, options.service) == (["prog", "-f", "-o", "path", "1-5"], '"X"')


def test_command_is_another_name_for_cmd():
    assert command("Command {a b}") == command("Cmd {a b}")


def test_an_empty_value_is_unset():
    empty = "-tags { } -service {} -envkey {  }"
    assert job(options=f"{empty} -whendone {{}} -cleanup {{\n}} -dirmaps {{ {{}} }}") == job()
    assert command(f"RemoteCmd a {empty}") == command("RemoteCmd a")


def test_padding_is_trimmed_and_numbers_may_be_braced():
    script = job(options="-service { NukeRender} -priority {10.0} -maxactive {0}")
    assert script.spec == {"service": "NukeRender", "priority": 10}


def test_older_option_names_work_and_unknown_ones_are_noted():
    script = job("Task a -colour red -cmds {RemoteCmd a -nice 1}", "-project {X} -pause {1} -pbias 3 -avoid b")
    assert (script.spec, script.attributes["projects"]) == ({"paused": True, "priority": 3}, "X")
    assert [note.split(" is ")[0] for note in script.notes] == ["Task -colour", "RemoteCmd -nice", "Job -avoid"]


def test_a_task_may_have_neither_commands_nor_children():
    assert list(job("Task {a} -serialsubtasks 0").fragment.nodes) == [("a", 0, (), (), None)]


@pytest.mark.parametrize("quoting", ["tractor", "alfred"])
def test_metadata_is_opaque(quoting):
    assert job(options=r'-metadata {{"k": ["v\n"]}}', quoting=quoting).attributes["metadata"] == r'{"k": ["v\n"]}'


def test_a_body_may_be_in_quotes_or_given_twice():
    assert titles(job('Task a -subtasks "Task b"; Task c -subtasks {Task d} -subtasks {Task e}')) == [*"abcde"]


@pytest.mark.parametrize(
    ("expression", "argv"),
    [
        ("{{echo} {hi there}}", ["echo", "hi there"]),
        ('{sh -c "a b"}', ["sh", "-c", "a b"]),
        ("{sh -c 'a b'}", ["sh", "-c", "'a", "b'"]),
        (r"{find . -exec rm \{\} ;}", ["find", ".", "-exec", "rm", "{}", ";"]),
        (r'{"C:\\Program Files\\n.exe" -x}', [r"C:\Program Files\n.exe", "-x"]),
        (r"{{copy} {C:\\x} {\\\\server\\y} {a\b}}", ["copy", r"C:\x", r"\\server\y", r"a\b"]),
        ("{ls *.exr | wc [x] {}}", ["ls", "*.exr", "|", "wc", "[x]", ""]),
    ],
)
def test_a_launch_expression_is_split_once_as_a_list(expression, argv):
    assert command(f"RemoteCmd {expression}")[0] == argv


def test_only_variables_that_the_script_defined_are_replaced():
    argv, _ = command("RemoteCmd {echo $a ${a}x $ax $HOME $$a {$a}}", "-init {Assign a {1 2}}")
    assert argv == ["echo", "1", "2", "1", "2x", "$ax", "$HOME", "$$a", "1 2"]


def test_init_is_read_first_wherever_it_stands():
    script = compiled("Job -title {$b} -subtasks {Task $a} -init {Assign a x; Assign b {$a/y}}")
    assert (script.spec["title"], titles(script)) == ("x/y", ["x"])


def test_alfred_mode_substitutes_a_second_time():
    loop = r"Iterate f -from 7 -to 7 -template {Task {f[format %04d [expr {$f * 2 + 7 / 2}]] \[a\] \\n \$f}}"
    assert titles(job(loop, quoting="alfred")) == [r"f0017 [a] \n $f"]
    assert titles(job(loop)) == [r"f[format %04d [expr {7 * 2 + 7 / 2}]] \[a\] \\n \7"]
    assert command(r"RemoteCmd {ls {\\\\server\\x} a\\ b}", quoting="alfred")[0] == ["ls", r"\\server\x", "a b"]


def test_format_and_expr_are_worked_out_outside_braces():
    loop = 'Iterate f -from 1 -to [expr $n - 1] -template {Task "f[format %02d.%s $f {a b}]"}'
    assert titles(job(loop, "-init {Assign n 3}")) == ["f01.a b", "f02.a b"]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("", "line 1, column 1: the script has no Job"),
        ("set a 1\nJob", "line 1, column 1: 'set' is none of Job, Task"),
        ("Job -subtasks {\n  exec touch x\n}", "line 2, column 3: 'exec' is none of"),
        ("Job -subtasks {\n  task a\n}", "line 2, column 3: 'task' is none of"),
        ("Job -title [exec touch x]", "line 1, column 1: [exec touch x] would run a command"),
        ("Job -title [expr {__import__('os')}]", "cannot be worked out"),
        ("Job -title [expr 9**9**9]", "cannot be worked out"),
        ("Job -title [format %999999999d 1]", "cannot be worked out"),
        ("Job -subtasks {\n  Task a\n", "line 1, column 15: this { is never closed"),
        ("Job\n}", "line 2, column 1: this } closes nothing"),
        ('Job -title "a', 'line 1, column 12: this " is never closed'),
        ("Job -title {a}b", "line 1, column 15: a space must come between } and 'b'"),
        ("Job -title\n", "line 1, column 5: -title needs a value"),
        ("Job -title a\n -subtasks {}", "line 2, column 2: -subtasks starts a line"),
        ('Job -subtasks {Task a -cmds {\nCmd {echo "a"b}}}', 'line 2, column 1: a space must follow "'),
        ("Job -subtasks {Task a -cmds {Cmd {}}}", "column 30: Cmd names no program"),
        ("Job -subtasks {Task my title}", "'title' follows it"),
        ("Job -subtasks {Cmd a}", "it belongs in the -cmds of a Task"),
        ("Job -subtasks {Task a -cmds {Task b}}", "column 30: Task cannot stand in -cmds"),
        ("Job -cmds {Cmd a}", "Job has no option -cmds"),
        ("Job -init {Task a}", "Task cannot stand in -init"),
        ("Job\nJob", "line 2, column 1: a script is one Job"),
        ("Task a", "this Task is outside it"),
        ("Job -priority high", "-priority needs a number, not 'high'"),
        ("Job -tier 夜", "-tier needs a name with a Latin letter"),
        ("Job -priority nan", "-priority needs a number"),
        ("Job -service {a &&}", "-service: expected a key"),
        pytest.param("Job -service " + "a," * 50_000, "-service: a service expression", id="a long service"),
        ("Job -after {13 40 1:00}", "-after needs {month day hour:minute}"),
        ("Job -dirmaps {{a b}}", "each of -dirmaps is {from to zone}"),
        (r"Job -title a\0", "no character that text can hold"),
        (b"Job\n -title caf\xe9", "line 2, column 12: this is not UTF-8"),
        ("Job".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_broken_script_is_refused_with_its_place_and_cause(script, message):
    assert message in refusal(script)
