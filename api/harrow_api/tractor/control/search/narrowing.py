"""What can be told from a clause before any row is made. Each answer may admit too much, and never too little."""

from typing import Any

from harrow_api.tractor.control.search import literals
from harrow_api.tractor.control.search.catalogue import JOBS
from harrow_api.tractor.control.search.clause import EVERYTHING, Clause, Joined, Not, Test, fields_in, joined
from harrow_api.tractor.control.search.tables import Field


def possible(clause: Clause, name: str) -> set[Any] | None:
    """The values that `jid`, `tid` or `state` can have in a row that matches. None means any."""
    if isinstance(clause, Joined):
        parts = [possible(part, name) for part in clause.parts]
        known = [part for part in parts if part is not None]
        if clause.word == "and":
            return set.intersection(*known) if known else None
        return set().union(*known) if len(known) == len(parts) else None
    if isinstance(clause, Not) or clause.operator not in ("=", "in"):
        return None
    field, values = clause.left, clause.right if isinstance(clause.right, tuple) else (clause.right,)
    if isinstance(field, Field) and field.name == name and not any(isinstance(value, Field) for value in values):
        return {literals.value_of(str(value), field, 0) for value in values}
    return None


def for_jobs(clause: Clause) -> Clause:
    """A clause that a job meets if one of its tasks, commands or invocations can meet this one."""
    if all(field.table in ("Job", "JobLock") for field in fields_in(clause)):
        return clause
    if isinstance(clause, Joined):
        return joined(clause.word, [for_jobs(part) for part in clause.parts])
    if isinstance(clause, Test):
        if (states := possible(clause, "state")) is not None and "done" not in states:
            counts = (JOBS.names.get(f"num{state}") for state in states)
            return joined("or", [Test(count) for count in counts if count])
        if isinstance(clause.left, Field) and clause.left.name == "jid" and len(list(fields_in(clause))) == 1:
            return Test(JOBS.field("jid"), clause.operator, clause.right)
    return EVERYTHING
