"""kopf's watches. They have a thread and a loop of their own, because kopf cancels every task in its loop on exit."""

import asyncio
import logging
import threading
from collections.abc import Iterable
from typing import Any, cast

import kopf

from harrow_operator.kubernetes import COLLECTIONS, Body
from harrow_operator.mirror import Mirror

log = logging.getLogger(__name__)

RESTART_SECONDS = 3

# It says at each start that it leaves signals alone, which is why it has a thread.
logging.getLogger("kopf._core.reactor.running").addFilter(lambda record: "OS signals" not in record.getMessage())


class Watches:
    def __init__(self, namespace: str, mirrors: Iterable[Mirror]) -> None:
        self.namespace, self.mirrors = namespace, list(mirrors)
        self.heard: set[str] = set()  # kinds whose watch has spoken since a reader last took them out

    async def run(self) -> None:
        stop, loop = threading.Event(), asyncio.get_running_loop()
        thread = threading.Thread(target=self._keep_watching, args=(loop, stop), name="watches", daemon=True)
        thread.start()
        try:
            while thread.is_alive():
                await asyncio.sleep(1)
            raise RuntimeError("the thread that watches Kubernetes has ended")
        finally:
            stop.set()

    def _keep_watching(self, loop: asyncio.AbstractEventLoop, stop: threading.Event) -> None:
        """kopf gives up on a lasting outage, which must not end dispatch."""
        while not stop.is_set():
            registry = kopf.OperatorRegistry()
            kopf.on.login(registry=registry)(kopf.login_with_service_account)
            for mirror in self.mirrors:
                self._register(registry, mirror, loop)
            try:
                asyncio.run(
                    kopf.operator(
                        registry=registry,
                        settings=self._settings(),
                        standalone=True,
                        identity=cast(Any, "harrow"),  # by default it looks up a user name, which the pod does not have
                        namespaces=[self.namespace],
                        stop_flag=stop,
                    )
                )
            except Exception as error:
                log.error("the watches on Kubernetes failed, and start again: %r", error)
            stop.wait(RESTART_SECONDS)

    def _register(self, registry: kopf.OperatorRegistry, mirror: Mirror, loop: asyncio.AbstractEventLoop) -> None:
        # Any other kind of handler, or one that returns a value, makes kopf write to the object.
        async def pass_on(event: kopf.RawEvent, **_: Any) -> None:
            body: Body = dict(event["object"])
            loop.call_soon_threadsafe(self._take, mirror, body, event["type"] == "DELETED")

        kopf.on.event(*COLLECTIONS[mirror.kind], id=mirror.kind, registry=registry)(pass_on)

    def _take(self, mirror: Mirror, body: Body, deleted: bool) -> None:
        self.heard.add(mirror.kind)
        body["metadata"] = dict(body["metadata"])  # kopf's thread may still be reading its own
        (mirror.drop if deleted else mirror.put)(body)

    def _settings(self) -> kopf.OperatorSettings:
        settings = kopf.OperatorSettings()
        settings.scanning.disabled = True
        settings.posting.enabled = False
        settings.watching.server_timeout = 300
        settings.watching.client_timeout = 330
        settings.watching.chunk_size = 500
        settings.networking.connect_timeout = 10
        settings.networking.request_timeout = 30
        for mirror in self.mirrors:
            if mirror.selector:
                settings.watching.label_selectors[COLLECTIONS[mirror.kind]] = mirror.selector
        return settings
