"""The shape of one job: its grid of tasks, its steps or its tree. A reply's size does not grow with the job's."""

import asyncio
from array import array
from typing import Annotated, cast
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Query, Request

from harrow import replies
from harrow_api.access import USERS
from harrow_api.native.board import job_row
from harrow_api.native.jobs import obstacles_of, opened_if_possible
from harrow_api.native.listing import After, Limit, paged
from harrow_api.native.thumbnails import pictured_steps
from harrow_api.services import services_of
from harrow_engine import status
from harrow_engine.graph.groups import Groups
from harrow_engine.graph.nodes import Fragment
from harrow_engine.graph.steps import StepTasks
from harrow_engine.graph.tasks import ACTIVE, BLOCKED, DETACHED, DONE, ERROR, READY, SKIPPED, STATES, Tasks
from harrow_engine.state.job import Job

router = APIRouter(prefix="/jobs/{job}", dependencies=[USERS], tags=["tasks"])

MAX_SHOWN_STEPS = 100
_SPANS: list[int] = [digit * 10**power for power in range(10) for digit in (1, 2, 5)]
_LEAST_TELLING_FIRST = DETACHED, DONE, SKIPPED, BLOCKED, READY, ACTIVE, ERROR


@router.get("/overview")
async def get_overview(
    request: Request,
    job: str,
    first: After = 1,
    last: After = 2**31,
    cells: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    labels: bool = False,
) -> replies.Overview:
    """The grid shows the tasks from `first` to `last` in about so many `cells`. Labels never change, so ask once."""
    services = services_of(request)
    found = await opened_if_possible(services, job)
    tasks = found.tasks if found.loaded else Tasks([])
    steps, shown = tasks.steps, range(max(first, 1), min(last + 1, tasks.tids.stop))
    return {
        "job": status.shown(services.farm, found, job_row),
        "spooled": found.spec.spooled is not None,
        "pictured": bool(pictured_steps(services.farm, found)),
        "conditions": status.shown(services.farm, found, status.job_status)["conditions"],
        "obstacles": obstacles_of(services.farm, found),
        "steps": [_step(found, step) for step in steps[:MAX_SHOWN_STEPS]],
        "stepsOmitted": max(0, len(steps) - MAX_SHOWN_STEPS),
        "grid": _grid(tasks, shown, cells, labels) if shown else [],
    }


def _step(job: Job, step: StepTasks) -> replies.Step:
    states, tids = job.tasks.states, step.tids
    counts = job.counts if tids == job.tasks.tids else [states.count(it, tids.start, tids.stop) for it in STATES]
    return {
        "name": step.name,
        "frames": job.spec.steps[step.number].frames,
        "first": tids[0],
        "last": tids[-1],
        "tasks": {state.word: counts[state] for state in STATES},
        "needs": [(upstream.name, window is not None) for upstream, window in step.needs[:MAX_SHOWN_STEPS]],
    }


def round_span(tasks: int, cells: int) -> int:
    """How many tasks one cell must cover: 1, 2, 5, 10, 20 and so on."""
    return next(span for span in _SPANS if span * cells >= tasks)


def _grid(tasks: Tasks, shown: range, cells: int, labels: bool) -> list[replies.Section]:
    steps = [step for step in tasks.steps if step.tids.start < shown.stop and step.tids.stop > shown.start]
    span = round_span(len(shown), cells)
    sections: list[replies.Section] = []
    by_step = 0 < len(steps) <= MAX_SHOWN_STEPS
    for step in steps if by_step else [None]:  # None is one section for all the tasks
        tids = range(max(step.tids.start, shown.start), min(step.tids.stop, shown.stop)) if step else shown
        sections.append(
            {
                "name": step.name if step else "",
                "first": tids[0],
                "last": tids[-1],
                "span": min(span, len(tids)),
                "cells": _cells(tasks.states, tids, span),
                "labels": [_label(step, tid) for tid in tids[::span]] if labels else None,
            }
        )
    return sections


def _cells(states: bytearray, tids: range, span: int) -> str:
    """One search for each state in each cell that has it, so no Python code runs for each task."""
    cells = bytearray(len(tids[::span]))
    for state in _LEAST_TELLING_FIRST:
        cell, digit = -1, ord(str(state.value))
        while (tid := states.find(state, tids.start + (cell + 1) * span, tids.stop)) >= 0:
            cell = (tid - tids.start) // span
            cells[cell] = digit
    return cells.decode()


def _label(step: StepTasks | None, tid: int) -> str:
    if step is None:
        return str(tid)
    return str(frames[0]) if (frames := step.frames(tid)) else ""


class _Family:
    """Each listed task's children, as they were when the job had these fragments."""

    def __init__(self, fragments: list[Fragment], first_node: int) -> None:
        parents = array("I")
        for fragment in fragments:
            parents += fragment.parents
        self.fragments, self.children = len(fragments), Groups(parents, range(first_node, first_node + len(parents)))


_families: WeakKeyDictionary[Tasks, _Family] = WeakKeyDictionary()
_filing: WeakKeyDictionary[Tasks, asyncio.Lock] = WeakKeyDictionary()


async def _children_in(tasks: Tasks) -> Groups:
    async with _filing.setdefault(tasks, asyncio.Lock()):
        if tasks not in _families or _families[tasks].fragments < len(tasks.fragments):
            _families[tasks] = await asyncio.to_thread(_Family, list(tasks.fragments), tasks.first_node)
    return _families[tasks].children


@router.get("/tree")
async def list_subtasks(
    request: Request, job: str, parent: After = 0, after: After = 0, limit: Limit = 200
) -> replies.Page[replies.TreeNode]:
    """One level of a Tractor script's tree. Parent 0 is the job."""
    services = services_of(request)
    tasks = (await services.jobs.open(job)).tasks
    children = await _children_in(tasks)
    page, following = paged(children[parent], after, limit)
    items: list[replies.TreeNode] = [
        {
            "tid": tid,
            "title": tasks.title(tid),
            "state": cast(replies.TaskState, STATES[tasks.states[tid]].word),
            "children": len(children[tid]),
        }
        for tid in page
    ]
    return {"items": items, "next": following}
