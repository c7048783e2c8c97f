"""A site's hooks, in a real server."""

import textwrap

import psutil
import pytest

from tests.elastic.watching import events, is_gone, wait_for_blades, wait_for_event, wait_for_why
from tests.support import wait_until
from tests.support.processes import job

HOLDING = 'def adjust_launch_count(bucket, count):\n    return {"count": 0, "reason": "the good file says no"}\n'


@pytest.fixture
def hooks(tmp_path):
    return tmp_path / "hooks.py"


def save(file, text, encoding="utf-8", newline="\n"):
    (new := file.with_suffix(".new")).write_text(textwrap.dedent(text), encoding, newline=newline)
    new.replace(file)


def test_all_six_hooks_have_their_say(start, queue, hooks):
    text = """
        from pathlib import Path
        HERE = Path(__file__).parent

        def on_config_loaded(settings):
            global MOST
            MOST = settings["elastic"]["maxBlades"] - 7
            print("printing does no harm")

        def process_bucket(bucket):
            return {"submit_args": [f"--mem={bucket['memory']}"], "message": "in der Warteschlange für uns"}

        def adjust_launch_count(bucket, count):
            return MOST - bucket["starting"]

        def parse_launcher_output(output):
            return "x" + output.split("<")[1].split(">")[0]

        def status_of_jobs(jobs):
            return {job: "failed" if (HERE / "fail").exists() else "queued" for job in jobs if job[0] == "x"}

        def on_launch_error(bucket, error):
            (HERE / "told").write_text(f"{bucket['size']} {error['reason']}")
    """
    save(hooks, text, "utf-8-sig", "\r\n")
    farm = start(hooks=str(hooks), maxBlades=9)
    wait_for_why(farm, farm.submit(job("true", name="one")), "starting (in der Warteschlange für uns)")
    wait_for_why(farm, farm.submit(job("true", frames="1-5")), "adjust_launch_count holds them back")
    wait_for_blades(farm, 2)
    assert queue.next_job().with_suffix(".args").read_text() == f"default --cpus=2 --mem={2**30}\n"
    assert not events(farm, "failed launch")
    (queue.folder / "fail").touch()
    told = queue.folder / "told"
    wait_until(lambda: told.exists() and told.read_text() == "1g NeverConnected")
    assert not events(farm, "refuse")


def test_whatever_breaks_is_reported_and_the_last_good_hook_stays_in_force(start, queue, hooks):
    save(hooks, HOLDING)
    farm = start(hooks=str(hooks), hookTimeoutSeconds=1.5)
    jid = farm.submit(job("true"))
    wait_for_why(farm, jid, "the good file says no")
    hook = "def adjust_launch_count(bucket, count):\n    "
    for text, words in [
        ("", "it defines none of"),
        (hook + "return 1 / 0", "ZeroDivisionError: division by zero (line 2)"),
        (hook + "return 'many'", "it returned 'many'"),
        (hook + "import os; os._exit(0)", "its process gave no answer"),
        (hook + "import re; re.match('(a*)*b', 'a' * 99)", "it took more than 1.5 s"),
    ]:
        save(hooks, text)
        wait_for_event(farm, "refuse", words)
        wait_for_why(farm, jid, "the good file says no")
    assert not queue.jobs()
    save(hooks, hook + "return count")
    queue.next_job()
    assert len([it for it in psutil.Process(farm.server.pid).children() if "worker.py" in it.cmdline()[-1]]) == 1


def test_the_last_good_file_outlasts_a_restart_and_its_process_does_not(start, queue, hooks):
    save(hooks, HOLDING)
    farm = start(hooks=str(hooks))
    jid = farm.submit(job("true"))
    wait_for_why(farm, jid, "the good file says no")
    [worker] = psutil.Process(farm.server.pid).children()
    farm.kill_server()
    wait_until(lambda: is_gone(worker.pid))
    save(hooks, "def broken(:")
    wait_for_event(farm.start(), "refuse", "SyntaxError")
    wait_for_why(farm, jid, "the good file says no")
    assert not queue.jobs()


def test_a_hook_sets_how_long_blades_idle_whatever_the_driver(start_farm, hooks):
    save(hooks, "def process_bucket(bucket):\n    return {'max_idle_seconds': 0}")
    pools = {"default": {"blades": {"maxIdleSeconds": 3600}}}
    farm = start_farm("--local-blades", settings={"elastic": {"hooks": str(hooks)}, "pools": pools})
    assert farm.wait(farm.submit(job("true")))["phase"] == "Succeeded"
    wait_for_blades(farm, 0)
