"""A script past a limit is refused before it is built, and one within them all is not."""

import random
from bisect import bisect_left

import pytest

from harrow.errors import TooLarge
from harrow_api.tractor.script import census, graph
from harrow_api.tractor.script.statements import MAX_BYTES, TOO_MANY_WAITS
from tests.tractor.scripts import compiled, job, titles


def nested(levels):
    return "Task a -subtasks {" * (levels - 1) + "Task z -cmds {Cmd a}" + "}" * (levels - 1)


def test_a_thousand_levels_are_accepted_and_one_more_is_not():
    assert len(titles(job(nested(1000)))) == 1000
    for body in nested(1001), nested(200_000), "Task " + "{" * 2000 + "}" * 2000:
        with pytest.raises(TooLarge, match="at most 1,000 levels"):
            job(body)


@pytest.mark.parametrize(
    "body",
    [
        "Iterate f -from 1 -to 5000001 -template {Task a}",
        "Iterate f -from 1 -to 3000000 -template {Task a}; Iterate f -from 1 -to 3000000 -template {Task b}",
        "Iterate f -from 1 -to 5000000 -template {Task a}; Task b",
        "Iterate f -from 1 -to 4000000 -template {Task a -cmds {Cmd a; Cmd b} -cleanup {Cmd c}}",
        "Iterate f -from 1 -to 1e300 -template {}",
        "Iterate f -from 1 -to 3000 -template {Iterate g -from 1 -to 3000 -template {Task a}}",
        "Iterate f -from 1 -to 99999 -template {Iterate g -from 1 -to 99999 -template {}}",
        "Assign n 3000; Iterate f -from 1 -to $n -template {Iterate g -from 1 -to $n -template {Task b}}",
        "Iterate f -from 1 -to 4000 -template {Iterate g -from 1 -to $f -template {Task a}}",
        "Iterate f -from 1 -to 4000 -template {Assign n $f; Iterate g -from 1 -to ${n} -template {Task a}}",
    ],
)
def test_too_many_copies_are_refused_before_any_is_made(body):
    """Making the first copy would meet the stray Job, and give another error."""
    with pytest.raises(TooLarge, match="at most 5,000,000 tasks"):
        job(body.replace("-template {", "-template {Job; ", 1))


@pytest.mark.parametrize(
    ("loop", "words"),
    [
        ("-template {Job; Task a} -subtasks {Iterate g -from 1 -to 6 -template {Task b}}", "20,000,000 times"),
        (
            "-template {Job; Task a -serialsubtasks 1 -subtasks {Instance b; Instance c; Instance d}}",
            "20,000,000 times",
        ),
        (f"-template {{Job; Task {'x' * 300}}}", "256 MB"),
    ],
    ids=["subtasks", "instances", "text"],
)
def test_too_many_waits_or_too_much_text_in_a_loop_is_refused_before_any_copy_is_made(loop, words):
    with pytest.raises(TooLarge, match=f"line 2, column 1: .*{words}"):
        job(f"Iterate f -from 1 -to 4000000 {loop}")


def test_exactly_the_waits_that_would_be_made_are_counted(monkeypatch):
    generator = random.Random(1)

    def body(depth):
        return "; ".join(statement(depth) for _ in range(generator.randint(0, 3) if depth else 0))

    def statement(depth):
        last = generator.choice(["1", "2", "4", "$f"])
        return generator.choice(
            [
                "Instance nothing",
                f"Task a -serialsubtasks {generator.randint(0, 1)} -subtasks {{{body(depth - 1)}}}",
                f"Iterate f -from 1 -to {last} -subtasks {{{body(depth - 1)}}} -template {{{body(depth - 1)}}}",
            ]
        )

    def refused(script, limit_of_census, limit_of_walk):
        monkeypatch.setitem(census._LIMITS, "waits", (limit_of_census, TOO_MANY_WAITS))
        monkeypatch.setattr(graph, "MAX_WAITS", limit_of_walk)
        try:
            job(f"Assign f 3; Iterate g -from 1 -to 1 -template {{}}; {script}")
        except TooLarge:
            return True
        return False

    for script in (body(3) for _ in range(150)):
        waits = bisect_left(range(2**14), True, key=lambda limit, script=script: not refused(script, 10**9, limit))
        assert (refused(script, waits - 1, 10**9), refused(script, waits, 10**9)) == (True, False), script


@pytest.mark.parametrize(
    "body",
    [
        "Assign n 8000000000000000000; Iterate f -from 1 -to 3 -template {Assign n [expr $n / 1500000]}; "
        "Iterate g -from 1 -to $n -template {Task a}",
        "Assign f 4000000; Iterate f -from 1 -to 2 -template {Iterate g -from 1 -to $f -by 9 -template {Task a}}",
        "Assign f 4000000; Iterate n -from 1 -to 2 -template {Assign f 1; Iterate g -from 1 -to $f -template {Task a}}",
    ],
)
def test_copies_are_counted_with_the_values_that_they_will_have(body):
    assert titles(job(body)) == ["a", "a"]


def test_too_many_listed_tasks_are_refused_before_any_is_read():
    with pytest.raises(TooLarge, match=r"line 5000002, column 1: .* 5,000,000 tasks"):
        job("Task a\n" * 5_000_001)


def test_too_much_text_is_refused_whether_written_or_substituted():
    with pytest.raises(TooLarge, match="256 MB"):
        compiled(bytes(MAX_BYTES + 1))
    with pytest.raises(TooLarge, match="256 MB"):
        job("Assign a xxxxxxxx\n" + "Assign a $a$a$a$a\n" * 40)
    with pytest.raises(TooLarge, match="256 MB"):
        job(f"Iterate f -from 1 -to 1000000 -template {{Task {{{'x' * 1_000_000}}}}}")
