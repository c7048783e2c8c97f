"""The longest wait for /healthz while the worst inputs inside the stated limits live their whole lives.

`python -m hack.benchmarks.limits chain window` runs those rows alone, and shows the wait in each stage.
"""

import asyncio
import random
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from hack.benchmarks import Row, duration
from hack.benchmarks.probe import watched
from hack.benchmarks.simulated_blades import METRICS
from harrow_blade import messages
from tests.support.processes import Farm, constant, job

MOST_SECONDS = 0.5
PATIENCE_SECONDS = 300
RESULTS = 200  # that the blades give before they keep their tasks running
IDLE_SECONDS = 0.5
PRELUDE = constant("harrow_engine.job_cache.IDLE_SECONDS", IDLE_SECONDS)
SETTINGS = {
    "failures": {"haltAfter": 1},  # so that one failure ends a job of any size
    "scheduling": {"forecastSeconds": 0},  # only when asked for
}


class Blades:
    """Blades on real sockets, and on a thread. They run nothing, and end as many tasks as they are told to."""

    def __init__(self, farm, count, slots, expansion):
        self.results, self.code, self.expansion = 0, 0, expansion  # the first task prints the expansion
        self.heard = time.monotonic()
        self._url = farm.url.replace("http", "ws") + messages.SOCKET_PATH
        self._headers = {"Authorization": f"Bearer {(farm.data / 'blade-token').read_text().strip()}"}
        self._running, self._sockets = {}, {}  # the blade's name by attempt, and the socket by name
        self._loop = asyncio.new_event_loop()
        self._lives = [self._loop.create_task(self._live(f"blade{number}", slots)) for number in range(count)]
        self._thread = threading.Thread(target=lambda: self._loop.run_until_complete(asyncio.wait(self._lives)))
        self._thread.start()

    def answer(self, results, code=0):
        self.results, self.code, self.heard = results, code, time.monotonic()
        asyncio.run_coroutine_threadsafe(self._end_some(), self._loop).result()

    def close(self):
        for life in self._lives:
            self._loop.call_soon_threadsafe(life.cancel)
        self._thread.join()
        self._loop.close()

    async def _live(self, name, slots):
        hello = {"type": "hello", "protocol": messages.PROTOCOL, "instance": "1", "draining": False}
        hello |= {"name": name, "host": name, "slots": slots, "millicores": 10**6, "memory": 2**40, "gpus": 0}
        hello |= {"provides": ["linux", "PixarRender"], "pools": ["default"], "excluded_pools": [], "metrics": METRICS}
        options = {"ping_interval": None, "compression": None, "proxy": None, "max_size": None, "close_timeout": 0}
        while True:
            with suppress(OSError, TimeoutError, WebSocketException):
                async with connect(self._url, additional_headers=self._headers, **options) as socket:
                    held = [(key, 1) for key, holder in self._running.items() if holder == name]
                    await socket.send(messages.pack([hello | {"attempts": held}]))
                    self._sockets[name] = socket
                    await self._listen(name, socket)
            await asyncio.sleep(random.uniform(0.5, 2))  # as a real one does

    async def _listen(self, name, socket):
        while True:
            try:
                async with asyncio.timeout(15):
                    frame = await socket.recv()
            except TimeoutError:
                await socket.send(messages.pack([{"type": "heartbeat", "metrics": METRICS}]))
                continue
            for message in messages.unpack(frame):
                if message["type"] == "run":
                    self._running[message["key"]], self.heard = name, time.monotonic()
                elif message["type"] == "stop" and message["key"] in self._running:
                    await self._end(message["key"], code=-15, cause="stopped")
            await self._end_some()

    async def _end_some(self):
        while self.results and self._running:
            self.results -= 1
            await self._end(next(iter(self._running)), code=self.code)

    async def _end(self, key, **result):
        said = [{"type": "result", "key": key, "seconds": 1, "cpu_seconds": 1, "peak_memory": 1, "output_size": 0}]
        said[0] |= result
        if script := self.expansion:
            self.expansion = ""
            said.insert(0, {"type": "expansion", "key": key, "number": 0, "siblings": False, "script": script.encode()})
        await self._sockets[self._running.pop(key)].send(messages.pack(said))


class Input(NamedTuple):
    words: str
    make: Callable[[], dict | str]  # a manifest, or a Tractor script
    blades: int = 1
    slots: int = 8
    expansion: str = ""
    skips_dependants: bool = True


