"""A real server whose logs are on a small file system, and ways to read what became of them."""

import re
import subprocess

from tests.chaos.disk import Disk
from tests.server.test_metrics import scrape
from tests.support import wait_until
from tests.support.processes import HARROW, Farm

MIB = 2**20
_ATTEMPT = re.compile(
    r"====\[[^\n]* \]====\n\n(.*?)\n(?:\[[^\n]*, rc=[^\n]*\]\n)?====\[[^\n]* exit code: \S+\]====\n", re.DOTALL
)
_MARK = re.compile(
    r"\n(?:\[harrow: the log is cut here: .*\]\n)?\[harrow: (\d+) bytes of output were dropped here: .*\]\n"
)


class SmallFarm(Farm):
    """The store is on the small disk too, unless the logs are `alone` there."""

    def __init__(self, folder, *arguments, megabytes=50, inodes=100_000, alone=False, storage=None, prefix=()):
        self.disk, self.prefix, storage = Disk(folder / "disk", megabytes, inodes), prefix, storage or {}
        if alone:
            storage["logTemplate"] = f"{self.disk.inside}/cmd-logs/%u/J%j/T%t.log"
        super().__init__(folder, *arguments, settings={"storage": storage})
        self.data = self.data if alone else self.disk.outside

    def spawn(self, name, *arguments, env=None):
        if name != "server":
            return super().spawn(name, *arguments, env=env)
        arguments = [self.disk.inside if it == self.disk.outside else it for it in arguments]
        with (self.folder / "server.log").open("ab") as log:
            command = [*self.disk.enter, *self.prefix, HARROW, *map(str, arguments)]
            self.processes.append(subprocess.Popen(command, stdout=log, stderr=log))
        return self.processes[-1]

    def file(self, jid, tid=1):
        return self.disk.outside / f"cmd-logs/admin/J{jid}/T{tid}.log"

    def trouble(self):
        return " ".join(self.api.get("/summary").json()["troubles"])

    def wait_for_trouble(self, text):
        wait_until(lambda: text in self.trouble(), f"the banner to say {text!r}")

    def wait_until_well(self):
        wait_until(lambda: not self.trouble(), "the banner to go")

    def losses(self, jid):
        events = self.api.get(f"/jobs/{jid}/events").json()["items"]
        return [it["detail"] for it in events if it["action"] == "lose output"]

    def count_losses(self, jid):
        """How many incomplete logs the job's events tell of."""
        return sum(int(it.split()[0]) if it[0].isdigit() else 1 for it in self.losses(jid))

    def warnings(self):
        return [it["action"] for it in self.api.get("/events").json()["items"] if it["action"] in ("warn", "recover")]

    def metric(self, name):
        return scrape(self)[name,]

    def close(self):
        super().close()
        self.disk.close()
        assert "Traceback" not in self.output("server")


def numbers(count):
    """What `seq` prints."""
    return "".join(f"{number}\n" for number in range(1, count + 1))


def kept_parts(log, printed):
    """The stretches of one attempt's output that its log has, having checked that every byte is accounted for."""
    assert log.count(" ]====\n") == log.count("process complete") == 1
    parts, offset = _MARK.split(_ATTEMPT.fullmatch(log)[1]), 0
    for part, dropped in zip(parts[::2], [*parts[1::2], 0], strict=True):
        is_in_place = printed.startswith(part, offset)  # apart, or a failure would print megabytes
        assert is_in_place, f"wrong from byte {offset}: {part[:80]!r} to {part[-80:]!r}"
        offset += len(part) + int(dropped)
    assert offset == len(printed)
    return parts[::2]
