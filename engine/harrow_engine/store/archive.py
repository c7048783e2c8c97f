"""The archive: jobs that ended a while ago, found through its indexes when somebody asks for them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select
from sqlmodel import col

from harrow_engine.farm.farm import jid_in
from harrow_engine.state import summary
from harrow_engine.store import reading
from harrow_engine.store.database import Database
from harrow_engine.store.tables import ArchiveRow, DocumentRow, JobRow

KEYS_AT_ONCE = 1000  # in one query

T = TypeVar("T")


def in_groups(items: Iterable[T], size: int = KEYS_AT_ONCE) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def rows_of(connection: Connection, references: Iterable[str]) -> list[Any]:
    """Return the jobs' own rows for these jids and names."""
    rows: dict[int, Any] = {}
    for some in in_groups(references):
        jids = list(filter(None, map(jid_in, some)))
        named = col(ArchiveRow.name).in_([name for name in some if name.isascii() and name.isprintable()])
        found = select(col(ArchiveRow.jid)).where(named | col(ArchiveRow.jid).in_(jids))
        rows |= {row.jid: row for row in connection.execute(select(JobRow).where(col(JobRow.jid).in_(found)))}
    return list(rows.values())


def jids_named(connection: Connection, names: Iterable[str]) -> dict[str, int]:
    query = select(col(ArchiveRow.name), col(ArchiveRow.jid))
    pages = (connection.execute(query.where(col(ArchiveRow.name).in_(some))) for some in in_groups(names))
    return {name: jid for page in pages for name, jid in page}


def tally(connection: Connection) -> Counter[tuple[str, str]]:
    """Count the jobs by branch and phase."""
    keys = col(ArchiveRow.branch_key), col(ArchiveRow.phase)
    return Counter(
        {(row[0], row[1]): row[2] for row in connection.execute(select(*keys, func.count()).group_by(*keys))}
    )


def matching(conditions: Iterable[summary.Condition]) -> list[ColumnElement[bool]]:
    """Say in SQL what `summary.meeting` asks of a job in memory."""
    clauses = []
    for field, test, value in conditions:
        column = col(getattr(ArchiveRow, field))
        match test:
            case "is":
                clauses.append(column.in_(value) if len(value) != 1 else column == value[0])
            case "above":
                clauses.append(column > value)
            case "holds":
                clauses.append(column.contains(value, autoescape=True))
            case "under":  # "0" comes after "/"
                key, start = col(ArchiveRow.branch_key), value[: summary.KEY_CHARACTERS - 1]
                near = (key >= value) & (key <= f"{value}0") if start == value else key >= start
                path = key if start == value else column  # the index alone can then answer
                clauses.append(near & ((path == value) | ((path >= f"{value}/") & (path < f"{value}0"))))
    return clauses


def keys_in_order(
    connection: Connection, conditions: Iterable[summary.Condition], by: str, descending: bool, start: int, most: int
) -> list[tuple[Any, int]]:
    """Return the sort key and the jid of some of the jobs that match."""
    keys = [col(getattr(ArchiveRow, by)), col(ArchiveRow.jid)]
    order = [key.desc() if descending else key for key in keys[by == "jid" :]]
    query = select(*keys).where(*matching(conditions)).order_by(*order).offset(start).limit(most)
    return [(row[0], row[1]) for row in connection.execute(query)]


def count_by_phase(connection: Connection, conditions: Iterable[summary.Condition]) -> Counter[str]:
    counts = func.count(), func.count().filter(col(ArchiveRow.phase) == "Failed")
    total, failed = connection.execute(select(*counts).where(*matching(conditions))).one()
    return Counter(Succeeded=total - failed, Failed=failed)


def owners(connection: Connection) -> list[str]:
    return list(connection.scalars(select(col(ArchiveRow.owner)).distinct()))


def in_cluster(connection: Connection) -> list[Any]:
    """Return the name, UID, edition and phase of those whose resources should still be in Kubernetes."""
    columns = map(col, (ArchiveRow.name, ArchiveRow.uid, ArchiveRow.edition, ArchiveRow.phase))
    return list(connection.execute(select(*columns).where(col(ArchiveRow.edition).is_not(None))))


def kept_too_long(connection: Connection, keeping: summary.Keeping, since: float) -> list[int]:
    due = col(ArchiveRow.keeping) == keeping, col(ArchiveRow.kept_since) <= since
    return list(connection.scalars(select(col(ArchiveRow.jid)).where(*due)))


def fill(database: Database) -> None:
    """List every finished job anew, if a migration has asked for that. One that is cut short begins again."""
    asked = col(DocumentRow.kind) == "counter", col(DocumentRow.name) == "unarchived"
    with database.transaction() as connection:
        if not connection.execute(select(DocumentRow).where(*asked)).first():
            return
        connection.execute(delete(ArchiveRow))
    finished, last = (~col(JobRow.live), col(JobRow.deleted).is_(None)), 0
    while True:
        with database.reader() as connection:
            page = select(JobRow).where(*finished, col(JobRow.jid) > last).order_by(col(JobRow.jid))
            jobs = list(map(reading.job_from, connection.execute(page.limit(KEYS_AT_ONCE)).all()))
        rows = [{name: get(job) for name, get in summary.FIELDS.items()} for job in jobs]
        with database.transaction() as connection:
            if not rows:
                connection.execute(delete(DocumentRow).where(*asked))
                return
            connection.execute(insert(ArchiveRow), rows)
        last = jobs[-1].jid
