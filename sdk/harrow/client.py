"""The Python client. A job is given by its jid or its name, and replies are the API's own, as plain dicts."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar
from urllib.parse import quote

from harrow.connection import Connection
from harrow.errors import HarrowError, Invalid, Unavailable

if TYPE_CHECKING:
    from harrow import replies
    from harrow.replies import Forecast, Manifest
    from harrow.resources import Job, Resource

T = TypeVar("T")
Kind = Literal["job", "pool", "branch", "tier", "limit"]
Action = Literal["retry", "skip", "kill", "requeue"]

PLURALS = {"job": "jobs", "pool": "pools", "branch": "branches", "tier": "tiers", "limit": "limits"}
LOG_BLOCK_BYTES = 4 * 2**20
POLL_SECONDS = 0.25
SLOW_SECONDS = 600  # to read a script of a million tasks, or to forecast a large farm


def has_ended(job: Manifest) -> bool:
    return job["status"]["phase"] in ("Succeeded", "Failed")


class Client:
    """The farm at `url`. By default the first three come from HARROW_URL, HARROW_TOKEN and HARROW_CA_FILE.

    `wait`, `watch` and `log` outlast a server that is away for up to `patience` seconds.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, ca_file: str | None = None, patience: float = 600
    ) -> None:
        self._connection = Connection(
            (url or os.environ.get("HARROW_URL", "")).strip(),
            (token or os.environ.get("HARROW_TOKEN", "")).strip(),
            ca_file or os.environ.get("HARROW_CA_FILE", ""),
        )
        self.patience = patience

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    # Submitting

    def submit(self, job: Job | Manifest, *, dry_run: bool = False) -> Manifest:
        """A new job, with `status.jid`. If its name is taken, it gets a suffix. A dry run only checks it."""
        return self._manifest("POST", "jobs", body=_plain(job), dryRun=dry_run)

    def submit_script(
        self,
        script: bytes,
        *,
        cwd: str = "",
        file: str = "",
        name: str = "",
        spec: dict[str, Any] | None = None,
        dry_run: bool = False,
    ) -> Manifest:
        """A new job from a Tractor script. `cwd` holds where the script is silent; the fields in `spec` beat it."""
        query = {"cwd": cwd, "file": file, "name": name, "spec": json.dumps(spec or {}), "dryRun": dry_run}
        return self._manifest("POST", "scripts", body=script, extra=SLOW_SECONDS, **query)

    def apply(self, resource: Resource | Manifest) -> Manifest:
        """Create the resource of this kind and name, or give it this spec."""
        manifest = _plain(resource)
        name = manifest.get("metadata", {}).get("name")
        if not name:
            raise Invalid("metadata.name: applying takes a name")
        return self._manifest("PUT", _plural(manifest.get("kind", "")), name, body=manifest)

    # Reading

    def job(self, job: int | str, *, wait: float = 0) -> Manifest:
        """With `wait`, as soon as it has ended, or after so many seconds."""
        return self._manifest("GET", "jobs", job, extra=wait, wait=wait or None)

    def jobs(
        self,
        *,
        owner: str | None = None,
        tier: str | None = None,
        pool: str | None = None,
        branch: str | None = None,
        phase: Iterable[str] | str | None = None,
        search: str | None = None,
        errors: bool = False,
        sort: str = "jid",
        descending: bool = False,
        page: int = 500,
    ) -> Iterator[Manifest]:
        """Fetched as they are used, `page` at a time. Make a list of them before changing what they are chosen by."""
        phases = phase if phase is None or isinstance(phase, str) else list(phase)
        chosen = {"owner": owner, "tier": tier, "pool": pool, "branch": branch, "phase": phases, "search": search}
        return self.pages("jobs", **chosen, errors=errors, sort=sort, descending=descending, limit=page)

    def tasks(
        self, job: int | str, *, state: replies.TaskState | None = None, page: int = 1000
    ) -> Iterator[replies.Task]:
        return self.pages("jobs", job, "tasks", state=state, limit=page)

    def task(self, job: int | str, tid: int) -> replies.TaskDetails:
        task: replies.TaskDetails = self.call("GET", "jobs", job, "tasks", tid)
        return task

    def why(self, job: int | str) -> list[replies.Obstacle]:
        """What keeps the job's tasks from starting, and what would remove each obstacle."""
        return list(self.call("GET", "jobs", job, "why")["obstacles"])

    def errors(self, job: int | str) -> replies.Errors:
        """Its failed tasks, grouped by cause."""
        errors: replies.Errors = self.call("GET", "jobs", job, "errors")
        return errors

    def forecast(self, job: int | str | None = None, *, changes: Iterable[Resource | Manifest] = ()) -> Forecast:
        """When unfinished jobs will start and end. With `changes`, as if those were applied; nothing is changed."""
        body = {"changes": manifests} if (manifests := list(map(_plain, changes))) else None
        forecast: Forecast = self.call("POST" if body else "GET", "forecast", body=body, extra=SLOW_SECONDS, job=job)
        return forecast

    def events(self, job: int | str | None = None, *, latest: int = 10_000) -> Iterator[replies.Event]:
        """Who did what to a job, or else to the farm, oldest first."""
        return self.pages(*(() if job is None else ("jobs", job)), "events", limit=latest)

    def get(self, kind: Kind, name: int | str) -> Manifest:
        """A branch also goes by its path."""
        return self._manifest("GET", _plural(kind), name)

    def all(self, kind: Kind) -> Iterator[Manifest]:
        return self.pages(_plural(kind))

    def blades(
        self,
        *,
        pool: str | None = None,
        state: replies.BladeState | None = None,
        search: str | None = None,
        page: int = 500,
    ) -> Iterator[replies.Blade]:
        return self.pages("blades", pool=pool, state=state, search=search, limit=page)

    def blade(self, name: str) -> replies.Blade:
        blade: replies.Blade = self.call("GET", "blades", name)
        return blade

    def hosts(self) -> Iterator[replies.Host]:
        return self.pages("hosts")

    # Watching

    def wait(self, job: int | str, *, timeout: float | None = None) -> Manifest:
        """The job, once it has succeeded or failed. Raises TimeoutError after `timeout` seconds."""
        # A first plain look pins a name to its jid, and tells a wrong address from a server that goes away later.
        look_first = isinstance(job, str) or not self._connection.has_answered
        *_, last = self._watch(job, 30, timeout, first_wait=0 if look_first else 30)
        return last

    def watch(self, job: int | str, *, every: float = 1, timeout: float | None = None) -> Iterator[Manifest]:
        """The job now, and again whenever a look finds it changed, until it has ended."""
        return self._watch(job, every, timeout, first_wait=0)

    def _watch(self, job: int | str, every: float, timeout: float | None, first_wait: float) -> Iterator[Manifest]:
        deadline = float("inf") if timeout is None else time.monotonic() + timeout

        def look(job: int | str, wait: float) -> Manifest:
            return self.patiently(lambda: self.job(job, wait=max(0, min(wait, deadline - time.monotonic()))), deadline)

        seen = look(job, first_wait)
        jid = seen["status"]["jid"]
        yield seen
        while not has_ended(seen):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {jid} is still {seen['status']['phase']} after {timeout:g} s")
            before, seen = seen, look(jid, every)
            if seen != before:
                yield seen

    def log(self, job: int | str, tid: int, *, follow: bool = False, last_bytes: int = 0) -> Iterator[bytes]:
        """A task's output, in pieces. With `follow`, it goes on until the task can print no more."""
        jid = self.patiently(lambda: self.job(job))["status"]["jid"]
        path = self.patiently(lambda: self.task(jid, tid))["log"]
        position = -last_bytes

        def read() -> bytes:
            nonlocal position
            span = f"{position}" if position < 0 else f"{position}-{position + LOG_BLOCK_BYTES - 1}"
            reply = self._connection.request("GET", path, headers={"Range": f"bytes={span}"})
            if reply.status == 416:
                position = max(position, 0)
                return b""
            position = int(reply.headers["Content-Range"].partition("-")[2].partition("/")[0]) + 1
            return reply.body

        def is_over() -> bool:
            settled = self.task(jid, tid)["state"] not in ("blocked", "ready", "active")
            # Reading the job also waits until what the task printed is on disk.
            return has_ended(self.job(jid)) or settled

        while True:
            over = not follow or self.patiently(is_over)
            while piece := self.patiently(read):
                yield piece
                if len(piece) < LOG_BLOCK_BYTES:
                    break
            if over:
                return
            time.sleep(POLL_SECONDS)

    def patiently(self, read: Callable[[], T], deadline: float = float("inf")) -> T:
        """Repeat a read while the server is away. One that never answered is more likely a wrong address."""
        give_up = None
        while True:
            try:
                return read()
            except Unavailable:
                give_up = give_up or min(deadline, time.monotonic() + self.patience)
                if not self._connection.has_answered or time.monotonic() >= give_up:
                    raise
                time.sleep(POLL_SECONDS)

    # Wrangling

    def edit(self, kind: Kind, name: int | str, spec: dict[str, Any]) -> Manifest:
        """Merge fields, spelled as in a manifest, into a spec. None removes one."""
        return self._manifest("PATCH", _plural(kind), name, body={"spec": spec})

    def pause(self, job: int | str) -> Manifest:
        return self.edit("job", job, {"paused": True})

    def resume(self, job: int | str) -> Manifest:
        return self.edit("job", job, {"paused": False})

    def act(
        self,
        action: Action,
        job: int | str,
        tids: Iterable[int] | None = None,
        *,
        dependants: bool = False,
        only_failed: bool = False,
    ) -> int:
        """Returns how many tasks it applied to.

        Without `tids`, retry and skip mean the failed tasks, and kill and requeue the running ones. Killing a whole job
        also pauses it. `only_failed` passes over the `tids` that are not in error.
        """
        selection = {"tids": None if tids is None else list(tids), "dependants": dependants, "onlyFailed": only_failed}
        return int(self.call("POST", "jobs", job, action, body=selection)["tasks"])

    def approve(self, job: int | str) -> int:
        """Let steps that wait on their scouts run the rest of their frames. Returns how many tasks became ready."""
        return int(self.call("POST", "jobs", job, "approve")["tasks"])

    def delete(self, kind: Kind, name: int | str) -> None:
        self.call("DELETE", _plural(kind), name)

    def deleted_jobs(self) -> Iterator[replies.DeletedJob]:
        """Those that can be brought back, latest first."""
        return self.pages("deleted-jobs")

    def undelete(self, jid: int) -> Manifest:
        """Bring a deleted job back, with its tasks and its logs. What was unfinished goes on."""
        return self._manifest("POST", "deleted-jobs", jid, "undelete")

    def edit_blade(self, name: str, changes: dict[str, Any]) -> replies.Blade:
        """Any of `closed`, `pools`, `excludedPools` and `resetPools`."""
        blade: replies.Blade = self.call("PATCH", "blades", name, body=changes)
        return blade

    def eject_blade(self, name: str) -> None:
        """Stop and requeue everything that it runs."""
        self.call("POST", "blades", name, "eject")

    def edit_host(self, name: str, *, closed: bool) -> None:
        self.call("PATCH", "hosts", name, body={"closed": closed})

    def report_outside_use(self, limit: str, count: int, *, seconds: float = 300) -> Manifest:
        """Say how many of a limit's licences are in use outside the farm. It lapses after `seconds`."""
        return self._manifest("POST", "limits", limit, "outside", body={"count": count, "seconds": seconds})

    # Access

    def whoami(self) -> replies.Identity:
        identity: replies.Identity = self.call("GET", "whoami")
        return identity

    def create_token(self, name: str, *, role: str = "user", user: str | None = None) -> str:
        return str(self.call("POST", "tokens", body={"name": name, "role": role, "user": user})["token"])

    def tokens(self) -> Iterator[replies.Token]:
        return self.pages("tokens")

    def revoke_token(self, name: str) -> None:
        self.call("DELETE", "tokens", name)

    # Any route

    def call(self, method: str, *parts: int | str, body: Any = None, extra: float = 0, **query: Any) -> Any:
        """The JSON reply of /api/v1/PART/PART..., which may take `extra` seconds longer than usual."""
        if any(part in ("", ".", "..") for part in parts):
            raise Invalid("a name may not be empty, or only dots")
        path = "/api/v1/" + "/".join(quote(str(part), safe="", errors="replace") for part in parts)
        reply = self._connection.request(method, path, query, body, extra_seconds=extra)
        try:
            return None if reply.status == 204 else json.loads(reply.body)
        except ValueError:
            raise HarrowError(f"{self._connection.url} does not answer as a farm does; check HARROW_URL") from None

    def _manifest(self, method: str, *parts: int | str, **options: Any) -> Manifest:
        manifest: Manifest = self.call(method, *parts, **options)
        return manifest

    def pages(self, *parts: int | str, **query: Any) -> Iterator[Any]:
        """The items of every page of a list."""
        while True:
            page = self.call("GET", *parts, **query)
            yield from page["items"]
            if page["next"] is None:
                return
            query["after"] = page["next"]


def _plural(kind: str) -> str:
    if kind.lower() not in PLURALS:
        raise Invalid(f"kind: {kind!r} is none of {', '.join(PLURALS)}")
    return PLURALS[kind.lower()]


def _plain(resource: Resource | Manifest) -> Manifest:
    return resource if isinstance(resource, dict) else resource.manifest()
