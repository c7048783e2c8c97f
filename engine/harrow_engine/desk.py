"""What people ask of the farm, through whichever door. Each request is checked, recorded and made durable."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from harrow import resources as kinds
from harrow.errors import Conflict, Forbidden, HarrowError, Invalid, NotFound
from harrow.resources import Resource, parse_resource
from harrow.resources.branch import normalise_path
from harrow.resources.common import Metadata, merge_patch
from harrow.resources.job import JobSpec, check_owner
from harrow_engine.engine import Engine
from harrow_engine.farm import actions, faults, jobs
from harrow_engine.farm.actions import Action
from harrow_engine.graph.nodes import Fragment
from harrow_engine.identity import Principal
from harrow_engine.intake import RESTORES_ANNOTATION, Intake
from harrow_engine.policy import branch_name, is_automatic, subject
from harrow_engine.restoring import restore, revise
from harrow_engine.specs import Specs
from harrow_engine.state.branch import paths_down_to
from harrow_engine.state.job import Job
from harrow_engine.state.limit import limit_name
from harrow_engine.state.summary import SUBMITTED_ANNOTATION
from harrow_engine.store import queries, reading

R = TypeVar("R", bound=Resource)


class Desk:
    def __init__(self, engine: Engine, intake: Intake, specs: Specs) -> None:
        self.engine, self.farm, self.intake, self.jobs, self.specs = engine, engine.farm, intake, intake.jobs, specs
        self._restoring = asyncio.Lock()

    # Jobs

    async def vet(self, job: kinds.Job, who: Principal) -> kinds.Job:
        """The job as it would be submitted, with its owner filled in."""
        if job.spec.owner not in (None, who.name) and not who.wrangles:
            raise Forbidden(f"spec.owner: only a wrangler or an admin may submit for someone else; you are {who.name}")
        await self._check_names(job.spec, None)
        try:
            check_owner(owner := job.spec.owner or who.name)
        except Invalid as error:
            raise Invalid(f"spec.owner: {error}") from None
        return _as_new(job).model_copy(update={"spec": job.spec.model_copy(update={"owner": owner})})

    async def submit(self, job: kinds.Job, who: Principal, script: Fragment | None = None) -> Job:
        """A new job, under a suffixed name if its own is taken. With `script`, spec.spooled.graph is filled in here."""
        job = await self.vet(job, who)
        job.metadata.annotations = job.metadata.annotations | {SUBMITTED_ANNOTATION: "true"}
        return await self._add_job(job, who, script)

    async def _add_job(self, job: kinds.Job, who: Principal, script: Fragment | None = None) -> Job:
        if job.spec.spooled and script is None:
            raise Invalid("spec.spooled: only Harrow sets this; submit the script itself")
        self.engine.check_store()
        if script is None:
            return await self._create_job(job, who, "submit")
        assert job.spec.spooled
        job.spec.spooled.graph = await self.intake.store_script(script)
        try:
            return await self._create_job(job, who, "submit")
        finally:
            del self.intake.fresh_scripts[job.spec.spooled.graph]

    async def restore(self, jid: int, who: Principal) -> Job:
        """Bring a deleted job back, with its jid, its tasks and its logs."""
        async with self._restoring:  # or a second call would replace what the first has brought back
            row = await self.engine.read(queries.job_row, jid)
            if row is None or row.deleted is None:
                raise NotFound(f"there is no deleted job {jid}")
            if row.live:
                raise Conflict(f"job {jid} is still stopping its tasks")
            deleted = await asyncio.to_thread(reading.job_from, row)
            self.check_may_change(deleted, who)
            if deleted.fault:
                raise Conflict(f"job {jid} cannot be restored: {deleted.fault}")
            return await self._create_job(_successor(deleted), who, "restore")

    async def _create_job(self, job: kinds.Job, who: Principal, action: str, returning: Job | None = None) -> Job:
        may_rename = action != "submit" or SUBMITTED_ANNOTATION in job.metadata.annotations
        stem = (f"{job.name[:240].rstrip('.-')}-" if job.name else job.metadata.generate_name) or "job-"
        known = self.farm.index.tree.branches
        new_branches = [path for path in paths_down_to(normalise_path(job.spec.branch)) if path not in known]

        async def create() -> Resource:
            if await self.jobs.named(job.name) not in (None, returning):
                raise _Taken(f"Job {job.name} exists")
            try:
                return await self.specs.create(job)
            except Conflict as error:
                raise _Taken(str(error)) from None

        async def undo(created: Resource) -> None:
            if not returning:
                await self._remove(created)
                await self._remove_unused(new_branches)

        while True:
            job.metadata.name = job.name or stem + secrets.token_hex(3)
            try:
                created = await self._write(job, create, undo, who, action)
            except _Taken:
                if not may_rename:
                    raise
                job.metadata.name = None
            else:
                assert created
                return created

    async def _remove_unused(self, paths: list[str]) -> None:
        """Remove the branches that were made for a job which did not stay."""
        for path in reversed(paths):
            self.farm.index.refresh()
            branch, resource = self.farm.index.tree.branches.get(path), self.farm.policy.resource("Branch", path)
            if branch and resource and is_automatic(resource) and not (branch.jobs or branch.children):
                await self._remove(resource)

    async def _return_to_cluster(self, job: Job, who: Principal) -> None:
        """Give a job a Job again, if Harrow took its last one out of Kubernetes."""
        async with self._restoring:
            if job.memo.left_cluster:
                await self.specs.delete(job.resource)  # in case it has not quite gone yet
                await self._create_job(_successor(job), who, "return", returning=job)

    async def act(
        self, job: Job, action: Action, who: Principal, tids: Iterable[int] | None = None, dependants: bool = False
    ) -> int:
        """Returns how many tasks it applied to. Killing a whole job also pauses it."""
        self.check_may_change(self.jobs.hold(job), who)
        self.engine.check_store()
        if action == "kill" and tids is None and job.ended is None:
            await self.edit(job.resource, {"paused": True}, who)
        async with self.intake.action_lock(job):
            if job.memo.left_cluster:
                await self._return_to_cluster(job, who)
            await self.intake.recovery.mend(job)
            await self.engine.until(job, lambda: not job.acting, None)  # one that a restart cut short
            await self.jobs.open(job)
            if job.fault:
                raise Conflict(f"job {job.jid} is set aside: {job.fault}")
            with faults.boundary(self.farm, job, may_refuse=True):
                acting = actions.act(self.farm, job, action, who.name, tids, dependants)
            self.engine.wake()
            await self.engine.until(job, lambda: job.acting is not acting, None)
        await self.engine.commit()
        if not acting.done:
            raise Conflict(f"the {action} was cut short: {self.jobs.hold(job).fault or 'the job was loaded again'}")
        return acting.count

    async def open_to_change(self, job: Job) -> Job:
        """Return a job with its tasks. One that is set aside is loaded again first."""
        await self.intake.recovery.mend(job)
        return await self.jobs.open(job)

    def check_may_change(self, job: Job, who: Principal) -> None:
        if job.owner != who.name and not who.wrangles:
            raise Forbidden(f"job {job.jid} is {job.owner}'s; only its owner, a wrangler or an admin may change it")
        if job.locked_by not in ("", who.name) and not who.wrangles:
            raise Forbidden(f"job {job.jid} is locked by {job.locked_by}")

    async def _check_names(self, spec: JobSpec, old: JobSpec | None) -> None:
        """Refuse what would only wait. What a job already named is let be, so that it can still be edited."""
        policy = self.farm.policy
        for field, known in ("tier", policy.tiers), ("pool", policy.pools):
            if (name := getattr(spec, field)) not in known and name != getattr(old, field, None):
                raise Invalid(f"spec.{field}: there is no {field} {name}; there are {', '.join(sorted(known)[:20])}")
        if spec.spooled:
            return
        before = {name for _, name in _limits_named(old)} if old else set()
        for field, name in _limits_named(spec):
            if limit_name(name) not in policy.limits and name not in before:
                raise Invalid(f"spec.{field}: there is no limit {name}; create the Limit first")
        await self.jobs.recall(spec.after_jobs)
        for other in [it for it in spec.after_jobs if not self.farm.find_job(it)]:
            if not (old and other in old.after_jobs):
                raise Invalid(f"spec.afterJobs: there is no job {other}")

    # Any kind

    def find(self, kind: str, name: str) -> Resource:
        """A tier, pool, limit or branch, the last also by path. A built-in one has no UID."""
        policy = self.farm.policy
        key = normalise_path(name) if kind == "Branch" and name.startswith("/") else name
        if resource := policy.resources[kind].get(name) or policy.resource(kind, key):
            return resource
        self.farm.index.refresh()
        paths = self.farm.index.tree.branches if kind == "Branch" else {}
        path = key if key in paths else next((path for path in paths if name == branch_name(path)), None)
        if path:
            return parse_resource({"kind": kind, "metadata": {"name": branch_name(path)}, "spec": {"path": path}})
        if name in policy.specs[kind]:
            return parse_resource({"kind": kind, "metadata": {"name": name}})
        raise NotFound(f"there is no {kind.lower()} {name}")

    async def apply(self, resource: Resource, who: Principal) -> bool:
        """Make a resource's spec exactly this. Returns whether it was created."""
        if not resource.name:
            raise Invalid("metadata.name: applying takes a name")
        if isinstance(resource, kinds.Job):
            await self.jobs.named(resource.name)
        if (current := self.intake.current(resource.kind, resource.name)) is None:
            if isinstance(resource, kinds.Job):
                await self._add_job(await self.vet(resource, who), who)
            else:
                await self._create_policy(resource, who, "create", resource.spec.as_written())
            return True
        wanted, present = await asyncio.to_thread(lambda: (resource.spec.as_written(), current.spec.as_written()))
        if getattr(current.spec, "paused", False):  # only a manifest that says so undoes someone's pause
            wanted.setdefault("paused", True)
        if isinstance(current, kinds.Job) and current.spec.owner:
            wanted.setdefault("owner", current.spec.owner)
        # Whoever applies a job would apply it again if it went, so it no longer counts as submitted.
        submitted = {SUBMITTED_ANNOTATION} & {*resource.metadata.annotations, *current.metadata.annotations}
        annotations = resource.metadata.annotations | dict.fromkeys(submitted)
        metadata = {"labels": resource.metadata.labels, "annotations": annotations}
        await self.edit(current, _difference(present, wanted), who, metadata)
        return False

    async def edit(
        self, current: Resource, patch: dict[str, Any], who: Principal, metadata: dict[str, Any] | None = None
    ) -> None:
        """Merge a patch into a spec. Editing a built-in creates its resource."""
        if unknown := patch.keys() - {field.alias for field in type(current.spec).model_fields.values()}:
            raise Invalid(f"spec.{min(unknown)}: unknown field")  # even with null, which would remove nothing
        changes = {"spec": patch, "metadata": {name: value for name, value in (metadata or {}).items() if value}}
        job = await self._job_of(current)
        if job:
            self.check_may_change(job, who)
        # What validation made of the patch, such as a number for "5", is what Kubernetes needs.
        wanted, changes["spec"], back = await asyncio.to_thread(_edited, current, changes)
        if job and isinstance(wanted, kinds.Job):
            await self._check_names(wanted.spec, job.spec)
            if wanted.spec.after_jobs != job.spec.after_jobs:
                jobs.check_no_cycle(self.farm, job, wanted.spec.after_jobs)
        elif current.metadata.uid is None:
            await self._create_policy(wanted, who, "edit", patch)
            return
        else:
            await self._check_policy(wanted)
        is_aside = job.fault if job else (current.kind, subject(current)) in self.farm.policy.faults
        if not (changes["spec"] or back["metadata"] or is_aside):
            return
        self.engine.check_store()
        if job and job.memo.left_cluster:
            await self._return_to_cluster(job, who)
            current = job.resource

        async def undo(edited: Resource) -> None:
            await self.intake.accept(await self.specs.patch(edited, back))

        detail = await asyncio.to_thread(_brief, changes["spec"]) if "steps" in patch else _brief(changes["spec"])
        await self._write(current, partial(self.specs.patch, current, changes), undo, who, "edit", detail)
        if job and job.fault:  # nothing in it has changed, but its cause may have gone
            await self.intake.recovery.mend(job)

    async def _job_of(self, resource: Resource) -> Job | None:
        if resource.kind != "Job":
            return None
        if (job := await self.jobs.named(resource.name)) and job.uid == resource.metadata.uid:
            return job
        raise NotFound("the job has been deleted")

    async def _check_policy(self, resource: Resource) -> None:
        if resource.kind == "Pool":  # its template may be large
            await asyncio.to_thread(self.farm.policy.check, resource)
        self.farm.policy.check(resource)
        holder = self.farm.policy.resource(resource.kind, subject(resource))
        if holder and holder.name != resource.name and not is_automatic(holder):
            raise Conflict(f"spec.path: Branch {holder.name} already describes {subject(resource)}; edit or delete it")

    async def _create_policy(self, resource: Resource, who: Principal, action: str, fields: dict[str, Any]) -> None:
        self.engine.check_store()
        await self._check_policy(resource)
        await self._write(
            resource, partial(self.specs.create, _as_new(resource)), self._remove, who, action, _brief(fields)
        )

    async def delete(self, current: Resource, who: Principal) -> None:
        if current.metadata.uid is None:
            raise Conflict(
                f"{current.kind} {subject(current)} is built in, or comes from the settings or a branch below it"
            )
        if job := await self._job_of(current):
            self.check_may_change(job, who)
        self.engine.check_store()
        async with self.intake.lock(current.kind, current.name):
            await self._remove(current)
        self.farm.record(job, who.name, "delete", "" if job else f"{current.kind} {subject(current)}")
        await self.engine.commit()

    async def _remove(self, resource: Resource) -> None:
        await self.specs.delete(resource)
        await self.intake.remove(resource.kind, resource.name, resource.metadata.uid)

    async def _write(
        self,
        resource: Resource,
        write: Callable[[], Awaitable[Resource]],
        undo: Callable[[Resource], Awaitable[None]],
        who: Principal,
        action: str,
        detail: str = "",
    ) -> Job | None:
        """Write a spec, bring it into force and make that durable. If a later step fails, the write is undone."""
        lock, written = self.intake.lock(resource.kind, resource.name), None
        try:
            async with lock:
                written = await write()
                job = await self.intake.accept(written)
            about = detail if job else f"{written.kind} {subject(written)} {detail}".strip()
            self.farm.record(job, who.name, action, about)
            await self.engine.commit()
        except HarrowError:
            if written:
                with suppress(HarrowError):
                    async with lock:
                        await undo(written)
                    await self.engine.commit()
            raise
        return job


