"""Thumbnails of the images that finished tasks wrote."""

import asyncio
import os
import stat
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from harrow import replies
from harrow.errors import Forbidden, NotFound, Unavailable
from harrow_api.access import USERS
from harrow_api.guards import waits_on_purpose
from harrow_api.native.image_reader import make_thumbnail
from harrow_api.native.listing import After, paged_tids
from harrow_api.services import services_of
from harrow_engine.farm import actions
from harrow_engine.farm.farm import Farm
from harrow_engine.graph.tasks import DONE
from harrow_engine.own_process import in_own_process
from harrow_engine.state.job import Job

router = APIRouter(prefix="/jobs/{job}", dependencies=[USERS], tags=["tasks"])

SUFFIXES = (".exr", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".dpx", ".tga", ".hdr")
AT_ONCE = 2
SECONDS = 60  # with the wait for a turn
KEPT = 1000


def pictured_steps(farm: Farm, job: Job) -> list[int]:
    if not farm.settings.storage.preview_folders:
        return []
    steps = enumerate(job.spec.steps)
    return [number for number, step in steps if any(path.lower().endswith(SUFFIXES) for path in step.outputs)]


def _finished_outputs(job: Job, tid: int) -> list[str]:
    return job.outputs(tid, job.commands(tid)[0]) if job.tasks.step(tid) and job.tasks.states[tid] == DONE else []


def images_of(farm: Farm, job: Job, tid: int) -> list[replies.Image]:
    if not farm.settings.storage.preview_folders:
        return []
    route, attempt = f"/api/v1/jobs/{job.jid}/tasks/{tid}/thumbnails", job.tasks.attempts[tid]
    return [
        {"tid": tid, "path": path, "thumbnail": f"{route}/{number}?attempt={attempt}"}
        for number, path in enumerate(_finished_outputs(job, tid))
        if path.lower().endswith(SUFFIXES)
    ]


@router.get("/images")
async def list_images(
    request: Request, job: str, after: After = 0, limit: Annotated[int, Query(ge=1, le=100)] = 24
) -> replies.Page[replies.Image]:
    """The first image of each finished task."""
    services = services_of(request)
    found = await services.jobs.open(job)
    stretches = (found.tasks.steps[number].tids for number in pictured_steps(services.farm, found))
    done = (tid for tids in stretches for tid in found.tasks.each(DONE, range(max(tids.start, after + 1), tids.stop)))
    page, following = paged_tids(done, limit)
    return {"items": [image for tid in page for image in images_of(services.farm, found, tid)[:1]], "next": following}


def _locate(path: str, folders: list[str]) -> tuple[Path, Path, tuple[int, int]]:
    """The listed folder, the real path, and the file's version. It tells nothing of what lies outside the folders."""
    real = Path(os.path.realpath(path))
    folder = next(filter(real.is_relative_to, (Path(os.path.realpath(it)) for it in folders if it)), None)
    if not (folder and os.path.isabs(path) and real.suffix.lower() in SUFFIXES):
        raise Forbidden(f"{path} is not an image under a folder in the setting storage.previewFolders")
    try:
        facts = real.stat()
    except OSError as error:
        raise NotFound(f"the server cannot read {path}: {error.strerror}") from None
    if not stat.S_ISREG(facts.st_mode):
        raise NotFound(f"{path} is not a file")
    return folder, real, (facts.st_mtime_ns, facts.st_size)


class Thumbnails:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._made: dict[tuple[Path, tuple[int, int]], bytes] = {}  # oldest first

    async def of(self, path: str, folders: list[str]) -> bytes:
        await self._turns.acquire()
        # The turn lasts until the work ends, whoever still waits, so a hung file server holds few threads.
        work = asyncio.ensure_future(self._make(path, folders))
        work.add_done_callback(lambda _: self._turns.release())
        return await asyncio.shield(work)

    async def _make(self, path: str, folders: list[str]) -> bytes:
        folder, real, version = await asyncio.to_thread(_locate, path, folders)
        if (real, version) not in self._made:
            if not find_spec("OpenImageIO"):
                raise Unavailable("thumbnails need OpenImageIO: install Harrow with the extra [thumbnails]")
            self._made[real, version] = await asyncio.wait_for(in_own_process(make_thumbnail, folder, real), SECONDS)
            if len(self._made) > KEPT:
                del self._made[next(iter(self._made))]
        return self._made[real, version]


@router.get("/tasks/{tid}/thumbnails/{number}", response_class=Response)
async def get_thumbnail(request: Request, job: str, tid: int, number: int) -> Response:
    """A JPEG of one of a finished task's outputs, which are numbered from 0."""
    services = services_of(request)
    waits_on_purpose(request.scope)
    found = await services.jobs.open(job)
    actions.check_task(found, tid)
    outputs = _finished_outputs(found, tid)
    if not 0 <= number < len(outputs):
        raise NotFound(f"task {tid} has no finished output {number}")
    path = os.path.join(found.spec.working_dir or "", outputs[number])
    try:
        async with asyncio.timeout(SECONDS):
            jpeg = await request.app.state.thumbnails.of(path, services.farm.settings.storage.preview_folders)
    except TimeoutError:
        raise Unavailable(f"no thumbnail of {path} could be made in {SECONDS} s") from None
    return Response(jpeg, headers={"X-Content-Type-Options": "nosniff"}, media_type="image/jpeg")
