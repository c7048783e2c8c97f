"""Things going wrong, at random and on top of each other. A seed fixes their order and lengths, not their timing."""

import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import psutil

from tests.chaos.rig import SICK_SECONDS

LONG_SECONDS = SICK_SECONDS + 4  # outlasts both a blade's silence and a leader's lease


class Faults:
    def __init__(self, rig, chance, without):
        self.rig, self.chance = rig, chance
        self.done = Counter()
        self.harms = defaultdict(list)  # spans of time in which a blade had cause to be lost, or the disk was full
        self._disk, self._database = threading.Lock(), threading.Lock()
        self._threads, self._futures = ThreadPoolExecutor(32), []
        self._kinds = {  # with the weight of each, and whether it lasts long
            "kill the server": (3, self._kill_server, False),
            "stop the server": (1, partial(self._kill_server, politely=True), False),
            "freeze the server": (6, self._freeze_server, False),
            "freeze the server for long": (1, self._freeze_server, True),
            "fill the disk": (8, self._fill_disk, False),
            "kill a blade": (12, self._kill_blade, False),
            "freeze a blade": (14, self._freeze_blade, False),
            "freeze a blade for long": (2, self._freeze_blade, True),
            "cut a blade's connection": (30, self._cut_blade, False),
            "silence a blade's connection": (14, self._silence_blade, False),
            "silence a blade's connection for long": (2, self._silence_blade, True),
        }
        if rig.postgres:
            self._kinds |= {
                "crash the database": (2, self._crash_database, False),
                "cut a connection to the database": (2, self._cut_database, False),
                "silence a connection to the database": (3, self._silence_database, False),
                "silence a connection to the database for long": (1, self._silence_database, True),
            }
        self._kinds = {name: kind for name, kind in self._kinds.items() if name not in without}
        self._untried = chance.sample(list(self._kinds), len(self._kinds))

    @property
    def each_was_tried(self):
        return not self._untried

    def strike(self):
        """Every kind comes once, and then they come by weight."""
        names = list(self._kinds)
        drawn = self.chance.choices(names, [self._kinds[name][0] for name in names])[0]
        name = self._untried.pop() if self._untried else drawn
        _, fault, is_long = self._kinds[name]
        seconds, which = self.chance.uniform(0.1, 2), self.chance.randrange(2**16)

        def run():
            fault(which, LONG_SECONDS if is_long else seconds)
            self.done[name] += 1

        self._futures = [future for future in self._futures if not future.done() or future.result()]
        self._futures.append(self._threads.submit(run))

    def heal(self):
        self._threads.shutdown()
        for future in self._futures:
            future.result()

    def _server(self, which):
        """Mostly the leader."""
        return self.rig.leader if which % 4 else self.rig.servers[which // 4 % len(self.rig.servers)]

    def _blade(self, which):
        """The first is never killed, frozen or silenced, so the engine has no excuse for losing it."""
        exposed = list(self.rig.relays)[1:]
        free = [blade for blade in exposed if not blade.in_hand.locked()] or exposed
        return free[which % len(free)]

    def _kill_server(self, which, _, politely=False):
        with (server := self._server(which)).in_hand:
            server.process.terminate() if politely else server.process.kill()

    def _freeze_server(self, which, seconds):
        with (server := self._server(which)).in_hand:
            _freeze(server, seconds)

    def _fill_disk(self, _, seconds):
        with self._disk:
            began = time.time()
            self.rig.disk.fill()
            time.sleep(seconds)
            self.rig.disk.make_room()
            self.harms["disk"].append((began, time.time()))

    def _harm(self, which, how):
        with (blade := self._blade(which)).in_hand:
            began = time.time()
            how(blade)
            self.harms[blade.name].append((began, time.time()))

    def _kill_blade(self, which, _):
        self._harm(which, lambda blade: blade.process.kill())

    def _freeze_blade(self, which, seconds):
        self._harm(which, lambda blade: _freeze(blade, seconds))

    def _silence_blade(self, which, seconds):
        self._harm(which, lambda blade: _silence(self.rig.relays[blade], seconds))

    def _cut_blade(self, which, _):
        list(self.rig.relays.values())[which % len(self.rig.relays)].cut()

    def _crash_database(self, _, seconds):
        with self._database:
            self.rig.postgres.crash()
            time.sleep(seconds)
            self.rig.postgres.start()

    def _database_relay(self, which):
        return self.rig.database_relays[self.rig.servers.index(self._server(which))]

    def _cut_database(self, which, _):
        self._database_relay(which).cut()

    def _silence_database(self, which, seconds):
        with self._database:
            _silence(self._database_relay(which), seconds)


def _freeze(member, seconds):
    family = member.family()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    time.sleep(seconds)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def _silence(relay, seconds):
    relay.flowing.clear()
    time.sleep(seconds)
    relay.flowing.set()
