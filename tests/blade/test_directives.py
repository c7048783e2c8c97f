import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harrow_blade.directives import DirectiveReader

LINES = [  # the line, the progress that it means, and whether a spooled job's log keeps it
    (b"TR_PROGRESS 42%", 42, False),
    (b"ALF_PROGRESS 42", 42, False),
    (b"TR_PROGRESS 42.9%", 42, False),
    (b"TR_PROGRESS 420%", 100, False),
    (b"R90000  42%", 42, False),
    (b"[tag] R90000  42%", 42, False),
    (b"42% done", 42, False),
    (b"00:00:24.52 2.36GB PROG  | 42%", 42, True),
    (b"Frame 37 (7 of 9)", 77, True),
    (b"Frame 37 (0 of 0)", None, True),
    (b"PROGRESS: 42%", 42, True),
    (b"TR_EXIT_STATUS -2", None, False),
    (b'TR_EXPAND_CHUNK "a b" here', None, False),
    (b"TR_EXPAND_CHUNK unquoted", None, True),
    (b" TR_PROGRESS 42%", None, True),
    (b"tr_progress 42%", None, True),
    (b"Tracing \x82\0", None, True),
]


def read(reader, pieces):
    return b"".join(reader.feed(piece) for piece in [*filter(None, pieces), b""])


@pytest.mark.parametrize(("line", "percent", "kept"), LINES)
@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r", b""])
def test_each_form_of_line(line, percent, kept, ending):
    spooled, native = DirectiveReader(lambda _: None), DirectiveReader()
    assert read(spooled, [line + ending]) == (line + ending) * kept
    assert read(native, [line + ending]) == line + ending
    assert spooled.percent == native.percent == percent


@settings(max_examples=200)
@given(st.lists(st.sampled_from(LINES), max_size=6), st.integers(1, 40))
def test_it_does_not_matter_how_output_is_cut(lines, size):
    text = b"".join(line + b"\n" for line, _, _ in lines)
    obeyed = []
    reader = DirectiveReader(lambda found: obeyed.append(found[0][1:]))
    log = read(reader, [text[start : start + size] for start in range(0, len(text), size)])
    assert log == b"".join(line + b"\n" for line, _, kept in lines if kept)
    assert obeyed == [line for line, _, kept in lines if not kept]
    assert reader.percent == [None, *(percent for _, percent, _ in lines if percent)][-1]


def test_an_unfinished_line_is_not_held_back():
    assert DirectiveReader(lambda _: None).feed(b"Rendering...") == b"Rendering..."
