"""What people ask of the farm, through whichever door. Each request is checked, recorded and made durable."""

import asyncio
import json
import secrets
from collections.abc import Sequence
from typing import Any

from harrow import resources as kinds
from harrow.errors import Conflict, Forbidden, Invalid, NotFound
from harrow.resources import Resource, parse_resource
from harrow.resources.branch import normalise_path
from harrow.resources.common import GROUP, merge_patch
from harrow.resources.job import JobSpec
from harrow_engine.engine import Engine
from harrow_engine.farm import actions, jobs
from harrow_engine.farm.actions import Action
from harrow_engine.graph.nodes import Fragment
from harrow_engine.identity import Principal
from harrow_engine.intake import RESTORES_ANNOTATION, Intake
from harrow_engine.policy import branch_name, is_automatic, subject
from harrow_engine.specs import Specs
from harrow_engine.state.job import Job
from harrow_engine.state.limit import limit_name
from harrow_engine.store import loading, queries

SUBMITTED_ANNOTATION = f"{GROUP}/submitted"  # as opposed to applied: nothing will put this Job back once it is deleted


class Desk:
    def __init__(self, engine: Engine, intake: Intake, specs: Specs) -> None:
        self.engine, self.farm, self.intake, self.specs = engine, engine.farm, intake, specs
        self._restoring = asyncio.Lock()

    # Jobs

    def vet(self, job: kinds.Job, who: Principal) -> kinds.Job:
        """The job as it would be submitted, with its owner filled in."""
        if job.spec.owner not in (None, who.name) and not who.wrangles:
            raise Forbidden(f"spec.owner: only a wrangler or an admin may submit for someone else; you are {who.name}")
        self._check_names(job.spec, None)
        manifest = _as_new(job)
        manifest["spec"]["owner"] = job.spec.owner or who.name
        return kinds.Job.parse(manifest)

    async def submit(self, job: kinds.Job, who: Principal, script: Fragment | None = None) -> Job:
        """A new job, under a suffixed name if its own is taken. With `script`, spec.spooled.graph is filled in here."""
        job = self.vet(job, who)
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
            archived = loading.job_from(row)
            self.check_may_change(archived, who)
            job = kinds.Job.parse(_as_new(archived.resource))
            job.metadata.annotations = archived.resource.metadata.annotations | {RESTORES_ANNOTATION: str(jid)}
            return await self._create_job(job, who, "restore")

    async def _create_job(self, job: kinds.Job, who: Principal, action: str) -> Job:
        may_rename = action == "restore" or SUBMITTED_ANNOTATION in job.metadata.annotations
        stem = (f"{job.name[:240].rstrip('.-')}-" if job.name else job.metadata.generate_name) or "job-"
        while True:
            if not job.name or job.name in self.farm.jobs_by_name:
                job.metadata.name = stem + secrets.token_hex(3)
            try:
                created = await self._take(await self.specs.create(job), who, action)
            except Conflict:
                if not may_rename:
                    raise
                job.metadata.name = None
            else:
                assert created
                return created

    async def act(
        self, job: Job, action: Action, who: Principal, tids: Sequence[int] | None = None, dependants: bool = False
    ) -> int:
        """Returns how many tasks it applied to. Killing a whole job also pauses it."""
        self.check_may_change(job, who)
        self.engine.check_store()
        if action == "kill" and tids is None and job.ended is None:
            await self.edit(job.resource, {"paused": True}, who)
        count = actions.act(self.farm, await self.engine.open(job), action, who.name, tids, dependants)
        await self.engine.commit()
        return count

    def check_may_change(self, job: Job, who: Principal) -> None:
        if job.owner != who.name and not who.wrangles:
            raise Forbidden(f"job {job.jid} is {job.owner}'s; only its owner, a wrangler or an admin may change it")
        if job.locked_by not in ("", who.name) and not who.wrangles:
            raise Forbidden(f"job {job.jid} is locked by {job.locked_by}")

    def _check_names(self, spec: JobSpec, old: JobSpec | None) -> None:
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
        for other in spec.after_jobs:
            if not self.farm.find_job(other) and not (old and other in old.after_jobs):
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
        if (current := self.intake.current(resource.kind, resource.name)) is None:
            if isinstance(resource, kinds.Job):
                await self._add_job(self.vet(resource, who), who)
            else:
                await self._create_policy(resource, who, "create", resource.spec.as_written())
            return True
        wanted = resource.spec.as_written()
        if getattr(current.spec, "paused", False):  # only a manifest that says so undoes someone's pause
            wanted.setdefault("paused", True)
        if isinstance(current, kinds.Job) and current.spec.owner:
            wanted.setdefault("owner", current.spec.owner)
        metadata = {"labels": resource.metadata.labels, "annotations": resource.metadata.annotations}
        await self.edit(current, _difference(current.spec.as_written(), wanted), who, metadata)
        return False

    async def edit(
        self, current: Resource, patch: dict[str, Any], who: Principal, metadata: dict[str, Any] | None = None
    ) -> None:
        """Merge a patch into a spec. Editing a built-in creates its resource."""
        if unknown := patch.keys() - {field.alias for field in type(current.spec).model_fields.values()}:
            raise Invalid(f"spec.{min(unknown)}: unknown field")  # even with null, which would remove nothing
        changes = {"spec": patch, "metadata": {name: value for name, value in (metadata or {}).items() if value}}
        if isinstance(current, kinds.Job):
            self.check_may_change(self.farm.job_with_uid(current.metadata.uid), who)
        wanted = parse_resource(merge_patch(current.manifest(), changes))
        if isinstance(wanted, kinds.Job) and isinstance(current, kinds.Job):
            jobs.check_edit(current.spec, wanted.spec)
            self._check_names(wanted.spec, current.spec)
            if wanted.spec.after_jobs != current.spec.after_jobs:
                jobs.check_no_cycle(self.farm, self.farm.job_with_uid(current.metadata.uid), wanted.spec.after_jobs)
        elif current.metadata.uid is None:
            await self._create_policy(wanted, who, "edit", patch)
            return
        else:
            self._check_policy(wanted)
        # What validation made of the patch, such as a number for "5", is what Kubernetes needs.
        changes["spec"] = _difference(current.spec.as_written(), wanted.spec.as_written())
        if wanted.manifest() != current.manifest():
            self.engine.check_store()
            await self._take(await self.specs.patch(current, changes), who, "edit", _brief(changes["spec"]))

    def _check_policy(self, resource: Resource) -> None:
        self.farm.policy.check(resource)
        holder = self.farm.policy.resource(resource.kind, subject(resource))
        if holder and holder.name != resource.name and not is_automatic(holder):
            raise Conflict(f"spec.path: Branch {holder.name} already describes {subject(resource)}; edit or delete it")

    async def _create_policy(self, resource: Resource, who: Principal, action: str, fields: dict[str, Any]) -> None:
        self.engine.check_store()
        self._check_policy(resource)
        await self._take(await self.specs.create(parse_resource(_as_new(resource))), who, action, _brief(fields))

    async def delete(self, current: Resource, who: Principal) -> None:
        if current.metadata.uid is None:
            raise Conflict(
                f"{current.kind} {subject(current)} is built in, or comes from the settings or a branch below it"
            )
        job = self.farm.job_with_uid(current.metadata.uid) if current.kind == "Job" else None
        if job:
            self.check_may_change(job, who)
        self.engine.check_store()
        await self.specs.delete(current)
        await self.intake.remove(current.kind, current.name, current.metadata.uid)
        self.farm.record(job, who.name, "delete", "" if job else f"{current.kind} {subject(current)}")
        await self.engine.commit()

    async def _take(self, resource: Resource, who: Principal, action: str, detail: str = "") -> Job | None:
        job = await self.intake.accept(resource)
        self.farm.record(
            job, who.name, action, detail if job else f"{resource.kind} {subject(resource)} {detail}".strip()
        )
        await self.engine.commit()
        return job


def _brief(fields: dict[str, Any]) -> str:
    return json.dumps(fields, ensure_ascii=False)[:1000]


def _as_new(resource: Resource) -> dict[str, Any]:
    """Without what belonged to an earlier life of the resource."""
    past = dict.fromkeys(["uid", "generation", "resourceVersion", "creationTimestamp", "namespace"])
    ours = dict.fromkeys([RESTORES_ANNOTATION, SUBMITTED_ANNOTATION])
    annotations = {"annotations": ours} if resource.metadata.annotations else {}
    manifest: dict[str, Any] = merge_patch(resource.manifest(), {"metadata": past | annotations})
    return manifest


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
