"""What a job's events say of its incomplete logs: the first few one by one, and the rest in sums."""

import logging
import threading
import time
from collections import deque
from dataclasses import dataclass

from harrow_engine.state.job import Attempt, Job

log = logging.getLogger(__name__)

NAMED = 5  # attempts of one job that get an event of their own
SUM_SECONDS = 600


@dataclass(slots=True)
class _Tally:
    latest: Attempt
    why: str = ""
    named: int = 0
    unsaid: int = 0
    due: float = 0


class Losses:
    def __init__(self) -> None:
        self.to_record: deque[tuple[Attempt, str]] = deque()
        self._tallies: dict[Job, _Tally] = {}
        self._lock = threading.Lock()

    def note(self, attempt: Attempt, why: str) -> None:
        """From any thread, once for an attempt."""
        with self._lock:
            tally = self._tallies.setdefault(attempt.job, _Tally(attempt))
            tally.latest, tally.why = attempt, why
            if tally.named < NAMED:
                tally.named += 1
                more = "; any more will be counted together" * (tally.named == NAMED)
                self._say(attempt, f"the log of {_which(attempt)} is incomplete: {why}{more}")
            else:
                tally.due = tally.due if tally.unsaid else time.monotonic() + SUM_SECONDS
                tally.unsaid += 1

    def sum_up(self) -> None:
        """Say the sums that are due, which includes those of jobs that are over."""
        with self._lock:
            for job, tally in list(self._tallies.items()):
                over = not job.attempts and (job.ended is not None or job.deleted is not None)
                if tally.unsaid and (over or time.monotonic() >= tally.due):
                    logs = "1 more log is" if tally.unsaid == 1 else f"{tally.unsaid} more logs are"
                    self._say(tally.latest, f"{logs} incomplete, lastly that of {_which(tally.latest)}: {tally.why}")
                    tally.unsaid = 0
                if over:
                    del self._tallies[job]

    def _say(self, attempt: Attempt, what: str) -> None:
        log.warning("job %d: %s", attempt.job.jid, what)
        self.to_record.append((attempt, what))


def _which(attempt: Attempt) -> str:
    return f"attempt {attempt.number} of task {attempt.tid}"
