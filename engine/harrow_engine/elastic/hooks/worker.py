"""The process in which a site's hooks run, so that one which hangs can be killed. It speaks JSON, a line at a time."""

import json
import os
import select
import signal
import sys
import threading
import traceback
from types import ModuleType
from typing import Any

site = sys.modules["site_hooks"] = ModuleType("site_hooks")


def load(path: str, source: str) -> list[str]:
    site.__file__ = path
    sys.path.insert(0, os.path.dirname(path))
    exec(compile(source.encode("latin-1"), path, "exec"), vars(site))
    return [name for name, value in vars(site).items() if callable(value)]


def answer(name: str, arguments: list[Any]) -> str:
    try:
        return json.dumps({"value": getattr(site, name)(*arguments) if name else load(*arguments)})
    except BaseException as error:
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_globals is vars(site)]
        return json.dumps({"error": f"{type(error).__name__}: {error}" + (f" (line {lines[-1]})" if lines else "")})


def end_with_server(requests: int) -> None:
    """Even in the middle of a hook."""
    hang_up = select.poll()
    hang_up.register(requests, select.POLLHUP)
    hang_up.poll()
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    # What a hook prints goes to the server's standard error, and it has nothing to read.
    with open(os.dup(0)) as requests, open(os.dup(1), "w") as replies:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        threading.Thread(target=end_with_server, args=[requests.fileno()], daemon=True).start()
        for request in requests:
            print(answer(*json.loads(request)), file=replies, flush=True)


if __name__ == "__main__":
    main()
