"""Staying in touch with the engine: connecting, heartbeats, and noticing that a connection has died."""

import random
import select
import threading
import time
from collections.abc import Callable
from typing import Any

from harrow_blade.connection import OPEN_SECONDS, Connection, Refused
from harrow_blade.console import say
from harrow_blade.messages import FromBlade, Heartbeat, Hello
from harrow_blade.settings import Settings

FIRST_RETRY_SECONDS = 0.05
LONGEST_RETRY_SECONDS = 2.0


class Link:
    """Used by the agent's loop alone. Only connecting, which waits on name lookup, happens in a thread."""

    def __init__(
        self,
        settings: Settings,
        poller: "select.poll",
        wake: Callable[[], None],
        hello: Callable[[], Hello],
        heartbeat: Callable[[], Heartbeat],
        handle: Callable[[Any], None],
    ) -> None:
        self._settings, self._poller, self._wake = settings, poller, wake
        self._hello, self._heartbeat, self._handle = hello, heartbeat, handle
        self.connection: Connection | None = None
        self.welcomed = False
        self.refusal: str | None = None
        self.lost_at = self.due = self._heard_at = time.monotonic()  # `due` is when `tend` next has work
        self._dialled: Connection | Exception | None = None
        self._retry_seconds = FIRST_RETRY_SECONDS
        self._heartbeat_seconds = 0.0
        self._last_trouble = ""
        self._awaits_room = False

    @property
    def ready(self) -> bool:
        """Whether to send more. While the socket is full, messages wait with their attempts."""
        return self.welcomed and not self._awaits_room

    def tend(self, now: float) -> None:
        if self._dialled is not None:
            outcome, self._dialled = self._dialled, None
            if isinstance(outcome, Exception):
                self._drop(outcome)
            else:
                self.connection, self.due = outcome, now + 3 * OPEN_SECONDS
                self._poller.register(outcome.fd, select.POLLIN)
                self.exchange(now)  # a refusal may have come with the handshake
                self.send([self._hello()])
        elif now < self.due:
            pass
        elif self.connection is None:
            self.due = float("inf")
            threading.Thread(target=self._dial, daemon=True).start()
        elif not self.welcomed or now - self._heard_at > max(3 * self._heartbeat_seconds, 2):
            self._drop(TimeoutError("it stopped answering"))
        else:
            self.due = now + self._heartbeat_seconds
            self.connection.ping()
            self.send([self._heartbeat()])

    def _dial(self) -> None:
        try:
            self._dialled = Connection(self._settings)
        except Exception as error:
            self._dialled = error
        self._wake()

    def exchange(self, now: float) -> None:
        """Call when the socket has an event."""
        assert self.connection
        self._heard_at = now
        try:
            for message in self.connection.receive():
                if message["type"] == "refusal":
                    raise (Refused if message["final"] else ConnectionError)(message["message"])
                if message["type"] == "welcome":
                    self._welcome(now, message["heartbeat_seconds"])
                self._handle(message)
            self.connection.check_open()
        except (OSError, Refused, ValueError, KeyError, TypeError) as error:  # a garbled frame ends no render
            self._drop(error)
        else:
            self._flush(self.connection)

    def _welcome(self, now: float, heartbeat_seconds: float) -> None:
        self.welcomed, self.refusal, self._last_trouble = True, None, ""
        self._heartbeat_seconds, self._retry_seconds = heartbeat_seconds, FIRST_RETRY_SECONDS
        self.due = now + heartbeat_seconds * random.uniform(0.5, 1)
        say(f"{self._settings.name} is connected to {self._settings.url.geturl()}")

    def send(self, messages: list[FromBlade]) -> None:
        if self.connection:
            self.connection.send(messages)
            self._flush(self.connection)

    def _flush(self, connection: Connection) -> None:
        try:
            connection.flush()
        except OSError as error:
            self._drop(error)
            return
        if self._awaits_room != bool(connection.unsent):
            self._awaits_room = not self._awaits_room
            self._poller.modify(connection.fd, select.POLLIN | (select.POLLOUT if self._awaits_room else 0))

    def _drop(self, error: Exception) -> None:
        now = time.monotonic()
        if self.welcomed:
            self.lost_at = now
        self.close()
        url = self._settings.url.geturl()
        self.refusal = str(error) if isinstance(error, Refused) else None
        trouble = f"{url} refused this blade: {error}" if self.refusal else f"no engine at {url}: {error}; retrying"
        if trouble != self._last_trouble:
            self._last_trouble = trouble
            say(trouble)
        self.due = now + self._retry_seconds * random.uniform(0.5, 1)  # a farm's blades must not return in step
        self._retry_seconds = min(2 * self._retry_seconds, LONGEST_RETRY_SECONDS)

    def close(self) -> None:
        if self.connection:
            self._poller.unregister(self.connection.fd)
            self.connection.close()
        self.connection, self.welcomed, self._awaits_room = None, False, False
