"""The search language, on a table of its own."""

import time
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harrow.errors import Invalid
from harrow_api.tractor.control.db import read_select
from harrow_api.tractor.control.search import narrowing
from harrow_api.tractor.control.search.clause import parse_clause
from harrow_api.tractor.control.search.sql import Compiled, Sieve
from harrow_api.tractor.control.search.tables import Kind, Table, define

NOW = datetime(2026, 3, 15, 18, 0).timestamp()
KINDS = {
    "jid": Kind.NUMBER,
    "owner": Kind.TEXT,
    "projects": Kind.WORDS,
    "cids": Kind.NUMBERS,
    "stoptime": Kind.TIME,
    "rss": Kind.GIGABYTES,
    "elapsed": Kind.SECONDS,
    "local": Kind.FLAG,
}
ROWS = [
    dict(zip(KINDS, values, strict=True))
    for values in [
        (1, "john.doe", ["a", "b c"], [1], NOW - 1800, 0.25, 30, True),
        (2, "O'Neil", ["a"], [1, 3], datetime(2025, 12, 31, 16, 21).timestamp(), 2048, 7200, False),
        (3, "", [], [], None, None, 3, False),
    ]
]
TABLE = Table(define("Job", "", {name: (kind, lambda row, name=name: row[name]) for name, kind in KINDS.items()}))


def matching(text, aliases=None):
    sieve = Sieve(parse_clause(text, TABLE, aliases or {}), NOW, time.monotonic() + 60)
    return "".join(str(row["jid"]) for row in sieve.keep(ROWS))


CASES = {
    "": "123",
    "jid=1 or jid=2 and jid=3": "1",
    "(jid=1 OR jid=2) AND NOT jid==1": "2",
    "jid!=2 and jid<=3 and jid>=1 and jid<3 and 0<jid": "1",
    "jid=elapsed": "3",
    "Job.owner=john.doe": "1",
    "owner='O''Neil'": "2",
    'owner="O\'Neil"': "2",
    "owner='jid'": "",
    "owner": "12",
    "not stoptime": "3",
    "projects and not local": "2",
    "local=true": "1",
    "owner like oe": "1",
    "owner like OE": "",
    "owner not like [^j l$]": "3",
    "projects like '^.a,\"b c\"}$'": "1",
    "stoptime like ^2025-12-31": "2",
    "jid in [1, 3]": "13",
    "jid not in [1 3]": "2",
    "jid in []": "",
    "a in projects": "12",
    "'b c' not in projects": "23",
    "jid in cids": "1",
    "projects in ['b c' z]": "1",
    "projects has [a 'b c']": "1",
    "cids has [3]": "2",
    "projects={a}": "2",
    "projects='{a,\"b c\"}'": "1",
    "projects={}": "3",
    "stoptime > -1h": "1",
    "stoptime > -29m": "",
    "not stoptime > -1w": "2",
    "stoptime > 5pm and stoptime < 17:31": "1",
    "stoptime > 5:31pm": "",
    "stoptime > 3/15": "1",
    "stoptime > 3/15/05": "12",
    "stoptime > 12/31|4pm and stoptime < 12/31.16:22": "2",
    "stoptime = '2025-12-31 16:21:00'": "2",
    "rss = 256M and rss = 262144kb": "1",
    "rss > 1T": "2",
    "elapsed >= 2h": "2",
    "owner='x'' OR 1=1 --'": "",
}


@pytest.mark.parametrize(("text", "jids"), CASES.items())
def test_a_clause_matches_as_documented(text, jids):
    assert matching(text) == jids


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("jid=1 jid=2", "column 7"),
        ("jid=1 && jid=2", "column 7"),
        ("jid<>1", "column 5"),
        ("(jid=1", "expected ')'"),
        ("jid in [1", "not the end"),
        ("owner='x", "never closed"),
        ("ownr=alice", "did you mean owner"),
        ("owner=`whoami`", "back-quotes"),
        ("jid=many", "jid is a number"),
        ("stoptime > 13/45", "stoptime is a time"),
        ("owner like '(a'", "regular expression"),
        ("projects=a", "is a list"),
        ("owner has [a]", "is a list"),
        ("owner=jid", "quote it"),
        ("(" * 10_000, "nest"),
        ("not " * 10_000, "nest"),
        ("loop", "nest"),
        ("b40", "a search may have"),
        (" or ".join(["jid=1"] * 2001), "2,000 tests"),
        ("owner=" + "x" * 300_000, "characters"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_clause_is_refused_with_its_cause(text, words):
    doubling = {f"b{number + 1}": f"b{number} or b{number}" for number in range(40)}
    with pytest.raises(Invalid) as fault:
        matching(text, {"loop": "loop", "b0": "jid=1", **doubling})
    assert words in str(fault.value)


def test_long_generated_clauses_work():
    assert matching(" or ".join(f"(jid={number} and local)" for number in range(1000))) == "1"
    assert matching(f"jid in [{' '.join(map(str, range(2, 20_000)))}]") == "23"


def test_no_word_of_the_users_is_in_the_sql():
    compiled = Compiled(parse_clause("owner=secret or owner like secret or secret in projects", TABLE, {}), NOW)
    assert "secret" not in compiled.sql and compiled.values == ["secret"] * 3


SIGNS = "and or not in like has ( ) [ ] , = != < >= ' \" 1 -2h 3/15 5pm 1G {a} {1} 99999999999999999999"
WORDS = [*KINDS, *SIGNS.split()]
SOUP = st.lists(st.sampled_from(WORDS) | st.text(max_size=4), max_size=9).map(" ".join)
OPERATORS = st.sampled_from(["=", "<", "in", "like", "has", "not in"])
VALUES = st.sampled_from(WORDS) | st.text("0123456789/:.|-+apmTZ{}, \0", max_size=24).map("'{}'".format)
TESTS = st.builds("{} {} {}".format, st.sampled_from(list(KINDS)), OPERATORS, VALUES | VALUES.map("[{}]".format))


@settings(max_examples=600)
@given(SOUP | TESTS)
def test_any_text_is_answered_or_refused(text):
    try:
        read_select(f"tractorselect('task', '{text}', '', '', 0, 'f', 'None')", 0)
    except Invalid as error:
        assert str(error)
    try:
        assert set(matching(text)) <= set("123")
    except Invalid as error:
        assert "nests too deeply" not in str(error)


def _combined(inner):
    def both(word):
        return lambda a, b: (f"({a[0]} {word} {b[0]})", a[1] & b[1] if word == "and" else a[1] | b[1])

    negated = inner.map(lambda it: (f"not {it[0]}", {1, 2, 3} - it[1]))
    return negated | st.builds(both("and"), inner, inner) | st.builds(both("or"), inner, inner)


LEAVES = [("jid=1", {1}), ("jid in [2 3]", {2, 3}), ("jid>2", {3}), ("local", {1}), ("a in projects", {1, 2})]


@given(st.recursive(st.sampled_from(LEAVES), _combined, max_leaves=12))
def test_logic_agrees_with_sets_and_narrowing_never_loses_a_row(case):
    text, jids = case
    assert set(map(int, matching(text))) == jids
    possible = narrowing.possible(parse_clause(text, TABLE, {}), "jid")
    assert possible is None or jids <= possible
