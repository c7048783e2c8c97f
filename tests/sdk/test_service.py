import random
from itertools import product

import pytest

from harrow.errors import Invalid
from harrow.service import parse_service
from tests.support import with_memory

OPERATORS = [",", "||", "&&", "==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", True),
        ("Maya && !nuke", True),
        ("maya || nuke && nuke", True),
        ("maya || nuke, nuke", False),
        ("'MAYA' && \"nuke\"", False),
        ("8 - 4 - 2 == 2 && 8 / 4 / 2 == 1 && 1 + 2 * 3 == 7", True),
        ("-@.mem < -7 == 1", True),
        ("!maya + 1", True),
        ("!(maya + 1)", False),
        ("@.mem / @.disk", False),
        pytest.param("(maya+maya)*" * 1100 + "1.5 > 1", True, id="a vast product"),
        pytest.param("@.sa*" * 400 + "1.5 > 1", True, id="a vast product of metrics"),
    ],
)
def test_an_expression_means_what_it_says(text, expected):
    assert parse_service(text).test({"maya"}, {"mem": 8, "sa": 16}) is expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a b", "expected an operator such as && or || at character 3 "),
        ("a &&", "expected a key at character 5 "),
        ("(a", "expected ) at character 3 "),
        ("a & b", "unexpected '&' at character 3 "),
        ("a, 'b", 'unexpected "\'" at character 4 '),
        ("1 < @.ram", "@.ram is none of @.mem, @.disk, @.nCPUs, @.cpu and @.sa at character 5 "),
        ("!" * 33 + "a", "more than 32 levels of nesting at character 34 "),
    ],
)
def test_a_bad_expression_is_refused_at_its_place(text, message):
    with pytest.raises(Invalid) as refusal:
        parse_service(text)
    assert str(refusal.value).startswith(message)


@pytest.mark.parametrize(
    ("text", "held", "expected"),
    [
        ("maya && @.mem > 1", [], False),
        ("maya && @.mem > 1", ["maya"], True),
        ("@.mem > 1, maya", [], False),
        ("!(gpu || @.mem > 1)", ["gpu"], False),
        ("(maya && @.mem > 1) + nuke > 0", [], False),
        ("maya || @.mem > 1", [], True),
        ("@.mem < 4", [], True),
        ("!(@.cpu > 0.5)", [], True),
        ("@.mem > 8 && @.mem < 16", [], True),
        ("", [], True),
    ],
)
def test_whether_some_metrics_could_satisfy_an_expression(text, held, expected):
    assert parse_service(text).could_hold(held) is expected


def expression(dice, depth):
    kind = dice.random()
    if depth == 0 or kind < 0.15:
        return dice.choice(["a", "b", "a", "b", "0", "1", "2.5", "9" * 400, "@.mem", "@.cpu"])
    if kind < 0.3:
        return dice.choice("!!-") + expression(dice, depth - 1)
    symbol = dice.choice(dice.choice([OPERATORS, OPERATORS[:3]]))
    return f"({expression(dice, depth - 1)} {symbol} {expression(dice, depth - 1)})"


def test_could_hold_never_says_no_wrongly_and_is_exact_without_metrics():
    dice, ruled_out = random.Random(1), 0
    samples = [{"mem": mem, "cpu": cpu} for mem, cpu in product([-1, 0, 0.5, 1, 2.5, 1e308], repeat=2)]
    for _ in range(2000):
        service = parse_service(text := expression(dice, 3))
        for held in (), "a", "b", "ab":
            if not service.uses_metrics:
                assert service.could_hold(held) == service.test(held, {}), (text, held)
            elif not service.could_hold(held):
                ruled_out += 1
                assert not any(service.test(held, metrics) for metrics in samples), (text, held)
    assert ruled_out > 500


def test_a_parsed_expression_takes_a_few_bytes_for_each_character():
    text = "compact" + "||a&&b" * 1000
    service, taken = with_memory(lambda: parse_service(text))
    assert service.atoms == {"compact", "a", "b"}
    assert taken < 10 * len(text)
