"""Serves static/. The files hold nothing of the farm's, so anyone may have them."""

import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from harrow.errors import NotFound
from harrow_api.access import ANYONE

router = APIRouter(dependencies=[ANYONE], include_in_schema=False)

_FOLDER = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    # With trusted types required and none allowed, the browser refuses to parse any string as markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    """The content and tag of each. A request only ever picks from these, and never names a path."""
    paths = [path for path in _FOLDER.rglob("*") if path.suffix in _TYPES]
    contents = {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in paths}
    return {name: (content, f'"{hashlib.sha256(content).hexdigest()[:16]}"') for name, content in contents.items()}


@router.get("/dashboard/{name:path}")
async def get_file(request: Request, name: str) -> Response:
    if name not in _files():
        raise NotFound("the dashboard has no such file; it is at /")
    content, tag = _files()[name]
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=304, headers=_HEADERS | {"ETag": tag})
    return Response(content, headers=_HEADERS | {"ETag": tag}, media_type=_TYPES[Path(name).suffix])


@router.get("/")
async def get_page(request: Request) -> Response:
    return await get_file(request, "index.html")


@router.get("/tractor/dashboard")
@router.get("/tractor/dashboard/")
@router.get("/tractor/tv")
@router.get("/tractor/tv/")
async def follow_tractor_link() -> Response:
    """The browser keeps a fragment such as #jid=7, and the page understands it."""
    return RedirectResponse("/")
