"""Task logs, at the URL that Tractor uses."""

import os
import re
from collections.abc import Iterator
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from harrow.errors import NotFound
from harrow.resources.job import check_owner
from harrow_api.guards import waits_on_purpose
from harrow_api.services import services_of
from harrow_api.tractor.admission.access import SPOOLERS
from harrow_engine.state.job import Job

BLOCK_BYTES = 2**20
_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")
# A log is whatever a command printed, so no browser may take it for a page.
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "Accept-Ranges": "bytes",
    "Content-Security-Policy": "sandbox",
}

router = APIRouter(tags=["logs"])


def log_url(job: Job, tid: int) -> str:
    return f"/tractor/cmd-logs/{quote(job.owner, safe='')}/J{job.jid}/T{tid}.log"


@router.get("/tractor/cmd-logs/{owner}/J{jid}/T{tid}.log", dependencies=[SPOOLERS], response_class=Response)
async def read_log(
    request: Request, owner: str, jid: Annotated[int, Path(ge=1, le=2**62)], tid: Annotated[int, Path(ge=0, le=2**31)]
) -> Response:
    """Every attempt's output so far. It takes one `Range`; a range that starts at the end gives 416."""
    services = services_of(request)
    waits_on_purpose(request.scope)
    check_owner(owner)
    path = services.engine.logs.path(owner, jid, tid)
    size = await run_in_threadpool(lambda: os.path.getsize(path) if os.path.isfile(path) else None)
    if size is None:
        job = await services.jobs.find(jid)
        if not job or (job.jid, job.owner) != (jid, owner) or tid > sum(job.counts):
            raise NotFound(f"there is no log for task {tid} of {owner}'s job {jid}")
        size = 0  # it has printed nothing yet
    start, stop, status, headers = 0, size, 200, _HEADERS
    if (asked := _RANGE.fullmatch(request.headers.get("range", ""))) and (asked[1] or asked[2]):
        start = int(asked[1]) if asked[1] else max(0, size - int(asked[2]))
        stop = min(size, int(asked[2]) + 1) if asked[1] and asked[2] else size
        if start >= stop:
            return Response(status_code=416, headers=headers | {"Content-Range": f"bytes */{size}"})
        status, headers = 206, headers | {"Content-Range": f"bytes {start}-{stop - 1}/{size}"}
    headers = headers | {"Content-Length": str(stop - start)}
    kind = services.farm.settings.tractor.content_types.get(".log", "text/plain; charset=utf-8")
    return StreamingResponse(_blocks(path, start, stop) if size else [], status, headers, kind)


def _blocks(path: str, start: int, stop: int) -> Iterator[bytes]:
    """The file grows meanwhile, and the reply must not."""
    with open(path, "rb") as file:
        for offset in range(start, stop, BLOCK_BYTES):
            yield os.pread(file.fileno(), min(BLOCK_BYTES, stop - offset), offset)
