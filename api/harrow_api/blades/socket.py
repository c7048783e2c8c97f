"""The route by which a blade joins."""

import asyncio
import logging
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from harrow.errors import Conflict, Forbidden, HarrowError, Invalid
from harrow.resources.common import describe_errors
from harrow_api.access import BLADES
from harrow_api.blades.channel import channel_of
from harrow_api.blades.link import Link
from harrow_api.blades.reports import MALFORMED, Hello
from harrow_api.services import services_of
from harrow_blade import messages
from harrow_engine.farm import blades
from harrow_engine.identity import Principal
from harrow_engine.state.blade import Blade

log = logging.getLogger(__name__)

HELLO_SECONDS = 30

router = APIRouter()


@router.websocket(messages.SOCKET_PATH)
async def serve_blade(socket: WebSocket, who: Annotated[Principal, BLADES]) -> None:
    await socket.accept()
    with suppress(WebSocketDisconnect, TimeoutError):
        try:
            hello, *rest = messages.unpack_reports(await asyncio.wait_for(socket.receive_bytes(), HELLO_SECONDS))
            blade = _join(socket, who, hello)
        except (HarrowError, *MALFORMED) as error:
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
            Link(services_of(socket).engine, channel_of(socket), blade).open(rest)  # it outlives this request


def _join(socket: WebSocket, who: Principal, message: Any) -> Blade:
    if message["protocol"] != messages.PROTOCOL:
        raise Invalid(f"the blade speaks protocol {message['protocol']}, and this engine {messages.PROTOCOL}")
    farm, hello = services_of(socket).farm, Hello.model_validate(message)
    blade = blades.join(farm, hello.facts(who, socket.client.host if socket.client else ""), dict(hello.attempts))
    blades.measure(farm, blade, hello.metrics)
    if hello.draining or blade.draining:
        blades.drain(farm, blade)
    return blade
