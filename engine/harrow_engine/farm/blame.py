"""Finds the objects that were being worked on when an error was raised.

They are the arguments of the functions in its traceback. So no function has to remember to say what it is working on,
and none costs more for it. The innermost is the likeliest cause.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from traceback import walk_tb
from typing import TYPE_CHECKING

from harrow.resources import Resource
from harrow.resources.pool import Blades, PoolSpec
from harrow_engine.elastic.sizes import Bucket
from harrow_engine.policy import POLICY_KINDS, subject
from harrow_engine.scheduler.cohorts import Cohort, Lane
from harrow_engine.state.blade import Blade
from harrow_engine.state.branch import Branch
from harrow_engine.state.job import Attempt, Job
from harrow_engine.state.limit import Limit

if TYPE_CHECKING:
    from harrow_engine.farm.farm import Farm

Subject = Job | Blade | tuple[str, str]  # the last is a kind of policy, and a name or a path


def at_work(farm: "Farm", error: BaseException) -> list[list[Subject]]:
    """Return what each function in the traceback was given, outermost first. One that was given nothing is left out."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    given = [[it.f_locals.get(name) for name in it.f_code.co_varnames[: it.f_code.co_argcount]] for it in frames]
    if not any(isinstance(argument, Job | Lane | Attempt) for arguments in given for argument in arguments):
        given = [list(chain.from_iterable(map(_lanes_for_cohort, arguments))) for arguments in given]
    found: list[list[Subject]] = []
    for arguments in given:
        subjects = {it: None for argument in arguments for it in _subjects(farm, argument)}
        if kept := [it for it in subjects if _can_be_set_aside(farm, it)]:
            # A job is likelier to be odd than the blade or the pool that it is tried on.
            found.append([it for it in kept if isinstance(it, Job)] or kept)
    return found


def _lanes_for_cohort(argument: object) -> Iterable[object]:
    """Work that is at fault as a whole counts against each job in it."""
    return getattr(argument, "lanes", ()) if isinstance(argument, Cohort) else [argument]


def _subjects(farm: "Farm", argument: object) -> Iterator[Subject]:
    match argument:
        case Job() | Blade():
            yield argument
        case Attempt() | Lane() if hasattr(argument, "job"):  # it may be half made
            yield argument.job
        case Branch():
            yield from (("Branch", path) for path, it in farm.index.tree.branches.items() if it is argument)
        case Limit():
            yield from (("Limit", name) for name, it in farm.index.limits.items() if it is argument)
        case Bucket():
            yield "Pool", argument.pool
        case Blades() | PoolSpec():
            pools = farm.policy.pools.items()
            yield from (("Pool", name) for name, it in pools if it is argument or it.blades is argument)
        case Resource() if argument.kind in POLICY_KINDS:
            yield argument.kind, subject(argument)


def _can_be_set_aside(farm: "Farm", it: Subject) -> bool:
    """Not a copy of a job, and not a built-in that nobody has changed, since all the farm would wait for that."""
    if isinstance(it, Job):
        return farm.in_use.get(getattr(it, "jid", 0)) is it
    if isinstance(it, Blade):
        return farm.blades.get(it.name) is it
    return farm.policy.is_customised(*it)
