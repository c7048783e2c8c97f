"""The largest manifests are read once and held compactly, and what would cost too much is refused."""

import random
import tracemalloc

import pytest

from harrow import frames
from harrow.caching import TextCache
from harrow.errors import Invalid
from harrow.frames import Chunks
from harrow.resources import Branch, Job
from tests.support import with_memory


def job(*steps, **spec):
    steps = [{"name": f"s{number}", "command": ["true"], **step} for number, step in enumerate(steps)]
    return Job.parse({"spec": {"steps": steps, **spec}})


def test_a_cache_forgets_the_oldest_results_by_size_but_never_the_newest():
    parsed = []
    cache = TextCache(lambda text: parsed.append(text) or int(text), lambda size: size, 100_000)
    texts = ["40000", "40001", "40000", "40002", "40001", "40000", "900000", "900000", "40000"]
    assert [cache(text) for text in texts] == list(map(int, texts))
    assert parsed == ["40000", "40001", "40002", "40000", "900000", "40000"]


def test_each_frame_list_is_read_once_however_often_its_job_is_validated(monkeypatch):
    read, items = [], frames._items
    monkeypatch.setattr(frames, "_items", lambda text: read.append(text) or items(text))
    lists = [f"{number}-7654,7650" for number in range(50)]
    for _ in range(2):
        for step in job(*({"frames": text, "chunk": 2} for text in lists)).spec.steps:
            step.chunks()
    assert read == lists


def test_a_list_of_single_frames_takes_a_few_words_for_each():
    text = " ".join(map(str, range(1000, 41_000, 2)))
    chunks, taken = with_memory(lambda: Chunks(text))
    assert len(chunks) == 20_000
    assert taken < 50 * len(chunks)


def test_frames_are_found_in_a_list_that_is_too_long_to_sort_at_once():
    numbers = random.Random(1).sample(range(-200_000, 200_000, 2), 70_000)
    chunks = Chunks(" ".join(map(str, [*numbers, numbers[0]])))
    assert len(chunks) == len(numbers)
    for index in range(0, len(numbers), 997):
        assert list(chunks.holding(numbers[index], numbers[index] + 1)) == [range(index, index + 1)]


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("1-9", "9,1,4", True),
        ("9-1", "2-8x3", True),
        ("1-9", "4,10", False),
        ("1-9", "4,0", False),
        ("1-9x2,20", "1-10x2 20", True),
        ("1-9x2", "1,4,9", False),
    ],
)
def test_whether_one_list_covers_another_is_known_without_walking_either(monkeypatch, ours, theirs, expected):
    ours, theirs = Chunks(ours), Chunks(theirs, 2)
    monkeypatch.setattr(frames.Runs, "__iter__", None)
    assert ours.covers(theirs) is expected


def test_a_need_may_be_repeated():
    assert len(job({}, {"needs": [{"step": "s0"}] * 20_000}).spec.steps[1].needs) == 20_000


def test_a_job_may_wait_for_10000_others():
    job({}, afterJobs=["a"] * 10_000)
    with pytest.raises(Invalid, match=r"spec\.afterJobs: .* at most 10000 "):
        job({}, afterJobs=["a"] * 10_001)


def test_the_jobs_service_counts_once_for_each_different_one_in_its_steps():
    job(*[{"service": "same"}] * 600, service="k" * 8000)
    with pytest.raises(Invalid, match=r"spec\.steps: .* 4,194,304 characters"):
        job(*({"service": f"k{number}"} for number in range(600)), service="k" * 8000)


@pytest.mark.parametrize(
    ("piece", "most", "words"), [("a{0,1000}", 5, "5,000 optional repeats"), (r"\p{Ogham}", 100, "100 Unicode classes")]
)
def test_a_pattern_that_would_be_slow_to_compile_is_refused(piece, most, words):
    job({"failOn": [piece * most]})
    with pytest.raises(Invalid, match=rf"spec\.steps\[0\]\.failOn\[0\]: .*{words}"):
        job({"failOn": [piece * (most + 1)]})
    with pytest.raises(Invalid, match=rf"spec\.hostsMask: .*{words}"):
        Branch.parse({"spec": {"path": "a", "hostsMask": piece * (most + 1)}})


def test_the_first_of_very_many_faults_are_named_without_describing_the_rest():
    tracemalloc.start()
    try:
        with pytest.raises(Invalid) as refusal:
            job({"retryCodes": ["x"] * 20_000}, tier="No", limits={"a": "b"})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    places = [line.partition(":")[0] for line in str(refusal.value).split("; ")]
    assert places == ["spec.tier", "spec.limits", *(f"spec.steps[0].retryCodes[{number}]" for number in range(8))]
    assert peak < 300 * 20_000
