import pytest
from hypothesis import given
from hypothesis import strategies as st

from harrow.errors import Invalid
from harrow.frames import Chunks, parse_frames
from harrow.placeholders import frame_variables, substitute


def frames(text):
    return [frame for run in parse_frames(text) for frame in run]


def chunks(text, size):
    cut = Chunks(text, size)
    return [list(cut[index]) for index in range(len(cut))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7", [7]),
        ("010", [10]),
        ("1-3", [1, 2, 3]),
        ("1 - 3", [1, 2, 3]),
        ("1 -3", [1, -3]),
        ("1:3", [1, 2, 3]),
        ("-2--1", [-2, -1]),
        ("3-1", [3, 2, 1]),
        ("10-1x3", [10, 7, 4, 1]),
        ("10-1:-3", [10, 7, 4, 1]),
        *[(f"1-10{word}3", [1, 4, 7, 10]) for word in ("x", "X", ":", "by", " by ", "step", "every")],
        ("1:10:3", [1, 4, 7, 10]),
        ("5 10 15", [5, 10, 15]),
        (" 5,10, 15,\r\n", [5, 10, 15]),
        ("5,5,5", [5]),
        ("1-10x4,1-10", [1, 5, 9, 2, 3, 4, 6, 7, 8, 10]),
        ("10-12,1-2", [10, 11, 12, 1, 2]),
    ],
)
def test_a_frame_list_means_what_it_says(text, expected):
    assert frames(text) == expected


@pytest.mark.parametrize("text", ["", " ", "1-", "a", "1-10x0", "1-10x-1", "1-10y3", "1.5", "1--", "9999999999", "١-٣"])
def test_a_bad_frame_list_is_refused(text):
    with pytest.raises(Invalid):
        parse_frames(text)


def test_a_chunk_spans_no_frame_that_was_not_asked_for():
    assert chunks("1-4,99", 3) == [[1, 2, 3], [4], [99]]
    assert chunks("1,2,3,5", 3) == [[1, 2, 3], [5]]
    assert chunks("5-1", 2) == [[4, 5], [2, 3], [1]]


items = st.builds("{}-{}x{}".format, st.integers(-9, 30), st.integers(-9, 30), st.integers(1, 4))


@given(st.lists(items, min_size=1, max_size=4).map(",".join), st.integers(1, 5), st.integers(-9, 30), st.integers(0, 6))
def test_chunks_hold_each_frame_once_and_are_found_by_frame(text, size, low, width):
    cut = chunks(text, size)
    assert sorted(frame for chunk in cut for frame in chunk) == sorted(set(frames(text)))
    expected = {index for index, chunk in enumerate(cut) if any(low <= frame <= low + width for frame in chunk)}
    assert {index for found in Chunks(text, size).holding(low, low + width) for index in found} == expected


def test_placeholders_are_padded_and_others_are_left_alone():
    variables = frame_variables(range(-1, 4, 2), chunked=True)
    text = "$(FRAME_START:4) $(FRAME_END) $(FRAME_STEP) $(FRAMES:2) $(HOME) $(date) $FRAME"
    assert substitute(text, variables) == "-001 3 2 -1,01,03 $(HOME) $(date) $FRAME"
    assert "FRAME" not in variables
