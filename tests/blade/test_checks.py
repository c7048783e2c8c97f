import os

import pytest

from harrow_blade.checks import ErrorPatterns


def test_exit_zero_fails_with_an_output_missing_empty_or_untouched(farm, tmp_path):
    (tmp_path / "old").write_text("yesterday's")
    result = farm.run("echo x > good; : > empty", cwd=str(tmp_path), outputs=["good", "absent", "empty", "old"])
    assert (result["code"], result["cause"]) == (10113, "output")
    assert result["message"].endswith("output absent is missing; empty is empty; old was not written by this attempt")


def test_a_rewritten_output_counts_whatever_its_clock_says(farm, tmp_path):
    frame = tmp_path / "frame"
    frame.write_text("a\n")
    os.utime(frame, (1000, 1000))
    assert farm.run(f"sleep 0.02; echo b > {frame}; touch -d @1000 {frame}", outputs=[str(frame)])["code"] == 0


def test_an_error_line_fails_exit_zero_even_if_the_capped_log_lacks_it(farm):
    result = farm.run("seq 9999; echo 'Error: no licence' >&2; seq 9999", fail_on=["x", "^Error"], max_output=100)
    assert (result["code"], result["cause"]) == (10114, "pattern")
    assert result["message"] == 'Its output matched the pattern "^Error": Error: no licence'
    assert result["log"].endswith("9999\n")
    assert "licence" not in result["log"]


def test_another_failure_keeps_its_code_and_gains_the_line(farm):
    crashed = farm.run("echo Error 1; exit 3", fail_on=["Error"], outputs=["absent"])
    hung = farm.run("printf 'Error 2'; sleep 60", fail_on=["Error"], max_silence_seconds=0.3)
    assert (crashed["code"], crashed.get("cause"), crashed["message"][-7:]) == (3, None, "Error 1")
    assert (hung["code"], hung["cause"], hung["message"][-7:]) == (10112, "silence", "Error 2")


def test_a_broken_pattern_fails_the_launch(farm):
    result = farm.run(["true"], fail_on=["("])
    assert result["cause"] == "launch"
    assert "'(' is not in RE2 syntax" in result["message"]


@pytest.mark.parametrize("size", [1, 7, 65536])
@pytest.mark.parametrize(
    ("pattern", "text", "matches"),
    [
        ("^failed$", b"a\r\nfailed\r\nb", True),
        (r"\Afailed\z", b"a\nfailed\nb\n", True),
        ("(?i)ÉCHEC", b"\x82\0 " + "échec".encode(), True),
        ("failed$", b"failed 0 times\n", False),
        (r"a\sb", b"a\nb\n", False),
        ("^$", b"a\r\nb\r\n", False),
    ],
)
def test_patterns_match_single_lines_however_output_is_cut(pattern, text, matches, size):
    patterns = ErrorPatterns([pattern])
    for start in range(0, len(text) + size, size):
        patterns.feed(text[start : start + size])
    assert bool(patterns.complaint) == matches


def test_a_match_deep_in_an_endless_line_is_found():
    patterns = ErrorPatterns(["^y", "Error"])
    for piece in [b"x", *[b"y" * 65536] * 20, b"y" * 65536 + b"Er", b"ror" + b"y" * 65536]:
        patterns.feed(piece)
    assert '"Error"' in patterns.complaint
