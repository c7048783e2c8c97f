"""Raises an error at a random line of Harrow's own code, while that code works on one job."""

import inspect
import linecache
import sys
import threading
from contextlib import contextmanager

from harrow_engine.scheduler.cohorts import Lane
from harrow_engine.state.job import Attempt, Job

# Each phase is whatever happens below one of these plain functions.
PHASES = {
    "admission": {"admit", "edit"},
    "dispatch": {"_start_tasks", "conclude", "message_for", "vacate", "go_on"},
    "saving": {"batch_of"},
    "status": {"job_status", "job_row"},
    "loading": {"job_from", "lay_out", "enrol", "install"},
}
_CONTAINING = {"contain", "set_aside", "park", "go_on_deleting", "refused"}


class Plant:
    """It passes over `skip` lines of its phase. The next one fails, and with `lasting` it fails from then on."""

    def __init__(self, name, phase, skip, lasting, error=RuntimeError):
        self.error = error
        self.name, self.phase, self.skip, self.lasting = name, phase, skip, lasting
        self.place, self.raised = None, 0

    def _is_ours(self, argument):
        job = getattr(argument, "job", None) if isinstance(argument, Attempt | Lane) else argument
        # Of a job that is set aside, the code that runs reads nothing that could differ from job to job.
        return isinstance(job, Job) and getattr(job, "name", "") == self.name and not job.fault

    def _on_call(self, frame, event, _):
        code = frame.f_code
        if not frame.f_globals.get("__name__", "").startswith("harrow_"):
            return None
        if not any(self._is_ours(frame.f_locals.get(name)) for name in code.co_varnames[: code.co_argcount]):
            return None
        callers, caller = set(), frame
        while caller:
            if not caller.f_code.co_flags & inspect.CO_COROUTINE:
                callers.add(caller.f_code.co_name)
            caller = caller.f_back
        return self._on_line if callers & PHASES[self.phase] and not callers & _CONTAINING else None

    def _on_line(self, frame, event, _):
        place = frame.f_code.co_filename, frame.f_lineno
        line = linecache.getline(*place).strip()
        if event == "line" and not line.startswith(("try:", "with ", "except ")):
            self.skip -= 1
            if self.place is None and self.skip < 0:
                self.place = place
            if place == self.place and (self.lasting or not self.raised):
                self.raised += 1
                raise self.error(f"Planted in {frame.f_code.co_name}: {line}")
        return self._on_line

    def _rearm(self, *_):
        """Python stops tracing once a tracer has raised."""
        if sys.gettrace() is None and self.armed:
            sys.settrace(self._on_call)

    @contextmanager
    def in_force(self):
        self.armed = True
        for where in sys, threading:
            where.setprofile(self._rearm)
        try:
            yield
        finally:
            self.armed, self.name = False, None
            for where in sys, threading:
                where.setprofile(None)
            sys.settrace(None)
