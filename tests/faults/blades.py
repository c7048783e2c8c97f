"""Blades in the test's own process. They speak the real messages to a real link, and run nothing."""

import asyncio
from collections import Counter
from types import SimpleNamespace

from harrow_api.blades.link import Link
from harrow_blade import messages
from harrow_engine.farm import blades
from harrow_engine.state.blade import BladeFacts
from harrow_engine.state.capacity import Capacity
from tests.production.scripted_blade import result


class LocalBlade:
    """As a real one does, it keeps each result until that is acknowledged, and outlives the server."""

    read_paused = False

    def __init__(self, name, slots):
        self.facts = BladeFacts(name, name, Capacity(slots))
        self.running, self.unacknowledged, self.started = {}, {}, Counter()

    def connect(self, engine):
        self.transport, self.writable = SimpleNamespace(close=self._hung_up), asyncio.Event()
        self.writable.set()
        held = dict.fromkeys([*self.running, *self.unacknowledged], 1)
        Link(engine, self, blades.join(engine.farm, self.facts, held)).open(self.unacknowledged.values())

    def _hung_up(self):
        raise AssertionError(f"the server hung up on {self.facts.name}")

    def divert(self, on_frame, on_end):
        self._say = lambda report: on_frame(messages.pack([report]))

    def send_frame(self, frame):
        for message in messages.unpack(frame):
            key = message.get("key")
            if message["type"] == "run" and key not in self.running and key not in self.unacknowledged:
                self.running[key] = message
                self.started[" ".join(message["argv"])] += 1
                assert len(self.running) <= self.facts.capacity.slots
            elif message["type"] == "acknowledge":
                self.unacknowledged.pop(key, None)
            elif message["type"] == "stop" and key in self.running:
                asyncio.get_running_loop().call_soon(self.finish, key, -15, "stopped")

    def finish(self, key, code=0, cause=""):
        if self.running.pop(key, None):
            self.unacknowledged[key] = result(key, code) | ({"cause": cause} if cause else {})
            self._say(self.unacknowledged[key])
