"""The blade's first process, which in a pod is PID 1.

It reaps orphans, passes signals on to the agent, and ends the agent if that freezes: Kubernetes cannot shorten the
grace period of a pod that is already draining. Whichever of the two dies, the other kills the commands.
SIGQUIT ends everything at once.
"""

import ctypes
import mmap
import os
import select
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from harrow_blade.console import say
from harrow_blade.family import Family, send
from harrow_blade.settings import Settings

FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
FROZEN = 3  # the exit code
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36


class Lifeline(NamedTuple):
    pulse: mmap.mmap  # the agent sets its one byte, and the supervisor clears it
    pipe: int  # reaches its end when the agent must kill everything and go


def signal_pipe(numbers: Iterable[int]) -> tuple[int, int]:
    """A pipe that is sent each of these signals as one byte."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    return reader, writer


def supervise(settings: Settings, run_agent: Callable[[Family, Lifeline], int]) -> int:
    if sys.platform == "linux":
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # or commands could read the token in /proc
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    starter = os.getppid() if settings.exit_with_parent else None
    family = Family()
    reader, writer = os.pipe()
    lifeline = Lifeline(mmap.mmap(-1, 1), reader)
    forwarded = [n for n in FORWARDED if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]  # mind nohup
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, [*FORWARDED, signal.SIGQUIT])  # until each has its signal pipe
    if (agent := os.fork()) == 0:
        os.close(writer)
        _be_agent(run_agent, family, lifeline)
    signals, _ = signal_pipe([*forwarded, signal.SIGQUIT, signal.SIGCHLD])

    tick = min(settings.sick_seconds / 8, 0.5 if starter else 5)
    frozen_for = 0.0  # counted in ticks, so a machine that was suspended is not taken for frozen
    while (code := _reap(agent)) is None:
        if select.select([signals], [], [], tick)[0]:
            for number in os.read(signals, 512):
                if number in forwarded:
                    send(agent, number)
                elif number == signal.SIGQUIT:
                    send(agent, signal.SIGKILL)
        else:
            frozen_for = 0 if lifeline.pulse[0] else frozen_for + tick
            lifeline.pulse[0] = 0
        if frozen_for >= settings.sick_seconds:
            say(f"the agent has been frozen for {settings.sick_seconds:g} s; killing it and its tasks")
            send(agent, signal.SIGKILL)
            code = FROZEN
            break
        if starter and os.getppid() != starter:
            starter = None
            os.close(writer)
    family.kill_all()
    return code if code >= 0 else 128 - code


def _be_agent(run_agent: Callable[[Family, Lifeline], int], family: Family, lifeline: Lifeline) -> NoReturn:
    code = 1
    try:
        os.setsid()  # so a terminal's Ctrl-C arrives once, and one kill cannot take both processes
        family.add_agent()
        code = run_agent(family, lifeline)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(code)


def _reap(agent: int) -> int | None:
    """Collect every child that has ended. Returns the agent's exit code if it is one of them."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == agent:
                return os.waitstatus_to_exitcode(ended[1])
    return None
