"""`subscribe`: a long poll for what has happened. Subscribers share one list of news, and each has its place in it."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from harrow_api.guards import waits_on_purpose
from harrow_api.tractor.admission import trust
from harrow_api.tractor.control import shapes
from harrow_api.tractor.control.calls import Answer, Call
from harrow_engine.engine import Engine
from harrow_engine.farm.changes import Changes
from harrow_engine.state.job import Attempt, Job

POLL_SECONDS = 25  # under the 30 s after which older clients give up
PROGRESS_SECONDS = 1
FORGET_SECONDS = 300
MAX_NEWS = 10_000
MAX_SUBSCRIBERS = 1000
_PROGRESS_LETTERS = "FGHIJKLMNOPQRSTUVWXYZ"
_CAUSES = {"restore": "loaded", "edit": "edited"}
_ENDINGS = {"succeeded": "Done", "failed": "Error", "delete": "deleted"}

News = tuple[int, list[Any]]  # with its jid


def _command_news(job: Job, tid: int, attempt: Attempt | None, letter: str = "") -> News:
    letter = letter or shapes.STATE_LETTERS[job.tasks.states[tid]]
    cid = attempt.command.cid if attempt else next((it.cid for it in job.commands(tid)), 0)
    blade = f"{attempt.blade.name}/{attempt.blade.facts.address}" if attempt else ""
    return job.jid, ["c", job.jid, tid, cid, letter, 0, blade, 0, *shapes.task_counts(job), job.owner, _now()]


def _job_news(job: Job, word: str) -> News:
    return job.jid, ["j", word, job.jid, job.owner, _now()]


def _now() -> float:
    return round(time.time(), 3)


class Mailboxes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._news: deque[News] = deque(maxlen=MAX_NEWS)
        self._count = 0  # of all the news there has been
        # By subscriber, least recent first: the count that it has seen, and when.
        self._places: dict[str, tuple[int, float]] = {}
        self._letters: dict[Attempt, str] = {}  # the progress that was last told
        self._progress_due = 0.0
        self._fresh = asyncio.Event()
        self._last_jid = 0
        engine.observers.append(self._observe)

    async def subscribe(self, call: Call) -> Answer:
        jids = set(call.numbers("jids") if call.given.get("jids") else [0])
        subscriber = call.given.get("tsid") or f"{call.who.name}@{trust.address_of(call.request)}"
        waits_on_purpose(call.request.scope)
        self._forget_absentees()
        seen = self._places.get(subscriber, (self._count, 0))[0]
        self._mark(subscriber, seen)
        found: list[list[Any]] = []
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                while not found:
                    self._tell_progress()
                    if seen == self._count:
                        with suppress(TimeoutError):
                            async with asyncio.timeout(PROGRESS_SECONDS):
                                await self._fresh.wait()
                    unseen = reversed(list(islice(reversed(self._news), self._count - seen)))
                    found, seen = [row for jid, row in unseen if jid in jids or 0 in jids], self._count
        self._mark(subscriber, seen)
        return {"mbox": found, "trigger": "updates" if found else "timeout"}

    async def describe(self, call: Call) -> Answer:
        self._forget_absentees()
        return {"mboxes": [{"pending": self._count - seen} for seen, _ in self._places.values()]}

    def _mark(self, subscriber: str, seen: int) -> None:
        if not self._places:
            self._last_jid = self._engine.farm.last_jid
        self._places.pop(subscriber, None)
        self._places[subscriber] = seen, time.monotonic()

    def _forget_absentees(self) -> None:
        while self._places:
            subscriber, (_, when) = next(iter(self._places.items()))
            if len(self._places) <= MAX_SUBSCRIBERS and when > time.monotonic() - FORGET_SECONDS:
                return
            del self._places[subscriber]

    def _observe(self, changes: Changes) -> None:
        self._forget_absentees()
        if self._places:
            self._tell(list(self._news_of(changes)))

    def _tell(self, news: list[News]) -> None:
        if news:
            self._news += news
            self._count += len(news)
            self._fresh.set()
            self._fresh = asyncio.Event()

    def _tell_progress(self) -> None:
        """Progress is not committed, so no observer hears of it."""
        if time.monotonic() < self._progress_due:
            return
        self._progress_due, told = time.monotonic() + PROGRESS_SECONDS, self._letters
        running = (it for blade in self._engine.farm.blades.values() for it in blade.attempts.values())
        self._letters = {
            it: _PROGRESS_LETTERS[it.progress * len(_PROGRESS_LETTERS) // 101] for it in running if it.progress
        }
        self._tell([_command_news(it.job, it.tid, it, new) for it, new in self._letters.items() if new != told.get(it)])

    def _news_of(self, changes: Changes) -> Iterator[News]:
        farm, known, saved = self._engine.farm, self._last_jid, {job.jid: job for job in changes.jobs}

        def events(words: dict[str, str]) -> Iterator[News]:
            for event in changes.events:
                if event.action in words and (job := saved.get(event.jid) or farm.jobs.get(event.jid)):
                    yield _job_news(job, words[event.action])

        for job in changes.jobs:
            if job.jid > known:
                self._last_jid = max(self._last_jid, job.jid)
                yield _job_news(job, "loaded")
        yield from events(_CAUSES)
        attempted = {(attempt.job, attempt.tid) for attempt in changes.attempts}
        for job, tid in islice(changes.tasks, MAX_NEWS):
            if (job, tid) not in attempted and tid and job.loaded:
                yield _command_news(job, tid, None)
        for attempt in changes.attempts:
            if attempt.job.loaded:
                yield _command_news(attempt.job, attempt.tid, attempt, "D" if attempt.outcome == "succeeded" else "")
        yield from events(_ENDINGS)
