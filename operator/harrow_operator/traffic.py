"""Draws the Services' traffic to this server. Only the leader runs an operator, so only it gets here."""

import asyncio
import logging
import socket
from contextlib import suppress

from harrow.errors import HarrowError, NotFound
from harrow.resources.common import GROUP
from harrow_operator.kubernetes import MERGE_PATCH, Kubernetes

log = logging.getLogger(__name__)

LEADER_LABEL = f"{GROUP}/leader"
CHECK_SECONDS = 3  # a deposed leader's last write may land after ours


class Traffic:
    def __init__(self, kubernetes: Kubernetes) -> None:
        self.kubernetes, self.pod = kubernetes, socket.gethostname()
        self.is_ours = False

    async def run(self) -> None:
        failure = ""
        while True:
            try:
                labelled = await self.kubernetes.list("Pod", only_metadata=True, labelSelector=LEADER_LABEL)
                names = {pod["metadata"]["name"] for pod in labelled}
                if self.pod not in names:
                    await self._label(self.pod, "true")
                for name in names - {self.pod}:
                    with suppress(NotFound):
                        await self._label(name, None)
                self.is_ours, failure = True, ""
            except HarrowError as error:
                if not self.is_ours and failure != str(error):
                    log.error("this server leads, but gets no traffic until it can label its pod: %s", error)
                failure = str(error)
            await asyncio.sleep(CHECK_SECONDS)

    async def _label(self, pod: str, value: str | None) -> None:
        patch = {"metadata": {"labels": {LEADER_LABEL: value}}}
        await self.kubernetes.call("PATCH", self.kubernetes.path("Pod", pod), patch, MERGE_PATCH)
