"""Holding the farm's account of a run against what the tasks wrote themselves."""

import re
from collections import Counter
from dataclasses import dataclass

from tests.chaos.faults import LONG_SECONDS
from tests.chaos.load import LICENCES, LONG_LOG_LINES
from tests.chaos.rig import SICK_SECONDS, SLOTS

_LONG_LOG = "".join(f"{number}\n" for number in range(1, LONG_LOG_LINES + 1))
_FOOTER = re.compile(r"\n(?:\[.*, rc=.*\]\n)?====\[.* process complete, .*\]====\n\Z")
_CUT = re.compile(r"\n\[harrow: the log is cut here: .*\](?=\n)(?:\n\Z)?")
_GAP = re.compile(r"\n\[harrow: (\d+) bytes of output were dropped here: .*\]\n")


@dataclass
class Evidence:
    frames: int
    acknowledged: dict  # the UID of each job whose submission was answered, by name
    jobs: dict  # as Load.accounts gives them
    ledger: list  # its lines
    harms: dict  # as in Faults
    restarts: list  # when a server that had ended was started again
    in_use: list  # the limits and blades that are not free once all is over
    crashes: list  # the processes that printed a traceback

    def attempts(self):
        for job in self.jobs.values():
            for task in job["tasks"]:
                for attempt in task["history"]:
                    yield _mark(job, task, attempt), task, attempt


def _mark(job, task, attempt):
    return f"{job['metadata']['uid']}/{task['tid']}/{attempt['number']}"


def violations(evidence):
    """Each starts with the promise that was broken."""
    starts, ends = {}, {}
    for place, (what, mark, *code) in enumerate(map(str.split, evidence.ledger)):
        if what == "end":
            ends[mark] = place, int(code[0])
        elif starts.setdefault(mark, place) != place:
            yield f"ran twice: attempt {mark} started again"
    for mark in starts.keys() - {mark for mark, _, _ in evidence.attempts()}:
        yield f"ran twice: the farm does not know of attempt {mark}"
    for name, uid in evidence.acknowledged.items():
        if name not in evidence.jobs or evidence.jobs[name]["metadata"]["uid"] != uid:
            yield f"job lost: {name}"
    for name, job in evidence.jobs.items():
        if job["status"]["phase"] != "Succeeded":
            yield f"stuck: {name} is {job['status']['phase']}, with {job['status']['tasks']}"
        for task in job["tasks"]:
            yield from _results(evidence, job, task, ends)
            yield from _order(evidence, job, task, starts, ends)
    yield from _limits(evidence, starts, ends)
    if evidence.in_use:
        yield f"stuck: the farm is idle, yet these are in use: {evidence.in_use}"
    for name in evidence.crashes:
        yield f"crashed: {name} printed a traceback"


def _results(evidence, job, task, ends):
    outcomes = [attempt["outcome"] for attempt in task["history"]]
    if task["state"] == "done" and (outcomes.count("succeeded") != 1 or outcomes[-1] != "succeeded"):
        yield f"wrong result: task {task['tid']} of {job['metadata']['name']} has {outcomes}"
    for attempt in task["history"]:
        mark, outcome = _mark(job, task, attempt), attempt["outcome"]
        if outcome == "lost":
            since = attempt["started"] - SICK_SECONDS
            if not any(a <= attempt["ended"] and b >= since for a, b in evidence.harms.get(attempt["blade"], [])):
                yield f"ran twice: nothing was wrong with the blade of {mark}: {attempt['reason']}"
        elif outcome != "running":
            code = ends.get(mark, (0, None))[1]
            if code is None or (outcome, attempt["exitCode"]) != ("failed" if code else "succeeded", code):
                yield f"wrong result: {mark} {outcome} ({attempt['reason']}), but its own exit code was {code}"
            long = task["step"] != "movie" and ((task["tid"] - 1) % evidence.frames + 1) % 100 == 25
            printed = f"began {mark}\n{_LONG_LOG * long}ended {mark}\n"
            if task["output"].count(f" ]====\n\n{printed}\n") != 1:
                if not _is_cut_truthfully(task, attempt, printed):
                    yield f"log damaged: {mark}, in {task['log']}"
                elif not _may_be_cut(evidence, job, attempt):
                    yield f"log cut without cause or notice: {mark}, in {task['log']}"


def _is_cut_truthfully(task, attempt, printed):
    """What the log has of the attempt is in its place, and if there is a footer, each gap is marked with its size."""
    header = rf"====\[.*/C{task['tid']}\.{attempt['number']}/.* \]====\n\n"
    sections = re.findall(rf"{header}((?s:.*?))(?=\n====\[.* \]====\n|\Z)", task["output"])
    if len(sections) != 1:
        return not sections
    text, footers = _FOOTER.subn("", sections[0])
    parts, offset = _GAP.split(_CUT.sub("", text)), 0
    for part, dropped in zip(parts[::2], [*parts[1::2], 0], strict=True):
        if not printed.startswith(part, offset):
            return False
        offset += len(part) + int(dropped)
    return offset == len(printed) or not footers


def _may_be_cut(evidence, job, attempt):
    """The disk was full, and the job's events say so, unless the server ended before it could commit that."""
    began, written_by = attempt["started"], attempt["ended"] + LONG_SECONDS
    was_full = any(a <= written_by and b >= began for a, b in evidence.harms.get("disk", []))
    is_told = any(event["action"] == "lose output" for event in job["events"])
    return was_full and (is_told or any(began <= restart <= written_by for restart in evidence.restarts))


def _order(evidence, job, task, starts, ends):
    frames, tid = evidence.frames, task["tid"]
    needs = {"render": [], "comp": [tid - frames], "movie": range(frames + 1, tid)}[task["step"]]
    before = [(job, job["tasks"][need - 1]) for need in needs]
    earlier_jobs = [evidence.jobs[name] for name in job["spec"]["afterJobs"] if name in evidence.jobs]
    before += [(other, other["tasks"][-1]) for other in earlier_jobs]
    for mark in (_mark(job, task, attempt) for attempt in task["history"]):
        for other, need in before if mark in starts else ():
            accepted = need["history"] and ends.get(_mark(other, need, need["history"][-1]))
            if not accepted or accepted[0] > starts[mark]:
                yield f"dependency broken: {mark} came before task {need['tid']} of {other['metadata']['name']}"


def _limits(evidence, starts, ends):
    """A superseded attempt may still run on a blade that was cut off, so it is not counted."""
    changes = []
    for mark, task, attempt in evidence.attempts():
        if attempt["outcome"] != "lost" and mark in starts and mark in ends:
            for held in [attempt["blade"]] + ["licence"] * (task["step"] == "render"):
                changes += [(starts[mark], held, 1), (ends[mark][0], held, -1)]
    in_use = Counter()
    for place, held, change in sorted(changes):
        in_use[held] += change
        if in_use[held] > (LICENCES if held == "licence" else SLOTS):
            yield f"limit broken: {in_use[held]} tasks held {held} at line {place + 1} of the ledger"
