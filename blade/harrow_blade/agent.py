"""The agent's one loop: it takes the engine's orders, and sends back whatever the attempts have gathered.

The loop touches no file that a job names and waits for no process. Workers do that, so a dead mount costs one slot.
"""

import os
import select
import signal
import time
from collections import deque
from contextlib import suppress
from typing import Any

from harrow_blade import machine
from harrow_blade.attempt import Attempt
from harrow_blade.console import say
from harrow_blade.family import Family
from harrow_blade.link import Link
from harrow_blade.messages import PROTOCOL, FromBlade, Heartbeat, Hello, Key, Metrics
from harrow_blade.settings import Settings
from harrow_blade.supervisor import FORWARDED, Lifeline, signal_pipe
from harrow_blade.workers import Workers

FULL_FRAME_BYTES = 2**20  # nothing is added past this, so the largest message still fits MAX_FRAME_BYTES
LAST_REPORT_SECONDS = 10  # how long a blade that was told to stop its tasks tries to report them


class Agent:
    def __init__(self, settings: Settings, family: Family, lifeline: Lifeline) -> None:
        self._settings, self._family, self._lifeline = settings, family, lifeline
        self._instance = os.urandom(8).hex()
        self._attempts: dict[Key, Attempt] = {}
        self._with_news: deque[Attempt] = deque()
        self._workers = Workers(settings, family)
        self._wakeups, self._waker = signal_pipe(FORWARDED)
        self._asleep = False
        self._poller = select.poll()
        self._poller.register(self._wakeups, select.POLLIN)
        self._poller.register(lifeline.pipe, select.POLLIN)
        self._link = Link(settings, self._poller, self._wake, self._hello, self._heartbeat, self._handle)
        self._draining = self._said_draining = self._dismissed = self._interrupted = False
        self._leave_at: float | None = None

    def run(self) -> int:
        link, check_at = self._link, 0.0
        longest_sleep = self._settings.sick_seconds / 4
        now = time.monotonic()
        while (code := self._exit_code(now)) is None:
            sleep = min(link.due - now, longest_sleep, 5 if link.welcomed and not self._attempts else 0.5)
            self._asleep = True
            events = self._poller.poll(0 if self._with_news and link.ready else max(sleep, 0) * 1000)
            self._asleep = False
            now = time.monotonic()
            self._lifeline.pulse[0] = 1
            for fd, _ in events:
                if fd == self._wakeups:
                    for number in os.read(fd, 512):
                        if number in FORWARDED:  # the pipe also gets wake-ups, and signals such as SIGPIPE
                            self._on_signal(number, now)
                elif fd == self._lifeline.pipe:
                    return self._abort()
                else:
                    link.exchange(now)
            link.tend(now)
            if now >= check_at:
                check_at = now + 1
                for attempt in self._attempts.values():
                    attempt.check_worker(now)
            if link.ready:
                self._report()
        link.close()
        return code

    def _exit_code(self, now: float) -> int | None:
        """None while the agent must go on."""
        link = self._link
        if self._leave_at and (now > self._leave_at or (not link.welcomed and self._all_ended())):
            return 0
        if not self._attempts:
            if self._dismissed or (self._draining and not link.connection):
                return 0
            if link.refusal:
                return 1
        elif not (self._draining and self._all_ended()):
            return None
        patience = self._settings.give_up_seconds
        if patience and not link.welcomed and now - link.lost_at > patience:
            say(f"giving up after {patience:g} s without an engine")
            return 1
        return None

    def _all_ended(self) -> bool:
        return all(attempt.result for attempt in self._attempts.values())

    def _handle(self, message: Any) -> None:
        kind = message["type"]
        if kind == "run":
            if message["key"] not in self._attempts:
                attempt = self._attempts[message["key"]] = Attempt(message, self._settings, self._on_news)
                attempt.stopping = self._leave_at is not None
                self._workers.start(attempt)
        elif kind == "welcome":
            self._said_draining = self._dismissed = False
            for attempt in self._attempts.values():
                attempt.rewind()
        elif kind == "dismiss":
            self._draining = self._said_draining = self._dismissed = True
        elif held := self._attempts.get(message.get("key")):
            # One for an earlier connection is not enough: our hello named the attempt, so the engine awaits its end.
            if kind == "acknowledge" and held.result_sent:
                del self._attempts[held.key]
                held.output.discard()
            elif kind == "logged":
                held.output.confirm(message["size"])
                held.announce()
            elif kind == "stop":
                held.stopping = True

    def _report(self) -> None:
        messages: list[FromBlade] = []
        size = 0
        while self._with_news and size < FULL_FRAME_BYTES:
            attempt = self._with_news.popleft()
            if attempt.key in self._attempts:
                size += attempt.collect(messages)
        if self._draining and not self._said_draining:
            self._said_draining = True
            messages.insert(0, {"type": "draining"})  # first, or the results would draw new work
        if messages:
            self._link.send(messages)

    def _on_news(self, attempt: Attempt) -> None:
        """Called from any thread."""
        self._with_news.append(attempt)
        if self._asleep:
            self._asleep = False
            self._wake()

    def _wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._waker, b"\0")

    def _on_signal(self, number: int, now: float) -> None:
        running = [attempt for attempt in self._attempts.values() if not attempt.result]
        if number == signal.SIGINT and self._interrupted:
            say(f"stopping {len(running)} running task(s)")
            self._leave_at = self._leave_at or now + LAST_REPORT_SECONDS
            for attempt in running:
                attempt.stopping = True
        elif running:
            hint = "; press Ctrl-C again to stop them" if number == signal.SIGINT else ""
            say(f"draining: finishing {len(running)} running task(s){hint}")
        self._interrupted |= number == signal.SIGINT
        self._draining = True

    def _abort(self) -> int:
        say("the process that started this blade has gone; killing its tasks")
        for attempt in self._attempts.values():
            attempt.stopping = True
        self._family.kill_marked({attempt.mark for attempt in self._attempts.values()})
        return 1

    def _hello(self) -> Hello:
        settings = self._settings
        hello: Hello = {
            "type": "hello",
            "protocol": PROTOCOL,
            "name": settings.name,
            "instance": self._instance,
            "slots": settings.slots,
            "provides": settings.provides,
            "pools": settings.pools,
            "excluded_pools": settings.exclude_pools,
            "millicores": settings.cpu,
            "memory": settings.memory,
            "gpus": len(settings.devices),
            "metrics": self._metrics(),
            "draining": self._draining,
            "attempts": [(key, attempt.run["slots"]) for key, attempt in self._attempts.items()],
        }
        if settings.bucket:
            pool, _, size = settings.bucket.partition("/")
            hello["bucket"] = (pool, size)
        return hello

    def _heartbeat(self) -> Heartbeat:
        return {"type": "heartbeat", "metrics": self._metrics()}

    def _metrics(self) -> Metrics:
        return {
            "mem": round(min(machine.free_memory(), self._settings.memory or float("inf")) / 2**30, 1),
            "disk": round(machine.free_disk() / 2**30, 1),
            "ncpus": self._settings.cpu / 1000,
            "cpu": round(machine.load(), 2),
        }
