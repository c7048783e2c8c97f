"""Kubernetes Events. They are a courtesy, so they never hold anything up, and a flood of them is dropped."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress

from harrow.errors import HarrowError
from harrow.resources.common import API_VERSION
from harrow_engine.status import timestamp
from harrow_operator.kubernetes import Body, Kubernetes

log = logging.getLogger(__name__)

PER_SECOND = 10
MOST_WAITING = 500
LONGEST_MESSAGE = 1024


class Events:
    def __init__(self, kubernetes: Kubernetes) -> None:
        self.kubernetes = kubernetes
        self._waiting: asyncio.Queue[Body] = asyncio.Queue(MOST_WAITING)

    def post(self, kind: str, name: str, uid: str | None, reason: str, message: str, warning: bool) -> None:
        about = {"apiVersion": API_VERSION, "kind": kind, "namespace": self.kubernetes.namespace, "name": name}
        event = {
            "metadata": {"name": f"{name[:200].rstrip('.-')}.{secrets.token_hex(8)}"},
            "involvedObject": about | {"uid": uid},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:LONGEST_MESSAGE],
            "source": {"component": "harrow"},
            "count": 1,
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), timestamp(time.time())),
        }
        with suppress(asyncio.QueueFull):
            self._waiting.put_nowait(event)

    async def run(self) -> None:
        while True:
            event = await self._waiting.get()
            try:
                await self.kubernetes.call("POST", self.kubernetes.path("Event"), event)
            except HarrowError as error:
                log.warning("an Event was dropped: %s", error)
            await asyncio.sleep(1 / PER_SECOND)
