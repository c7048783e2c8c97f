"""Thousands of blades in one process. Each has a real socket and speaks the real protocol, but runs nothing."""

import asyncio
import random
import resource
import time
from contextlib import suppress
from itertools import islice

from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from harrow_blade import messages

HEARTBEAT_SECONDS = 15
METRICS = {"mem": 100.0, "disk": 500.0, "ncpus": 64.0, "cpu": 0.9}


async def until(condition, patience=120):
    async with asyncio.timeout(patience):
        while not condition():
            await asyncio.sleep(0.01)


class Fleet:
    def __init__(self, farm):
        self.url = farm.url.replace("http", "ws") + messages.SOCKET_PATH
        self.headers = {"Authorization": f"Bearer {(farm.data / 'blade-token').read_text().strip()}"}
        self.blades, self.dispatches, self.refills = [], 0, []
        self.at_once = False  # answer each assignment straight away
        self.holding = {}  # the blade of each attempt that is not reported yet, by key
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 2**20), hard))

    def add(self, **hello):
        self.blades.append(blade := Blade(self, hello))
        blade.task = asyncio.create_task(blade.live())

    async def finish_some(self, count, code=0):
        for key, blade in list(islice(self.holding.items(), count)):
            await blade.finish(key, code)

    async def close(self):
        for blade in self.blades:
            blade.task.cancel()
        await asyncio.wait([blade.task for blade in self.blades])


class Blade:
    def __init__(self, fleet, hello):
        self.fleet, self.socket, self.freed = fleet, None, None
        self.running, self.unacknowledged = set(), {}
        machine = {"slots": 1, "millicores": 64_000, "memory": 2**37, "gpus": 0, "metrics": {}, "excluded_pools": []}
        self.hello = (
            {"type": "hello", "protocol": messages.PROTOCOL, "instance": "1", "draining": False} | machine | hello
        )

    async def live(self):
        options = {"additional_headers": self.fleet.headers, "ping_interval": None, "compression": None, "proxy": None}
        while True:
            with suppress(OSError, TimeoutError, WebSocketException):
                async with connect(self.fleet.url, open_timeout=60, close_timeout=0, **options) as socket:
                    held = [(key, 1) for key in (*self.running, *self.unacknowledged)]
                    await socket.send(messages.pack([self.hello | {"attempts": held}, *self.unacknowledged.values()]))
                    self.socket = socket
                    await self._listen()
            self.socket = None
            await asyncio.sleep(random.uniform(0.5, 2))  # as a real one does

    async def _listen(self):
        now = asyncio.get_running_loop().time
        beat_at = now() + HEARTBEAT_SECONDS * random.uniform(0.5, 1)
        while True:
            try:
                async with asyncio.timeout_at(beat_at):
                    frame = await self.socket.recv()
            except TimeoutError:
                beat_at = now() + HEARTBEAT_SECONDS
                await self.socket.ping()
                await self.socket.send(messages.pack([{"type": "heartbeat", "metrics": METRICS}]))
                continue
            for message in messages.unpack(frame):
                if message["type"] == "acknowledge":
                    self.unacknowledged.pop(message["key"], None)
                elif message["type"] == "run" and message["key"] not in self.running:
                    await self._take(message["key"])

    async def _take(self, key):
        self.running.add(key)
        self.fleet.holding[key] = self
        self.fleet.dispatches += 1
        if self.freed:
            self.fleet.refills.append(time.perf_counter() - self.freed)
        if self.fleet.at_once:
            await self.finish(key)

    async def finish(self, key, code=0):
        usage = {"code": code, "seconds": 1.0, "cpu_seconds": 1.0, "peak_memory": 2**30, "output_size": 0}
        result = self.unacknowledged[key] = {"type": "result", "key": key, **usage}
        self.freed = time.perf_counter()
        self.running.remove(key)
        del self.fleet.holding[key]
        if self.socket:
            with suppress(WebSocketException):
                await self.socket.send(messages.pack([result]))
