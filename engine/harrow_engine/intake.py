"""Specs coming into force, whether from Kubernetes or from the store. Hearing of one twice changes nothing."""

import asyncio
import secrets
import uuid
from contextlib import nullcontext, suppress
from weakref import WeakValueDictionary

from sqlalchemy import insert

from harrow import resources as kinds
from harrow.errors import Conflict, Invalid, NotFound
from harrow.resources import Resource
from harrow.resources.common import GROUP
from harrow.resources.job import JobSpec
from harrow_engine.engine import Engine
from harrow_engine.farm import faults, jobs, resources
from harrow_engine.farm.farm import HARROW
from harrow_engine.graph.nodes import Fragment
from harrow_engine.graph.tasks import Tasks
from harrow_engine.job_cache import JobCache
from harrow_engine.recovery import Recovery
from harrow_engine.state.job import Job
from harrow_engine.store import loading, queries, reading
from harrow_engine.store.reading import Layout
from harrow_engine.store.tables import ScriptRow

RESTORES_ANNOTATION = f"{GROUP}/restores"  # on a new Job: the jid of one that it brings back
FEW_STEPS = 20  # so many, with plain frame ranges, are laid out sooner than a thread could begin


class Intake:
    """No method commits: a caller that is about to acknowledge something awaits `Engine.commit` first."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.farm = engine, engine.farm
        self.jobs = JobCache(engine)
        self.recovery = Recovery(self.jobs)
        self.fresh_scripts: dict[str, Fragment] = {}  # spares reading back what was only just stored
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    def lock(self, kind: str, name: str) -> asyncio.Lock:
        """Held by whoever calls `accept` or `remove`, from before the spec is written or looked up."""
        return self._locks.setdefault((kind, name), asyncio.Lock())

    def purge_lock(self, jid: int) -> asyncio.Lock:
        """Held while a deleted job's rows are taken up again, or purged."""
        return self._locks.setdefault(jid, asyncio.Lock())

    def action_lock(self, job: Job) -> asyncio.Lock:
        """Held by whoever acts on a job's tasks. Its Job stays in Kubernetes meanwhile."""
        return self._locks.setdefault(("action", job.jid), asyncio.Lock())

    def current(self, kind: str, name: str) -> Resource | None:
        """Return what is in force under a name. A job must be in memory."""
        if kind != "Job":
            return self.farm.policy.resources[kind].get(name)
        return job.resource if (job := self.farm.jobs_by_name.get(name)) else None

    async def store_script(self, script: Fragment) -> str:
        name, now, packed = uuid.uuid4().hex, self.farm.now(), script.pack()
        await self.engine.write(
            lambda connection: connection.execute(insert(ScriptRow), {"name": name, "created": now, "fragment": packed})
        )
        self.fresh_scripts[name] = script
        return name

    async def accept(self, resource: Resource) -> Job | None:
        """Raises Invalid, and changes nothing, if the spec cannot come into force."""
        try:
            if isinstance(resource, kinds.Job):
                async with self.purge_lock(jid) if (jid := _earlier_jid(resource)) else nullcontext():
                    return await self._accept_job(resource)
            if resource.kind == "Pool":  # its template may be large
                await asyncio.to_thread(self.farm.policy.check, resource)
            known = self.current(resource.kind, resource.name)
            if not (known and known.metadata.uid == resource.metadata.uid and _is_older(resource, known)):
                with faults.boundary(self.farm, may_refuse=True):
                    resources.put(self.farm, resource)
            return None
        finally:
            self.engine.wake()

    async def _accept_job(self, resource: kinds.Job) -> Job:
        farm, uid, jid = self.farm, resource.metadata.uid or "", _earlier_jid(resource)
        await self.jobs.named(resource.name)
        await self.jobs.recall([*resource.spec.after_jobs, *([str(jid)] if jid else [])])
        earlier = farm.jobs.get(jid or 0)
        lacks_a_resource = earlier and (earlier.memo.left_cluster or earlier.uid == reading.stand_in_name(earlier.jid))
        if job := farm.jobs_by_uid.get(uid) or (earlier if lacks_a_resource else None):
            return await self._edit(job, resource)
        # A status.jid that the store has never heard of means that the store was lost.
        store_lost = bool(resource.status and resource.status.jid)
        deleted = await self._deleted(resource, store_lost)
        tasks = None if deleted else await self._lay_out(resource.spec, store_lost)
        await self._free_name(resource)
        await self.jobs.recall(resource.spec.after_jobs)
        if deleted:
            return self._restore(*deleted, resource)
        if store_lost and resource.status and resource.status.jid in farm.jobs:
            resource.status.jid = None  # a copy of another job's status
        assert tasks
        return jobs.admit(farm, resource, tasks, store_lost)

    async def _edit(self, job: Job, resource: kinds.Job) -> Job:
        def is_news() -> bool:
            same = job.uid == resource.metadata.uid
            differs = (resource.metadata, resource.spec) != (job.resource.metadata, job.spec)
            return job.deleted is None and differs and not (same and _is_older(resource, job.resource))

        if not is_news():
            return job
        if job.spec.steps is not resource.spec.steps or job.owner != resource.spec.owner or job.spec.spooled:
            await asyncio.to_thread(jobs.check_edit, job.spec, resource.spec)
        if returning := job.uid != resource.metadata.uid:
            await self._free_name(resource, but=job)
        if job.fault:
            await self.recovery.mend(job, resource)
        if is_news():  # also if something else loaded it again first
            with faults.boundary(self.farm, self.jobs.hold(job)):
                jobs.edit(self.farm, job, resource)
        if returning:
            job.memo.left_cluster = False
        return job

    async def _free_name(self, resource: kinds.Job, but: Job | None = None) -> None:
        """An older job of its name has been deleted, unless Harrow itself took it out of the cluster."""
        namesake = await self.jobs.named(resource.name)
        if namesake is None or namesake is but or namesake.uid == resource.metadata.uid:
            return
        if not namesake.memo.left_cluster:
            await self.remove("Job", namesake.name, namesake.uid)
            return
        metadata = namesake.resource.metadata.model_copy(update={"name": suffixed(namesake.name)})
        with faults.boundary(self.farm, namesake):
            jobs.edit(self.farm, namesake, namesake.resource.model_copy(update={"metadata": metadata}))
        self.farm.record(namesake, HARROW, "rename", f"a new Job took the name {resource.name}")

    async def _lay_out(self, spec: JobSpec, store_lost: bool) -> Tasks:
        script = None
        if spooled := spec.spooled:
            script = self.fresh_scripts.get(spooled.graph) or await self.engine.read(reading.read_script, spooled.graph)
            if script is None and not store_lost:
                raise Invalid("spec.spooled.graph: the store holds no such script; spool it again")
        if script or len(spec.steps) > FEW_STEPS or any({",", " "} & set(it.frames or "") for it in spec.steps):
            return await asyncio.to_thread(jobs.lay_out, spec, script)
        return jobs.lay_out(spec)

    async def _deleted(self, resource: kinds.Job, store_lost: bool) -> tuple[Job, Layout] | None:
        """A Job that was restored, by Harrow or from a backup of the cluster, takes up its old rows."""
        if not (jid := _earlier_jid(resource)):
            return None
        if (namesake := self.farm.jobs.get(jid)) and namesake.name == resource.name:
            await self.remove("Job", namesake.name, namesake.uid)
        row = await self.engine.read(queries.job_row, jid)
        if row is None and store_lost:
            return None
        if row is None:
            raise Invalid(f"job {jid} has been purged, so it cannot be restored; submit it anew to run it again")
        if row.deleted is None or row.live:
            raise Invalid(f"job {jid} still exists or is still stopping, so this Job cannot take its place")
        job = await asyncio.to_thread(reading.job_from, row)
        await asyncio.to_thread(jobs.check_edit, job.spec, resource.spec)
        return job, await self.engine.read(reading.read_layout, job, resource.spec)

    def _restore(self, job: Job, layout: Layout, resource: kinds.Job) -> Job:
        job.deleted, job.fault, job.memo.restored, job.memo.left_cluster = None, "", self.farm.now(), False
        job.describe(resource)
        self.farm.in_use[job.jid] = job
        with faults.boundary(self.farm, job):
            jobs.enrol(self.farm, job)
            self.farm.save(job)
            jobs.await_other_jobs(self.farm, job, already_met=job.spec.after_jobs if job.started else [])
            loading.install(self.farm, job, layout)
        return job

    async def remove(self, kind: str, name: str, uid: str | None) -> None:
        """Only the resource with this UID goes, never a newer one of the same name."""
        if kind != "Job":
            if (known := self.current(kind, name)) and known.metadata.uid == uid:
                with faults.boundary(self.farm, may_refuse=True):
                    resources.remove(self.farm, kind, name)
        elif (job := await self.jobs.named(name)) and job.uid == uid:
            if job.spec.spooled and job.failed:  # its clean-up has yet to run
                with suppress(NotFound, Conflict):  # it was deleted meanwhile, or has to go without
                    await self.jobs.open(job)
            if job.deleted is None:
                jobs.delete(self.farm, self.jobs.hold(job))
        self.engine.wake()


def suffixed(name: str) -> str:
    return f"{name[:240].rstrip('.-')}-{secrets.token_hex(3)}"


def _earlier_jid(resource: kinds.Job) -> int | None:
    jid = str((resource.status and resource.status.jid) or resource.metadata.annotations.get(RESTORES_ANNOTATION, ""))
    return int(jid) if jid.isascii() and jid.isdigit() and len(jid) < 18 else None


def _is_older(resource: Resource, known: Resource) -> bool:
    return resource.metadata.generation < known.metadata.generation
