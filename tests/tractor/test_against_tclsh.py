"""Generated text is read by the parser and by a real Tcl interpreter, which must agree. And nothing crashes it."""

import contextlib
import json
import random
import shutil
import subprocess

import pytest

from harrow.errors import HarrowError, Invalid
from harrow_api.tractor.script import tcl
from harrow_api.tractor.script.reader import read_statements
from harrow_api.tractor.script.statements import Fault
from harrow_api.tractor.script.substitution import Substitution
from harrow_engine.graph.nodes import Fragment
from tests.support import unavailable
from tests.tractor.scripts import compiled

# Each line of input is one case in hex. Each line of output is its words in hex, or "error".
DRIVER = r"""
proc emit {word} { lappend ::found x[binary encode hex [encoding convertto utf-8 $word]] }
proc Task {args} {
    emit Task
    set bodies {}
    for {set i 0} {$i < [llength $args]} {incr i} {
        if {[lindex $args $i] eq "-subtasks"} { lappend bodies [lindex $args [incr i]] } { emit [lindex $args $i] }
    }
    if {[llength $bodies]} { emit <; foreach body $bodies { eval $body }; emit > }
}
proc unknown {args} { error unknown }
while {[gets stdin line] >= 0} {
    set found {}
    set text [encoding convertfrom utf-8 [binary decode hex $line]]
    if {[catch {%s}]} { puts error } { puts [join $found] }
}
"""
PIECES = [
    *'ab  \t\n{}{}{}"";#\'é雪',
    r"\\",
    r"\{",
    r"\}",
    r"\"",
    "\\ ",
    "\\\n  ",
    r"\n",
    r"\x41",
    r"\u00e9",
    r"\101",
    r"\q",
]


def by_tclsh(action, cases, tmp_path):
    if not shutil.which("tclsh"):
        unavailable("tclsh is not installed")
    (tmp_path / "driver.tcl").write_text(DRIVER % action)
    lines = "".join(case.encode().hex() + "\n" for case in cases)
    output = subprocess.run(["tclsh", tmp_path / "driver.tcl"], input=lines, capture_output=True, text=True, check=True)
    return [
        None if line == "error" else [bytes.fromhex(word[1:]).decode() for word in line.split()]
        for line in output.stdout.splitlines()
    ]


def soup(generator, most, pieces=PIECES):
    return "".join(generator.choices(pieces, k=generator.randint(0, most)))


def assert_agreement(read, cases, expected):
    assert len(cases) / 5 < sum(words is not None for words in expected) < len(cases)
    for case, words in zip(cases, expected, strict=True):
        try:
            found = read(case)
        except (Invalid, Fault):
            found = None
        assert found == words, repr(case)


def test_lists_split_as_in_tcl(tmp_path):
    generator = random.Random(1)
    cases = [soup(generator, 10, [*PIECES, "{a b}", " {c} ", "$", "[", "\\"]) for _ in range(20_000)]
    cases = [case for case in cases if "\\0" not in case]
    assert_agreement(tcl.split_list, cases, by_tclsh("foreach word $text { emit $word }", cases, tmp_path))


def test_joined_lists_split_back_in_tcl_and_here(tmp_path):
    generator = random.Random(2)
    lists = [[soup(generator, 5, [*PIECES, "\\"]) for _ in range(3)] for _ in range(3000)]
    joined = list(map(tcl.join_list, lists))
    assert by_tclsh("foreach word $text { emit $word }", joined, tmp_path) == lists
    assert list(map(tcl.split_list, joined)) == lists


def test_words_statements_and_bodies_end_where_they_do_in_tcl(tmp_path):
    generator = random.Random(3)

    def script(depth):
        statements = []
        for _ in range(generator.randint(0, 2)):
            words = [
                generator.choice(["%s", "{%s}", '"%s"']) % soup(generator, 3) for _ in range(generator.randint(0, 2))
            ]
            if depth and generator.random() < 0.6:
                words.append(f"-subtasks {{{script(depth - 1)}}}")
            statements.append(" ".join([generator.choice(["Task", "Task", "Task", "#"]), *words]))
        return generator.choice(["\n", ";", " \n "]).join(statements)

    def flattened(statements):
        for operator, _, words, options in statements:
            yield from (operator, *words)
            if "-subtasks" in options:
                yield from ("<", *flattened(options["-subtasks"]), ">")

    cases = [script(2) for _ in range(12_000)]
    expected = by_tclsh("eval $text", cases, tmp_path)
    assert_agreement(lambda case: list(flattened(read_statements(case))), cases, expected)


