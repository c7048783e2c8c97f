"""The state of one farm."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from harrow.errors import NotFound
from harrow_engine.farm import faults
from harrow_engine.farm.changes import HARROW, Changes, DocumentKey, Event, Order, storable
from harrow_engine.policy import Policy
from harrow_engine.scheduler.dispatcher import Dispatcher
from harrow_engine.scheduler.index import Index
from harrow_engine.settings import Settings
from harrow_engine.state.blade import Blade, Host
from harrow_engine.state.job import Job
from harrow_engine.state.summary import KEY_CHARACTERS
from harrow_engine.timers import Clock, Slice, Timers, endless

__all__ = ["HARROW", "Farm", "jid_in"]


def jid_in(reference: str) -> int | None:
    """Return the jid that a reference to a job spells, if it spells one."""
    is_jid = reference.isascii() and reference.isdigit() and len(reference) < 19 and reference[0] != "0"
    return int(reference) if is_jid else None


class Farm:
    """Jobs that ended a while ago are not here, but in the store's archive: see `JobCache`."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.timers = Timers(clock)
        self.now, self.steady = self.timers.now, clock  # for dates, and for delays
        self.begin_slice: Callable[[], Slice] = endless  # long work is cut up only if somebody waits for the farm
        self.policy = Policy(settings)
        self.index = Index(self.policy, self.timers, partial(faults.contain, self))
        self.dispatcher = Dispatcher(self.index)
        self.changes = Changes()
        self.jobs: dict[int, Job] = {}  # by jid; none that is deleted
        self.jobs_by_name: dict[str, Job] = {}
        self.jobs_by_uid: dict[str, Job] = {}  # also deleted jobs, while they still run something
        self.in_use: WeakValueDictionary[int, Job] = WeakValueDictionary()  # also dropped ones that somebody holds
        self.unfinished: dict[Job, None] = {}
        self.backlog: dict[Job, None] = {}  # with work that did not fit in one slice
        self.archived: Counter[tuple[str, str]] = Counter()  # jobs that are not in memory, by branch and phase
        self.awaiting: defaultdict[str, dict[Job, None]] = defaultdict(dict)  # by an entry of afterJobs
        self.blades: dict[str, Blade] = {}
        self.hosts: dict[str, Host] = {}
        self.documents: defaultdict[str, dict[str, Any]] = defaultdict(dict)  # small stored facts, by kind and name
        self.launch_notes: dict[tuple[str, str], str] = {}  # by pool and size: why no more blades are being started
        self.failing_launches: set[tuple[str, str]] = set()
        self.last_jid = 0
        self.listening_since = clock()  # silence counts from here at the earliest
        self.set_aside: dict[Job, None] = {}
        self.to_reload: dict[Job, None] = {}  # those of them whose next try is due
        self.suspects: dict[object, float] = {}  # policy and blades that one fault pointed to, and when
        self.wake: Callable[[], None] = lambda: None  # asks for a turn
        self.author: Callable[[], object] = lambda: None  # whoever is making the present change, if anybody
        self.undone: WeakKeyDictionary[Any, str] = WeakKeyDictionary()  # authors whose change was taken back, and why

    @property
    def settings(self) -> Settings:
        return self.policy.settings

    def date_of(self, steady: float) -> float:
        return steady + self.timers.skew

    def find_job(self, reference: str | int) -> Job | None:
        """Find a job that is in memory, by jid or else by name."""
        text = str(reference)
        return self.jobs.get(jid_in(text) or 0) or self.jobs_by_name.get(text)

    def keep(self, job: Job) -> None:
        """Make a job findable, or take note that it is deleted. Its place in the index is the caller's business."""
        if job.archived and job.uid not in self.jobs_by_uid:
            self.archived[job.memo.branch[:KEY_CHARACTERS], job.phase] -= 1
        self.in_use[job.jid] = self.jobs_by_uid[job.uid] = job
        if job.deleted is not None:
            self._unlist(job)
            return
        self.jobs[job.jid] = self.jobs_by_name[job.name] = job
        if job.ended is None:
            self.unfinished[job] = None
        else:
            self.unfinished.pop(job, None)

    def drop(self, job: Job) -> None:
        """Take a job that is deleted or archived out of memory."""
        if job.archived:
            self.archived[job.memo.branch[:KEY_CHARACTERS], job.phase] += 1
        self._unlist(job)
        self.jobs_by_uid.pop(job.uid, None)
        self.set_aside.pop(job, None)
        for reference in job.memo.awaited:
            self.stop_awaiting(job, reference)
        if job in self.index.jobs:
            self.index.remove_job(job)

    def _unlist(self, job: Job) -> None:
        self.unfinished.pop(job, None)
        if self.jobs.get(job.jid) is job:
            del self.jobs[job.jid]
        if self.jobs_by_name.get(job.name) is job:
            del self.jobs_by_name[job.name]

    def stop_awaiting(self, job: Job, reference: str) -> None:
        self.awaiting[reference].pop(job, None)
        if not self.awaiting[reference]:
            del self.awaiting[reference]

    def blade(self, name: str) -> Blade:
        if blade := self.blades.get(name):
            return blade
        raise NotFound(f"there is no blade {name}")

    def remember(self, kind: str, name: str, body: Any) -> None:
        """Store a document with the next commit, or remove it if `body` is None. Never change a body in place."""
        if (known := self.documents[kind].get(name)) == body:
            return
        key, changes = (kind, name), self.changes
        changes.documents[key] = None if body is None else json.dumps(body)
        if changes.replaced.setdefault(key, known) == body:
            del changes.documents[key], changes.replaced[key]
        self.documents[kind][name] = body
        if body is None:
            del self.documents[kind][name]
        self._note_author(key)

    def save(self, job: Job) -> None:
        """Store the job's own row with the next commit. Any change takes a job out of the archive."""
        self.changes.jobs[job] = self.changes.touched[job] = None
        if job.archived:
            job.archived = False
            self.changes.archive[job] = None
        self._note_author(job)

    def archive(self, job: Job) -> None:
        job.archived = True
        self.changes.archive[job] = None

    def record(self, job: Job | None, who: str, action: str, detail: str = "") -> None:
        self.changes.events.append(Event(job.jid if job else 0, self.now(), who, action, storable(detail)))
        if job:
            self._note_author(job)

    def _note_author(self, subject: Job | DocumentKey) -> None:
        if author := self.author():
            self.changes.authors.add((subject, author))

    def tell(self, blade: Blade, order: Order) -> None:
        self.changes.orders.setdefault(blade, []).append(order)
