"""A blade that has joined: its reports go into the farm, and committed orders come out."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from harrow_api.blades.channel import Channel
from harrow_api.blades.orders import message_for
from harrow_api.blades.reports import MALFORMED, Expansion, Heartbeat, read_result
from harrow_api.tractor import launching
from harrow_blade import messages
from harrow_engine.engine import Engine
from harrow_engine.farm import attempts, blades, faults
from harrow_engine.farm.changes import Order
from harrow_engine.farm.failures import Result
from harrow_engine.logs import TAIL_BYTES
from harrow_engine.state.blade import Blade

log = logging.getLogger(__name__)

UNCOMMITTED_BYTES = 4 * 2**20  # that a blade may send ahead of the store, and as much again for each of its attempts
REPORTS_AT_ONCE = 128
_HANG_UP = Order("hang up")


class Link:
    """Frames are dealt with as they arrive, unless an earlier one has to wait. Then the socket is not read."""

    def __init__(self, engine: Engine, channel: Channel, blade: Blade) -> None:
        self.engine, self.farm, self.channel, self.blade = engine, engine.farm, channel, blade
        self._closed = False
        self._reports: deque[Any] = deque()
        self._orders: deque[Order] = deque()  # committed, and yet to be sent
        self._waiting: asyncio.Task[None] | None = None
        self._ahead = 0

    def open(self, first_reports: Iterable[Any]) -> None:
        replaced, self.engine.links[self.blade] = self.engine.links.get(self.blade), self._send
        if replaced:  # only now, or its closing would disconnect the blade that has just joined
            replaced([_HANG_UP])
        heartbeat = self.farm.settings.failures.heartbeat_seconds
        self.channel.send_frame(messages.pack([{"type": "welcome", "heartbeat_seconds": heartbeat}]))
        self._reports += first_reports
        self.channel.divert(self._receive, self._end)
        self.engine.attend(self._take_reports)

    def _end(self) -> None:
        """The blade has hung up. What it said before that still counts."""
        if self._reports and not (self._waiting or self._closed):
            self.engine.attend_later(self._end)
        else:
            self.close()

    def close(self, error: Exception | None = None) -> None:
        if self._closed:
            return
        self._closed = True
        self.channel.transport.close()
        if isinstance(error, MALFORMED):
            log.warning("hung up on blade %s, which sent a malformed message: %r", self.blade.name, error)
        elif error:
            log.error("hung up on blade %s", self.blade.name, exc_info=error)
        if self._waiting:
            self._waiting.cancel()
        if self.engine.links.get(self.blade) == self._send:
            del self.engine.links[self.blade]
            blades.disconnect(self.farm, self.blade)
            self.engine.wake()

    def _receive(self, frame: bytes) -> None:
        self._ahead += len(frame)
        try:
            self._reports += messages.unpack_reports(frame)
        except MALFORMED as error:
            self.close(error)
        self.blade.heard = self.farm.steady()
        if self._is_far_ahead:
            self.channel.pause()
        self.engine.attend(self._take_reports)

    @property
    def _is_far_ahead(self) -> bool:
        return self._ahead > UNCOMMITTED_BYTES * (1 + len(self.blade.attempts))

    def _message_for(self, order: Order) -> messages.ToBlade | None:
        """A task that cannot be described sets its job aside, and costs the blade nothing."""
        try:
            return message_for(self.farm, self.blade, order)
        except Exception as error:
            attempt = self.blade.attempts[order.key]
            cause = faults.contain(self.farm, error, attempt.job, changed=False)
            if order.key in self.blade.attempts:
                attempts.finish(self.farm, attempt, Result(None, "stopped", f"it was not started: {cause}"))
            self.engine.wake()
            return None

    def _send(self, orders: list[Order]) -> None:
        self._orders += orders
        self._send_some()
        if _HANG_UP in orders:
            self.close()

    def _send_some(self) -> None:
        """A task's launch may take megabytes, so those that one slice leaves are sent in later turns."""
        over, orders, told = self.farm.begin_slice(), self._orders, list[messages.ToBlade]()
        try:
            while orders and not self._closed and not (told and orders[0].verb == "run" and over()):
                if message := self._message_for(orders.popleft()):
                    told.append(message)
            for frame in messages.frames(told):
                self.channel.send_frame(frame)
        except Exception:  # the engine's loop is the caller, and must go on for the other blades
            log.exception("cannot give blade %s its orders", self.blade.name)
            self.close()
        if orders and not self._closed:
            self.engine.attend_later(self._send_some)

    def _take_reports(self) -> None:
        if self._waiting or self._closed:
            return
        try:
            for _ in range(min(len(self._reports), REPORTS_AT_ONCE)):
                if (report := self._reports.popleft())["type"] == "expansion":
                    self._wait_for(partial(self._expand, report))
                    return
                self._take(report)
        except Exception as error:
            self.close(error)
            return
        if self._reports:
            self.engine.attend_later(self._take_reports)
        elif self._is_far_ahead or self.channel.read_paused:
            self._wait_for(self._let_the_store_catch_up)

    def _wait_for(self, action: Callable[[], Awaitable[None]]) -> None:
        async def wait() -> None:
            try:
                await action()
            except Exception as error:
                self.close(error)
            else:
                self._waiting = None
                self.blade.heard = self.farm.steady()
                self.channel.resume()
                self.engine.attend(self._take_reports)

        self.channel.pause()
        self._waiting = asyncio.create_task(wait())

    async def _let_the_store_catch_up(self) -> None:
        await self.engine.flush()
        await self.channel.writable.wait()  # nor may the blade leave its answers unread
        self._ahead = 0

    async def _expand(self, message: Any) -> None:
        """The attempt's result must not overtake the tasks that it added."""
        report = Expansion.model_validate(message)
        if attempt := self.blade.attempts.get(report.key):
            await launching.expand(self.engine, attempt, report.number, report.siblings, report.script)

    def _take(self, report: Any) -> None:
        farm, blade = self.farm, self.blade
        match report["type"]:
            case "result":
                blades.report(farm, blade, *read_result(report, self._longest_log))
            case "output":
                self._log(report["key"], int(report["offset"]), memoryview(report["data"]).tobytes())
            case "progress" if attempt := blade.attempts.get(report["key"]):
                attempt.progress = max(0, min(100, int(report["percent"])))
            case "heartbeat":
                blades.measure(farm, blade, Heartbeat.model_validate(report).metrics)
            case "draining":
                blades.drain(farm, blade)

    def _log(self, key: messages.Key, offset: int, data: bytes) -> None:
        end = offset + len(data)
        if not 0 <= offset <= 2**62:
            raise ValueError(f"no output starts at byte {offset}")
        if (attempt := self.blade.attempts.get(key)) and end <= self._longest_log:
            self.engine.logs.add(attempt, offset, data)
        if end // messages.ACKNOWLEDGE_OUTPUT_EVERY > offset // messages.ACKNOWLEDGE_OUTPUT_EVERY:
            # The end of a cut log is only in memory, so the blade keeps it for the next server.
            self.farm.tell(self.blade, Order("logged", key, max(0, end - TAIL_BYTES)))

    @property
    def _longest_log(self) -> int:
        """The blade applies the cap. This stops one that does not, yet spares an attempt that began under a higher."""
        return 2 * max(self.farm.settings.storage.max_log_bytes, 2**30)
