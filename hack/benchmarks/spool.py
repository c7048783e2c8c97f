"""Accepting a 100,000-task script, beside tclsh merely reading it; and whether dispatch goes on meanwhile."""

import shutil
import subprocess
import threading
import time

from hack.benchmarks import Row, duration, medians_in_turn, running_farm, seconds
from tests.support.processes import job
from tests.tractor import client

SHOTS, FRAMES = 100, 999
OPERATORS = """
proc bodies {options} {
    foreach {name value} $options { if {$name eq "-subtasks" || $name eq "-cmds"} { eval $value } }
}
proc Job {args} { bodies $args }
proc Task {title args} { bodies $args }
proc RemoteCmd {args} {}
source [lindex $argv 0]
"""


def script():
    """As the authoring API writes it. No blade provides its service, so it only joins the queue."""
    lines = ["Job -title {a film} -subtasks {"]
    for shot in range(SHOTS):
        lines.append(f"  Task {{shot {shot}}} -subtasks {{")
        for frame in range(FRAMES):
            argv = f"{{prman}} {{-Progress}} {{-t:4}} {{/proj/s{shot}/rib/f.{frame:04}.rib}}"
            command = f"RemoteCmd {{{argv}}} -service {{Big}} -tags {{prman}}"
            lines += [f"    Task {{frame {shot}.{frame}}} -cmds {{", f"      {command}", "    }"]
        lines.append("  }")
    return "\n".join([*lines, "}"])


def measure():
    text = script()
    with running_farm("--trust", "127.0.0.1/32") as farm:
        (farm.folder / "job.alf").write_text(text)
        (farm.folder / "read.tcl").write_text(OPERATORS)
        contenders = {"Harrow": lambda: client.spool(farm.port, text)}
        if shutil.which("tclsh"):
            contenders["tclsh"] = lambda: subprocess.run(["tclsh", "read.tcl", "job.alf"], cwd=farm.folder, check=True)
        times = medians_in_turn(contenders, 3)
        figures = ", ".join(f"{name} {duration(taken)}" for name, taken in times.items())
        met = times["Harrow"] < 5 * times["tclsh"] if "tclsh" in times else None
        yield Row("Accept a script of 100,000 tasks", figures, "under 5 times tclsh reading it", met)

        farm.blade()
        spooling = threading.Thread(target=contenders["Harrow"])
        waits, began = [], time.perf_counter()
        spooling.start()
        while spooling.is_alive():
            waits.append(seconds(lambda: farm.wait(farm.submit(job("true")))))
        figures = (
            f"{len(waits)} ran in {duration(time.perf_counter() - began)}; the slowest took {duration(max(waits))}"
        )
        yield Row("One-task jobs, one after another, meanwhile", figures, "none takes 1 s", max(waits) < 1)
