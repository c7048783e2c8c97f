"""Serves the folders of the site's URL map, such as previews, or logs in a layout of the site's own."""

import mimetypes

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse

from harrow.errors import Forbidden, NotFound
from harrow_api.services import services_of
from harrow_api.tractor.admission.access import Spooler, marks

router = APIRouter(include_in_schema=False)

# Jobs write these files, and they share an origin with the dashboard.
_HEADERS = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox"}


@router.get("/tractor/{rest:path}")
def mapped_file(request: Request, who: Spooler) -> FileResponse:
    settings, path = services_of(request).farm.settings, request.scope["path"]
    if marks(who) and not path.startswith("/tractor/cmd-logs/"):
        raise Forbidden("without credentials, only /tractor/cmd-logs/ is served")
    missing = NotFound("tractor.urlMap has no such file")
    mapping = next((mapping for mapping in settings.tractor.url_map if path.startswith(mapping.prefix)), None)
    if mapping is None or ".." in path.split("/"):  # a trusted network may not climb out of cmd-logs
        raise missing
    data = settings.storage.folder().resolve()
    try:
        folder = (data / mapping.folder).resolve()
        file = (folder / path.removeprefix(mapping.prefix).lstrip("/")).resolve()
        # The tokens and the store lie directly in the data folder.
        if not file.is_relative_to(folder) or file.parent == data or not file.is_file():
            raise missing
        file.open("rb").close()
    except (OSError, ValueError, RuntimeError):
        raise missing from None
    types = {".log": "text/plain"} | {suffix.lower(): kind for suffix, kind in settings.tractor.content_types.items()}
    kind = types.get(file.suffix.lower()) or mimetypes.guess_type(file.name)[0] or "application/octet-stream"
    return FileResponse(file, media_type=kind, headers=_HEADERS)
