"""One blade's connection: its reports go into the farm, and committed orders come out."""

import asyncio
import logging
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from harrow.errors import Conflict, Forbidden, HarrowError, Invalid
from harrow.resources.common import describe_errors
from harrow_api.access import BLADES
from harrow_api.blades.orders import message_for
from harrow_api.blades.reports import Ending, Expansion, Heartbeat, Hello
from harrow_api.services import Services, services_of
from harrow_api.tractor import launching
from harrow_blade import messages
from harrow_engine.farm import blades
from harrow_engine.farm.changes import Order
from harrow_engine.identity import Principal
from harrow_engine.state.blade import Blade

log = logging.getLogger(__name__)

HELLO_SECONDS = 30
UNCOMMITTED_BYTES = 4 * 2**20  # that a blade may send ahead of the store, and as much again for each of its attempts
_MALFORMED = (ValueError, LookupError, TypeError, ArithmeticError)

router = APIRouter()


@router.websocket(messages.SOCKET_PATH)
async def serve_blade(socket: WebSocket, who: Annotated[Principal, BLADES]) -> None:
    await socket.accept()
    with suppress(WebSocketDisconnect, TimeoutError):
        try:
            hello, *rest = messages.unpack_reports(await asyncio.wait_for(socket.receive_bytes(), HELLO_SECONDS))
            link = _Link(services_of(socket), socket, _join(socket, who, hello))
        except (HarrowError, *_MALFORMED) as error:
            cause = describe_errors(error.errors()) if isinstance(error, ValidationError) else str(error)
            log.warning("refused a blade of %s: %s", who.name, cause)
            # A name that is in use comes free once the engine notices that its holder is gone.
            refusal: messages.Refusal = {
                "type": "refusal",
                "message": cause,
                "final": not isinstance(error, Conflict | Forbidden),
            }
            await socket.send_bytes(messages.pack([refusal]))
            await socket.close()
        else:
            await link.run(rest)


def _join(socket: WebSocket, who: Principal, message: Any) -> Blade:
    if message["protocol"] != messages.PROTOCOL:
        raise Invalid(f"the blade speaks protocol {message['protocol']}, and this engine {messages.PROTOCOL}")
    farm, hello = services_of(socket).farm, Hello.model_validate(message)
    blade = blades.join(farm, hello.facts(who, socket.client.host if socket.client else ""), dict(hello.attempts))
    blades.measure(farm, blade, hello.metrics)
    if hello.draining or blade.draining:
        blades.drain(farm, blade)
    return blade


class _Link:
    def __init__(self, services: Services, socket: WebSocket, blade: Blade) -> None:
        self.services, self.engine, self.farm = services, services.engine, services.farm
        self.socket, self.blade = socket, blade
        self.outbox: asyncio.Queue[list[Order]] = asyncio.Queue()
        self.deliver = self.outbox.put_nowait
        if replaced := self.engine.links.get(blade):
            replaced([Order("hang up")])
        self.engine.links[blade] = self.deliver

    async def run(self, first: list[Any]) -> None:
        tasks = asyncio.create_task(self._send()), asyncio.create_task(self._receive(first))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        except _MALFORMED as error:
            log.warning("hung up on blade %s, which sent a malformed message: %r", self.blade.name, error)
        finally:
            for task in tasks:
                task.cancel()
            if self.engine.links.get(self.blade) is self.deliver:
                del self.engine.links[self.blade]
                blades.disconnect(self.farm, self.blade)
                self.engine.wake()

    async def _send(self) -> None:
        heartbeat = self.farm.settings.failures.heartbeat_seconds
        await self.socket.send_bytes(messages.pack([{"type": "welcome", "heartbeat_seconds": heartbeat}]))
        while True:
            orders = await self.outbox.get()
            told = (message for order in orders if (message := message_for(self.farm, self.blade, order)))
            for frame in messages.frames(told):
                await self.socket.send_bytes(frame)
            self.outbox.task_done()
            if Order("hang up") in orders:
                return

    async def _receive(self, reports: Any) -> None:
        ahead = 0
        while self.engine.links.get(self.blade) is self.deliver:
            self.blade.heard = self.farm.now()
            for report in reports:
                if report["type"] == "expansion":
                    await self._expand(Expansion.model_validate(report))
                    if self.engine.links.get(self.blade) is not self.deliver:
                        return
                else:
                    self._take(report)
            self.engine.wake()
            if ahead > UNCOMMITTED_BYTES * (1 + len(self.blade.attempts)):
                await self.engine.commit()
                await self.outbox.join()  # nor may it leave its answers unread
                ahead = 0
            reports = messages.unpack_reports(frame := await self.socket.receive_bytes())
            ahead += len(frame)

    async def _expand(self, report: Expansion) -> None:
        """The blade's later reports wait, since the attempt's result must not overtake the tasks that it added."""
        if attempt := self.blade.attempts.get(report.key):
            self.engine.wake()
            await launching.expand(self.farm, attempt, report.number, report.siblings, report.script)

    def _take(self, report: Any) -> None:
        farm, blade = self.farm, self.blade
        match report["type"]:
            case "result":
                ending = Ending.model_validate(report)
                ending.output_size = min(ending.output_size, self._longest_log)
                blades.report(farm, blade, ending.key, ending.result())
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
            self.farm.tell(self.blade, Order("logged", key, end))

    @property
    def _longest_log(self) -> int:
        """The blade applies the cap. This stops one that does not, yet spares an attempt that began under a higher."""
        return 2 * max(self.farm.settings.storage.max_log_bytes, 2**30)
