"""Job filters that each person saves under a name."""

from typing import Annotated

from fastapi import APIRouter, Path, Request

from harrow import replies
from harrow.errors import Conflict, NotFound, TooLarge
from harrow_api.access import User
from harrow_api.native.listing import JobFilter
from harrow_api.services import services_of

router = APIRouter(prefix="/filters", tags=["filters"])

MAX_FILTERS = 100
MAX_FILTER_CHARACTERS = 8192
_KIND = "saved filters"

FilterName = Annotated[str, Path(max_length=80, pattern=r"^[^\x00-\x1f]+$")]


@router.get("")
async def list_filters(request: Request, who: User) -> replies.Page[replies.SavedFilter]:
    saved = services_of(request).farm.documents[_KIND].get(who.name, {})
    return {"items": [{"name": name, "query": saved[name]} for name in sorted(saved)], "next": None}


@router.put("/{name:path}")
async def save_filter(request: Request, name: FilterName, query: JobFilter, who: User) -> replies.SavedFilter:
    services = services_of(request)
    services.engine.check_store()
    saved = services.farm.documents[_KIND].get(who.name, {}) | {name: query.as_written()}
    if len(saved) > MAX_FILTERS:
        raise Conflict(f"you have {MAX_FILTERS} saved filters; remove one first")
    if len(str(saved[name])) > MAX_FILTER_CHARACTERS:
        raise TooLarge(f"a filter may have {MAX_FILTER_CHARACTERS} characters")
    services.farm.remember(_KIND, who.name, saved)
    await services.engine.commit()
    return {"name": name, "query": saved[name]}


@router.delete("/{name:path}", status_code=204)
async def remove_filter(request: Request, name: FilterName, who: User) -> None:
    services = services_of(request)
    services.engine.check_store()
    saved = dict(services.farm.documents[_KIND].get(who.name, {}))
    if saved.pop(name, None) is None:
        raise NotFound(f"you have no filter named {name}")
    services.farm.remember(_KIND, who.name, saved or None)
    await services.engine.commit()
