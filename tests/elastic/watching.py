"""What a user can see of a real server's launches."""

import psutil
import yaml

from harrow.resources.common import merge_patch
from tests.support import wait_until


def blade_processes(data):
    """The first process of each living blade that the server with this data folder has launched."""
    flags = {f"--name={log.name.split('.')[0]}" for log in (data / "launchers").glob("*.log")}
    found = {it.pid: it for it in psutil.process_iter(["cmdline", "ppid"]) if flags & set(it.info["cmdline"] or ())}
    return [process for process in found.values() if process.info["ppid"] not in found]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def held_until(folder):
    """A command that adds its process id to `folder/runs`, and ends once `folder/go` exists."""
    return "sh", "-c", 'echo $$ >> "$0/runs"; until [ -e "$0/go" ]; do sleep 0.05; done', str(folder)


def wait_for_runs(folder, count=1):
    def pids():
        found = (folder / "runs").read_text().split() if (folder / "runs").exists() else []
        return len(found) >= count and list(map(int, found))

    return wait_until(pids, f"{count} runs to begin")


def events(farm, action):
    found = farm.api.get("/events").raise_for_status().json()["items"]
    return [event["detail"] for event in found if event["action"] == action]


def wait_for_event(farm, action, words):
    wait_until(lambda: any(words in detail for detail in events(farm, action)), f"{action}: {words}")


def wait_for_why(farm, jid, words):
    wait_until(lambda: words in farm.api.get(f"/jobs/{jid}/why").text, f"why to say: {words}")


def wait_for_blades(farm, count):
    wait_until(lambda: farm.api.get("/pools/default").json()["status"]["blades"] == count, f"{count} blades")


def reconfigure(farm, patch):
    changed = farm.folder / "changed.yaml"
    changed.write_text(yaml.safe_dump(merge_patch(yaml.safe_load(farm.settings_file.read_text()), patch)))
    changed.replace(farm.settings_file)
