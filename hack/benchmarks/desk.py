"""The dashboard and `harrow get` on a large farm against one a hundredth its size, and what watchers cost dispatch."""

import os
import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle

from websockets.sync.client import connect

from hack.benchmarks import Row, duration, medians_in_turn, running_farm, seconds
from harrow_api.native.farm import Pace
from harrow_blade import messages
from tests.dashboard.browser import chromium, sign_in
from tests.support.processes import HARROW, job

JOBS, TASKS, WATCHERS = 10_000, 100_000, 20
WINDOW_SECONDS, ROUNDS = 15, 4
PAGES = {
    "Jobs": "jobs",
    "Jobs, searched and sorted": "jobs?search=shot&sort=priority",
    "The large job": "jobs/1?task=500",
    "Its tasks": "jobs/1?tab=tasks",
    **{name.title(): name for name in ("farm", "blades", "pools", "branches", "limits")},
}
GETS = ["jobs", "tasks 1", "blades", "pools", "branches", "tiers", "limits"]


def run_all_at_once(farm, count, failing=True):
    """As a blade on which a task takes no time, and with `failing` one in 500 fails. Then it goes."""
    headers = {"Authorization": f"Bearer {(farm.data / 'blade-token').read_text().strip()}"}
    with connect(f"ws://127.0.0.1:{farm.port}{messages.SOCKET_PATH}", additional_headers=headers, proxy=None) as socket:
        hello = {"type": "hello", "protocol": messages.PROTOCOL, "name": "filler", "instance": "1", "slots": 1000}
        hello |= {"millicores": 0, "memory": 0, "gpus": 0, "metrics": {}, "draining": False}
        socket.send(messages.pack([hello | dict.fromkeys(["provides", "pools", "excluded_pools", "attempts"], ())]))
        result = {"type": "result", "seconds": 1, "cpu_seconds": 1, "peak_memory": 2**30, "output_size": 0}
        while count:
            heard = messages.unpack(socket.recv(60))
            count -= sum(it["type"] == "acknowledge" for it in heard)
            if keys := [it["key"] for it in heard if it["type"] == "run"]:
                socket.send(
                    messages.pack([result | {"key": key, "code": int(failing and key[1] % 500 == 0)} for key in keys])
                )
        socket.send(messages.pack([{"type": "draining"}]))
        while not any(it["type"] == "dismiss" for it in messages.unpack(socket.recv(60))):
            pass


def fill(farm, jobs, tasks):
    """The large job and four in five of the others have run; the rest wait."""

    def submit(number):
        spec = {"owner": f"artist{number % 20}", "branch": f"/show{number % 5}", "priority": number % 7}
        farm.submit(job("/bin/true", name=f"shot{number}", service="" if number % 5 else "absent", **spec))

    farm.api.put("/limits/licence", json={"kind": "Limit", "metadata": {"name": "licence"}, "spec": {"max": 10}})
    farm.submit(job("/bin/true", name="large", frames=f"1-{tasks}"))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(submit, range(jobs)))
    run_all_at_once(farm, tasks + jobs * 4 // 5)
    farm.blade(slots=8)


def visit(page, place):
    """From the click on a link until its page is drawn with its data."""
    page.evaluate(
        """place => new Promise((drawn) => {
            const old = document.querySelector("main");
            new MutationObserver(() => old.isConnected || drawn(document.body.offsetHeight))
                .observe(old.parentNode, {childList: true});
            location.hash = `#/${place}`;
        })""",
        place,
    )


def time_pages(pages):
    for name, place in PAGES.items():
        times = {farm: [] for farm in pages}
        for _ in range(7):
            for farm, page in pages.items():
                page.evaluate("location.hash = '#/nowhere'")
                page.get_by_text("no such page").wait_for()
                times[farm].append(seconds(partial(visit, page, place)))
                assert page.title() != "Harrow", f"{place}: {page.inner_text('body')}\n{farm.output('server')}"
        yield ratio_row(f"Dashboard: {name}", *map(statistics.median, times.values()))


def get(farm, words):
    env = os.environ | {"HARROW_URL": farm.url, "HARROW_TOKEN": farm.token}
    subprocess.run([HARROW, "get", *words.split()], env=env, check=True, capture_output=True)


def ratio_row(work, small, large):
    figures = f"**{large / small:.2f}x**: {duration(large)}, and {duration(small)} at a hundredth the size"
    return Row(f"{work}, {JOBS:,} jobs and {TASKS:,} tasks", figures, "under 3x", large < 3 * small)


def one_refresh(page, farm, place):
    """What the page really asks for when its timer fires."""
    page.goto(f"{farm.url}/#/{place}")
    urls = []
    page.on("request", note := lambda request: urls.append(request.url))
    while len(turns := [place for place, url in enumerate(urls) if "paced" in url]) < 2:
        page.wait_for_timeout(100)
    page.remove_listener("request", note)
    return urls[turns[0] : turns[1]]


@contextmanager
def watching(farm, refreshes):
    """The pages' requests are replayed, since twenty browsers on the server's own cores would be the whole cost."""
    done = threading.Event()

    def watch(urls, delay):
        while not done.wait(delay):
            summary, *_ = (farm.api.get(url).raise_for_status() for url in urls)
            delay = summary.json()["refreshSeconds"]

    with ThreadPoolExecutor(WATCHERS) as pool:
        # Spread as they would be after a while, not opened all at once.
        delays = [Pace.BUSY_SECONDS_APART * place for place in range(WATCHERS)]
        watchers = [pool.submit(watch, urls, delay) for delay, urls in zip(delays, cycle(refreshes))]
        try:
            yield
        finally:
            done.set()
    for watcher in watchers:
        watcher.result()


def tasks_a_second(farm, jid):
    began, before = time.perf_counter(), farm.status(jid)["tasks"]["done"]
    time.sleep(WINDOW_SECONDS)
    return (farm.status(jid)["tasks"]["done"] - before) / (time.perf_counter() - began)


def time_watchers(farm, jid, refreshes):
    farm.api.post(f"/jobs/{jid}/resume").raise_for_status()
    alone, watched = [], []
    for _ in range(ROUNDS):
        alone.append(tasks_a_second(farm, jid))
        with watching(farm, refreshes):
            watched.append(tasks_a_second(farm, jid))
    alone, watched = statistics.mean(alone), statistics.mean(watched)
    figures = f"**{1 - watched / alone:.1%}**: {watched:,.0f} tasks a second, and {alone:,.0f} with none"
    return Row(
        f"What {WATCHERS} dashboards cost dispatch on the large farm", figures, "under 10%", watched > 0.9 * alone
    )


def measure():
    with running_farm() as small, running_farm() as large:
        fill(small, JOBS // 100, TASKS // 100)
        fill(large, JOBS, TASKS)
        for words in GETS:
            times = medians_in_turn({farm: partial(get, farm, words) for farm in (small, large)}, 5)
            yield ratio_row(f"`harrow get {words}`", *times.values())
        with chromium() as browser:
            pages = {farm: sign_in(browser.new_page(), farm.url, farm.token) for farm in (small, large)}
            yield from time_pages(pages)
            jid = large.submit(job("/bin/true", name="endless", frames="1-2000000", paused=True))
            places = ["jobs", f"jobs/{jid}", "jobs?search=shot&sort=priority", "jobs/1", "farm"]
            refreshes = [one_refresh(pages[large], large, place) for place in places]
        yield time_watchers(large, jid, refreshes)
