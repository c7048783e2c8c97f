"""Specs coming into force, whether from Kubernetes or from the store. Hearing of one twice changes nothing."""

import asyncio
import uuid
from contextlib import nullcontext
from weakref import WeakValueDictionary

from sqlalchemy import insert
from sqlmodel import col

from harrow import resources as kinds
from harrow.errors import Invalid
from harrow.resources import Resource
from harrow.resources.common import GROUP
from harrow_engine.engine import Engine
from harrow_engine.farm import jobs, resources, transitions
from harrow_engine.graph.nodes import Fragment
from harrow_engine.state.job import Job
from harrow_engine.store import loading, queries
from harrow_engine.store.tables import JobRow, ScriptRow

RESTORES_ANNOTATION = f"{GROUP}/restores"  # on a new Job: the jid of a deleted one that it brings back


class Intake:
    """No method commits: a caller that is about to acknowledge something awaits `Engine.commit` first."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.farm = engine, engine.farm
        self.fresh_scripts: dict[str, Fragment] = {}  # spares reading back what was only just stored
        self._archive_locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    def archive_lock(self, jid: int) -> asyncio.Lock:
        """Held while a deleted job's rows are taken up again, or purged."""
        return self._archive_locks.setdefault(jid, asyncio.Lock())

    def current(self, kind: str, name: str) -> Resource | None:
        if kind != "Job":
            return self.farm.policy.resources[kind].get(name)
        return job.resource if (job := self.farm.jobs_by_name.get(name)) else None

    async def store_script(self, script: Fragment) -> str:
        name, now = uuid.uuid4().hex, self.farm.now()
        await self.engine.write(
            lambda connection: connection.execute(
                insert(ScriptRow), {"name": name, "created": now, "fragment": script.pack()}
            )
        )
        self.fresh_scripts[name] = script
        return name

    async def accept(self, resource: Resource) -> Job | None:
        """Raises Invalid, and changes nothing, if the spec cannot come into force."""
        try:
            if isinstance(resource, kinds.Job):
                async with self.archive_lock(jid) if (jid := _earlier_jid(resource)) else nullcontext():
                    return await self._accept_job(resource)
            known = self.current(resource.kind, resource.name)
            if not (known and known.metadata.uid == resource.metadata.uid and _is_older(resource, known)):
                resources.put(self.farm, resource)
            return None
        finally:
            self.engine.wake()

    async def _accept_job(self, resource: kinds.Job) -> Job:
        farm, uid = self.farm, resource.metadata.uid or ""
        # A status.jid that the store has never heard of means that the store was lost.
        store_lost = bool(resource.status and resource.status.jid)
        script = archived = None
        if uid not in farm.jobs_by_uid:
            script = await self._script(resource, store_lost)
            archived = await self._archived(resource, store_lost)
            if (namesake := farm.jobs_by_name.get(resource.name)) and namesake.uid != uid:
                await self.remove("Job", resource.name, namesake.uid)
        if job := farm.jobs_by_uid.get(uid):
            if (
                job.deleted is None
                and not _is_older(resource, job.resource)
                and resource.manifest() != job.resource.manifest()
            ):
                jobs.edit(farm, job, resource)
            return job
        if archived and archived[0].jid not in farm.jobs:
            return self._restore(*archived, resource)
        if store_lost and resource.status and resource.status.jid in farm.jobs:
            resource.status.jid = None  # a copy of another job's status
        return jobs.admit(farm, resource, script, store_lost)

    async def _script(self, resource: kinds.Job, store_lost: bool) -> Fragment | None:
        if not (spooled := resource.spec.spooled):
            return None
        script = self.fresh_scripts.get(spooled.graph) or await self.engine.read(loading.read_script, spooled.graph)
        if script is None and not store_lost:
            raise Invalid("spec.spooled.graph: the store holds no such script; spool it again")
        return script

    async def _archived(self, resource: kinds.Job, store_lost: bool) -> tuple[Job, loading.StoredTasks] | None:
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
        job = loading.job_from(row)
        jobs.check_edit(job.spec, resource.spec)
        return job, (await self.engine.read(loading.read_tasks, col(JobRow.jid) == job.jid))[job.jid]

    def _restore(self, job: Job, stored: loading.StoredTasks, resource: kinds.Job) -> Job:
        job.deleted, job.memo.restored = None, self.farm.now()
        job.describe(resource)
        loading.restore_tasks(self.farm, job, stored)
        jobs.enrol(self.farm, job)
        jobs.await_other_jobs(self.farm, job, already_met=job.spec.after_jobs if job.started else [])
        transitions.resume(self.farm, job)
        self.farm.save(job)
        return job

    async def remove(self, kind: str, name: str, uid: str | None) -> None:
        """Only the resource with this UID goes, never a newer one of the same name."""
        if kind != "Job":
            if (known := self.current(kind, name)) and known.metadata.uid == uid:
                resources.remove(self.farm, kind, name)
        elif (job := self.farm.jobs_by_uid.get(uid or "")) and job.deleted is None:
            if job.spec.spooled and job.failed:
                await self.engine.open(job)  # its clean-up has yet to run
            jobs.delete(self.farm, job)
        self.engine.wake()


def _earlier_jid(resource: kinds.Job) -> int | None:
    jid = str((resource.status and resource.status.jid) or resource.metadata.annotations.get(RESTORES_ANNOTATION, ""))
    return int(jid) if jid.isascii() and jid.isdigit() and len(jid) < 18 else None


def _is_older(resource: Resource, known: Resource) -> bool:
    return resource.metadata.generation < known.metadata.generation