class _Taken(Conflict):
    """Another job has the name."""


def _brief(fields: dict[str, Any]) -> str:
    return json.dumps(fields, ensure_ascii=False)[:1000]


def _edited(current: Resource, changes: dict[str, Any]) -> tuple[Resource, dict[str, Any], dict[str, Any]]:
    """Return the resource as a patch leaves it, the patch to its spec as validation reads it, and the patch back."""
    before = current.manifest()
    wanted = revise(current, merge_patch(before, changes))
    if isinstance(current, kinds.Job) and isinstance(wanted, kinds.Job):
        jobs.check_edit(current.spec, wanted.spec)
    after = wanted.manifest()
    back = {part: _difference(after[part], before[part]) for part in ("metadata", "spec")}
    return wanted, _difference(before["spec"], after["spec"]), back


def _as_new(resource: R) -> R:
    """Without what belonged to an earlier life of the resource."""
    past = dict.fromkeys(["uid", "generation", "resourceVersion", "creationTimestamp", "namespace"])
    ours = dict.fromkeys([RESTORES_ANNOTATION, SUBMITTED_ANNOTATION])
    annotations = {"annotations": ours} if resource.metadata.annotations else {}
    metadata = restore(Metadata, merge_patch(resource.metadata.as_written(), past | annotations))
    return resource.model_copy(update={"metadata": metadata, "status": None})


def _successor(job: Job) -> kinds.Job:
    """Return a new Job that takes up an earlier one's jid, tasks and logs."""
    successor = _as_new(job.resource)
    successor.metadata.annotations = job.resource.metadata.annotations | {RESTORES_ANNOTATION: str(job.jid)}
    return successor


def _limits_named(spec: JobSpec) -> list[tuple[str, str]]:
    in_steps = [(f"steps[{number}].limits", name) for number, step in enumerate(spec.steps) for name in step.limits]
    return [*(("limits", name) for name in spec.limits), *in_steps]


def _difference(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The merge patch that turns one into the other."""
    patch: dict[str, Any] = dict.fromkeys(old.keys() - new.keys())
    for name, value in new.items():
        if value != old.get(name):
            both_objects = isinstance(value, dict) and isinstance(old.get(name), dict)
            patch[name] = _difference(old[name], value) if both_objects else value
    return patch