def step(name, frames=None, **fields):
    return {"name": str(name), "command": ["true"], "frames": frames, **fields}


def steps(count, fields):
    return job(steps=[step(number, **fields(number)) for number in range(count)])


def pair(first, second, *needs):
    return job(steps=[step("a", first), step("b", second, needs=[{"step": "a", **need} for need in needs])])


def window(frames):
    return pair("1-100000", "1-100000", {"frames": {"before": frames // 2, "after": frames // 2}})


def services(wildcards=0):
    """Return 2,000 steps, each with 2,000 characters of keys that no other has, and so many patterns among them."""

    def service(number):
        keys = [f"'*blade{number % wildcards}0?*{number % wildcards:045}*'"] if wildcards else []
        keys += [f"{number:x}k{key:x}" for key in range(250)]
        return " || ".join(["linux", *["'blade1*'"] * bool(wildcards), *keys])[:2000].rpartition(" || ")[0]

    return steps(2000, lambda number: {"service": service(number)})


def launches():
    outputs = [f"/{'o' * 30}/{number}.$(FRAME:4).exr" for number in range(6)]
    return job(steps=[step("a", "1-3000000", chunk=10_000, outputs=outputs, command=["r", *["$(FRAMES:7)"] * 10])])


def iterate(count, template):
    return f"Iterate i -from 1 -to {count} -template {{{template}}}"


def script(tasks, options=""):
    return f"Job -title large {options} -subtasks {{\n{tasks}\n}}"


def literal():
    """Return nearly 256 MiB, as the authoring API writes it."""
    command = "RemoteCmd {{prman -Progress -t:4 /projects/{0}/rib/frame.{1}.rib}} -service PixarRender -tags prman"
    lines = (f"Task {{frame {it}}} -cmds {{{command.format('shot' * 30, it)}}}" for it in range(1_050_000))
    return script("\n".join(lines))


FIRST = "Task first -cmds {RemoteCmd true}\n"
FRAME = "Task {frame $i} -cmds {RemoteCmd {render $i}}"
INPUTS = {
    "frames": Input("5,000,000 frames that need task 1", lambda: pair(None, "1-4999999", {})),
    "needs": Input("100,000 repeated needs", lambda: pair(None, None, *[{}] * 100_000)),
    "singles": Input("400,000 single frames", lambda: job("true", frames=" ".join(map(str, range(1, 800_000, 2))))),
    "services": Input("2,000 service expressions of 2,000 characters", services),
    "wildcards": Input(
        "The same with 256 wildcard patterns, on 1,000 blades", lambda: services(255), blades=1000, slots=1
    ),
    "unmatched": Input("250,000 unmatched frames", lambda: pair("1-500000x2", "2-500000x2", {"frames": {"after": 1}})),
    "steps": Input(
        "10,000 steps with different resources",
        lambda: steps(10_000, lambda it: {"frames": "1-500", "resources": {"memory": f"{it + 1}Mi"}}),
    ),
    "patterns": Input(
        "128 large patterns", lambda: steps(128, lambda it: {"frames": "1-9", "failOn": [rf"\pL{{25}}{it}"]})
    ),
    "overlaps": Input("1,000,000 overlapping frames", lambda: job("true", frames="1-1000000x2 2-1000000x2")),
    "window": Input("A frame window of 10,000", lambda: window(10_000)),
    "launches": Input("Launches of nearly 4 MiB, on a blade with 64 slots", launches, slots=64),
    "iterate": Input(
        "A script of 5,000,000 tasks by Iterate, which need task 1",
        lambda: script(FIRST + f"Task all -subtasks {{{iterate(4_999_998, FRAME)}}}", "-serialsubtasks 1"),
        skips_dependants=False,
    ),
    "literal": Input("A literal script of 246 MiB", literal),
    "labels": Input(
        "1,000,000 commands with different options",
        lambda: script(iterate(10**6, "Task t -cmds {RemoteCmd true -id c$i -msg {frame $i}}")),
    ),
    "kinds": Input(
        "10,000 commands with different services",
        lambda: script(iterate(10_000, "Task t -cmds {RemoteCmd true -service {linux || k$i}}")),
    ),
    "chain": Input(
        "A chain of 500,000 tasks without commands",
        lambda: script(FIRST + iterate(500_000, "Task t") + "\n" + FIRST, "-serialsubtasks 1"),
        skips_dependants=False,
    ),
    "expansion": Input(
        "An expansion of 2,000,000 tasks",
        lambda: script("Task first -cmds {RemoteCmd true -expand 1}"),
        expansion=iterate(2 * 10**6, FRAME),
        skips_dependants=False,
    ),
}


class Life:
    """One server, and the longest wait in each stage of what is done to it."""

    def __init__(self, farm, waits, verbose):
        self.farm, self.waits, self.verbose = farm, waits, verbose
        self.stages, self.peak, self.start = {}, 0, 0

    @contextmanager
    def stage(self, name):
        began = time.monotonic()
        self.waits.clear()
        try:
            yield
            self.rest()
        finally:
            self.stages[name] = self.waits.longest
            if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.farm.server.pid}/status").read_text()):
                self.peak = max(self.peak, int(peak[1]) // 1024)
            if self.verbose:
                taken = time.monotonic() - began
                print(f"  {name}: waited {self.stages[name]:.2f} s of {taken:.1f} s, {self.peak} MiB", flush=True)

    def rest(self):
        """Wait until the server has done what was left for later turns."""
        server, give_up = psutil.Process(self.farm.server.pid), time.monotonic() + PATIENCE_SECONDS
        while server.cpu_percent(interval=0.15) > 25:
            assert time.monotonic() < give_up, "the server does not come to rest"

    def ask(self, method, path, **arguments):
        reply = self.farm.api.request(method, path, timeout=PATIENCE_SECONDS, **arguments)
        assert reply.is_success, f"{method} {path}: {reply.text[:300]}"
        return reply

    def tractor(self, path, **parameters):
        reply = self.farm.api.get(f"{self.farm.url}/Tractor/{path}", params=parameters, timeout=PATIENCE_SECONDS)
        assert reply.is_success or "rows match" in reply.text, reply.text[:300]

    def restart(self):
        """A server that leads at once answers nothing until it has loaded, which the startup probe allows for."""
        self.farm.kill_server()
        self.farm.launch(PRELUDE)
        self.farm.until(self.farm.leads, "the server to lead", PATIENCE_SECONDS)
        self.start = self.waits.longest
        self.waits.clear()

    def row(self, words):
        stage = max(self.stages, key=self.stages.get)
        figures = f"{duration(self.stages[stage])} ({stage}); {self.peak:,} MiB; starts in {duration(self.start)}"
        return Row(words, figures, f"/healthz within {MOST_SECONDS} s", self.stages[stage] <= MOST_SECONDS)


@contextmanager
def new_life(verbose, blades=0, slots=8, expansion=""):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        farm, fleet = Farm(Path(folder), settings=SETTINGS), None
        try:
            farm.start(PRELUDE)
            if blades:
                fleet = Blades(farm, blades, slots, expansion)
                farm.until(lambda: farm.api.get(f"/blades/blade{blades - 1}").is_success, "the blades", 60)
            with watched(farm.url) as waits:
                life = Life(farm, waits, verbose)
                life.rest()
                yield life, fleet
            assert "Traceback" not in farm.output("server"), farm.output("server")[-3000:]
        finally:
            if fleet:
                fleet.close()
            farm.close()


def live(given, verbose):
    work, path = given.make(), "/jobs/job"
    with new_life(verbose, given.blades, given.slots, given.expansion) as (life, blades):
        ask, stage, farm = life.ask, life.stage, life.farm

        def status():
            return ask("GET", "/board").json()["items"][0]

        with stage("submit"):
            if isinstance(work, str):
                jid = ask("POST", "/scripts?name=job", content=work).json()["status"]["jid"]
            else:
                jid = ask("POST", "/jobs", json=work).json()["status"]["jid"]
        with stage("results"):
            blades.answer(RESULTS)
            farm.until(lambda: ask("GET", f"{path}/tasks/1").json()["attempts"], "a task", PATIENCE_SECONDS)
            if given.expansion:
                farm.until(lambda: not blades.results, "the added tasks", PATIENCE_SECONDS)
        with stage("read"):
            for view in "", "/overview?labels=true", "/tasks", "/tasks/2", "/tree", "/why", "/errors":
                ask("GET", path + view)
            for view in "/jobs", "/board", "/summary", "/pools", f"{farm.url}/metrics":
                ask("GET", view)
        with stage("search"):
            life.tractor("monitor", q="jtree", jid=jid)
            for table in "job", "task", "command", "invocation":
                where = "tid = 1" if table in ("command", "invocation") else ""
                life.tractor("db", q=f"tractorselect('{table}', '{where}', '', '', 10, 'f', 'None')")
        with stage("edit"):
            ask("PATCH", path, json={"spec": {"priority": 5}})
            ask("PATCH", path, json={"spec": {"service": "linux"}})
            if not isinstance(work, str):
                ask("PUT", path, json=work)
        with stage("policy"):
            ask("PUT", "/limits/new", json={"kind": "Limit", "metadata": {"name": "new"}, "spec": {"max": 1}})
        with stage("forecast"):
            ask("POST", f"{path}/pause")  # or simulating it, in another process, would take half a minute
            ask("GET", "/forecast")
            ask("POST", f"{path}/resume")
        with stage("restart"):
            life.restart()
        with stage("retry"):
            blades.answer(0)
            if given.expansion:  # its task waits for those that it added, which a retry then detaches
                ask("POST", f"{path}/kill", json={"tids": [1]})
            ask("POST", f"{path}/retry", json={"tids": [1]})
            ask("POST", f"{path}/retry", json={"tids": [1], "dependants": given.skips_dependants})
        with stage("delete"):
            ask("DELETE", path)
        with stage("restore"):
            farm.until(lambda: farm.api.post(f"/deleted-jobs/{jid}/undelete", timeout=PATIENCE_SECONDS).is_success)
        with stage("kill and skip"):
            ask("POST", f"{path}/kill")
            ask("POST", f"{path}/skip", json={"tids": [1], "dependants": given.skips_dependants})
        with stage("end"):
            blades.answer(-1, code=1)
            ask("POST", f"{path}/resume")
            farm.until(lambda: status()["phase"] in ("Succeeded", "Failed"), "the job to end", PATIENCE_SECONDS)
        with stage("leave memory"):
            time.sleep(3 * IDLE_SECONDS)
        with stage("open again"):
            ask("GET", f"{path}/overview")
    return life.row(given.words)


def template(verbose):
    """A Pool of nearly 4 MiB, with nearly as many values as JSON may have."""
    variables = [{"name": f"V{number}", "value": "v" * 20} for number in range(80_000)]
    blades = {"template": {"spec": {"containers": [{"image": "renderer", "env": variables}]}}}
    pool = {"kind": "Pool", "metadata": {"name": "large"}, "spec": {"blades": blades}}
    with new_life(verbose, blades=1) as (life, _):
        with life.stage("create"):
            life.ask("PUT", "/pools/large", json=pool)
        with life.stage("read"):
            life.ask("GET", "/pools")
        with life.stage("edit"):
            life.ask("PATCH", "/pools/large", json={"spec": {"blades": {"slots": 2}}})
            life.ask("PUT", "/pools/large", json=pool)
        with life.stage("forecast"):
            life.ask("POST", "/jobs", json=job("true", pool="large"))
            life.ask("GET", "/forecast")
        with life.stage("restart"):
            life.restart()
        with life.stage("delete"):
            life.ask("DELETE", "/pools/large")
    return life.row("A Pool template of 4 MiB")


def endings(verbose):
    """The server's CPU for each task that ends, well into a job."""

    def cost(frames, results=2000):
        with new_life(verbose, blades=1) as (life, blades):
            life.ask("POST", "/jobs", json=window(frames))
            server = psutil.Process(life.farm.server.pid)
            for count in 6000, results:
                before = sum(server.cpu_times()[:2])
                blades.answer(count)
                life.farm.until(lambda: not blades.results, "the results", PATIENCE_SECONDS)
            return (sum(server.cpu_times()[:2]) - before) / results

    return Row("Each task that ends, with a window of 10,000", f"{duration(cost(10_000))}; with 2, {duration(cost(2))}")


OTHERS = {"template": template, "endings": endings}


def measure(names=(), verbose=False):
    for name in names or [*INPUTS, *OTHERS]:
        yield OTHERS[name](verbose) if name in OTHERS else live(INPUTS[name], verbose)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - {*INPUTS, *OTHERS}:
        sys.exit(f"there is no row {min(unknown)}; there are {', '.join([*INPUTS, *OTHERS])}")
    for row in measure(sys.argv[1:], verbose=True):
        print(f"{row.work}: {row.figures}", flush=True)