def test_format_and_expr_give_what_tcl_gives(tmp_path):
    generator = random.Random(4)

    def expression(depth):
        if not depth:
            return generator.choice(["$f", "2", "-3", "0", "10", "2.5"])
        term = f"{expression(depth - 1)} {generator.choice('+-*/')} {expression(generator.randrange(depth))}"
        return generator.choice(["%s", "(%s)", "int(%s)", "round(%s)", "abs(%s)", "int(%s) %% 4"]) % term

    forms = [
        "[format %%04d [expr int(%s)]]",
        "a[format {%%+.2f x} [expr {%s + 1}]]",
        "[format %%-5s| [expr round(%s)]]",
    ]
    cases = [generator.choice(forms) % expression(2) for _ in range(1000)]
    substitution = Substitution(alfred=True)
    substitution.variables["f"] = "7"
    expected = by_tclsh("set f 7; emit [subst $text]", cases, tmp_path)
    finite = {case: words for case, words in zip(cases, expected, strict=True) if words is None or "/ 0" not in case}
    assert_agreement(lambda case: [substitution.value(case)], list(finite), list(finite.values()))


SEEDS = [
    """Job -title {a $v} -after {1 2 3:04} -dirmaps {{a b c}} -atleast 2 -init {Assign v 2} -whendone {a b} -subtasks {
    Task a -id x -serialsubtasks 1 -chaser {a} -subtasks { Instance b ; Task "c [expr $v + 1]" }
    Iterate f -from 1 -to $v -by 1 -subtasks { Task b } -template {
        Task [format %d $f] -cmds { RemoteCmd {p $f} -refersto x -retryrc {1} -resumewhile {exitcode 2} -service {a,b} }
    } } -postscript { Cmd z -when done -maxrunsecs 5 -expand 1 }""",
    json.dumps(
        {
            "data": {
                "title": "a",
                "priority": 1,
                "dirmaps": [["a", "b", "c"]],
                "commands": [{"type": "RP", "argv": ["a"]}],
            },
            "children": [
                {"data": {"title": "b", "ants": ["c"], "commands": [{"argv": ["p", 1], "retryrc": [1], "tags": "a"}]}},
                {"data": {"id": "c", "chaser": ["a"], "minslots": 2}, "children": [{"data": {}}]},
            ],
        },
        indent=0,
    )
    .replace("\n", " ")
    .replace(",", " ,"),
]
ODD = [
    *'{}[]"$\\;\n',
    "-1",
    "1e99",
    "1e-99",
    "0",
    "99999999999",
    "{}",
    "[]",
    "null",
    "true",
    "[[1]]",
    '"x"',
    '{"a":1}',
    "[{}]",
    '[[["a"]]]',
]


@pytest.mark.parametrize("seed", SEEDS, ids=["tcl", "json"])
def test_a_damaged_script_is_refused_or_gives_a_sound_graph(seed):
    generator, accepted = random.Random(5), 0
    for _ in range(4000):
        words = seed.split(" ")
        for _ in range(generator.randint(1, 2)):
            words[generator.randrange(len(words))] = generator.choice([*ODD, "", *generator.sample(words, 15)])
        with contextlib.suppress(HarrowError):
            fragment = compiled(" ".join(words), generator.choice(["tractor", "alfred"])).fragment
            nodes = Fragment.unpack(fragment.pack()).nodes
            assert all(type(node[0]) is str and 0 < need <= len(nodes) for node in nodes for need in node[2])
            assert all(type(word) is str for node in nodes for command in node[3] for word in command[1])
            accepted += 1
    assert 100 < accepted < 3900
