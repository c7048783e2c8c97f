"""The state of one farm."""

from collections import defaultdict
from typing import Any

from harrow.errors import NotFound
from harrow_engine.farm.changes import Changes, Event, Order
from harrow_engine.policy import Policy
from harrow_engine.scheduler.dispatcher import Dispatcher
from harrow_engine.scheduler.index import Index
from harrow_engine.settings import Settings
from harrow_engine.state.blade import Blade, Host
from harrow_engine.state.job import Job
from harrow_engine.timers import Clock, Timers

HARROW = "harrow"  # who acted, when nobody asked


class Farm:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.now = clock
        self.timers = Timers(clock)
        self.policy = Policy(settings)
        self.index = Index(self.policy, self.timers)
        self.dispatcher = Dispatcher(self.index)
        self.changes = Changes()
        self.jobs: dict[int, Job] = {}  # by jid; none that is deleted
        self.jobs_by_name: dict[str, Job] = {}
        self.jobs_by_uid: dict[str, Job] = {}  # also deleted jobs, while they still run something
        self.unfinished: dict[Job, None] = {}
        self.awaiting: defaultdict[str, dict[Job, None]] = defaultdict(dict)  # by an entry of afterJobs
        self.blades: dict[str, Blade] = {}
        self.hosts: dict[str, Host] = {}
        self.documents: defaultdict[str, dict[str, Any]] = defaultdict(dict)  # small stored facts, by kind and name
        self.launch_notes: dict[tuple[str, str], str] = {}  # by pool and size: why no more blades are being started
        self.failing_launches: set[tuple[str, str]] = set()
        self.last_jid = 0
        self.listening_since = clock()  # silence counts from here at the earliest

    @property
    def settings(self) -> Settings:
        return self.policy.settings

    def find_job(self, reference: str | int) -> Job | None:
        """By jid, or else by name."""
        text = str(reference)
        is_jid = text.isascii() and text.isdigit() and len(text) < 20 and text[0] != "0"
        return (self.jobs.get(int(text)) if is_jid else None) or self.jobs_by_name.get(text)

    def job(self, reference: str | int) -> Job:
        if job := self.find_job(reference):
            return job
        raise NotFound(f"there is no job {reference}")

    def job_with_uid(self, uid: str | None) -> Job:
        if (job := self.jobs_by_uid.get(uid or "")) and job.deleted is None:
            return job
        raise NotFound("the job has been deleted")

    def blade(self, name: str) -> Blade:
        if blade := self.blades.get(name):
            return blade
        raise NotFound(f"there is no blade {name}")

    def remember(self, kind: str, name: str, body: Any) -> None:
        """Store a document with the next commit, or remove it if `body` is None. Never change a body in place."""
        if self.documents[kind].get(name) != body:
            self.changes.documents[kind, name] = self.documents[kind][name] = body
            if body is None:
                del self.documents[kind][name]

    def save(self, job: Job) -> None:
        self.changes.jobs[job] = self.changes.touched[job] = None

    def record(self, job: Job | None, who: str, action: str, detail: str = "") -> None:
        detail = detail.encode(errors="replace").decode().replace("\0", " ")  # or the store would refuse the batch
        self.changes.events.append(Event(job.jid if job else 0, self.now(), who, action, detail))

    def tell(self, blade: Blade, order: Order) -> None:
        self.changes.orders.setdefault(blade, []).append(order)
