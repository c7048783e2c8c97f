"""The job table."""

from harrow_api.tractor.attributes import attribute, dirmaps, listed
from harrow_api.tractor.control import locks
from harrow_api.tractor.control.search.rows import Row, Totals
from harrow_api.tractor.control.search.tables import Getter, Kind, define
from harrow_engine.farm.farm import jid_in
from harrow_engine.state.job import Job
from harrow_engine.status import task_counts


def _text(name: str) -> tuple[Kind, Getter]:
    return Kind.TEXT, lambda row: attribute(row.job.spec, name)


def _words(name: str) -> tuple[Kind, Getter]:
    return Kind.WORDS, lambda row: listed(row.job.spec, name)


def _number(job: Job, name: str) -> int:
    text = attribute(job.spec, name)  # anyone who may edit the Job can put anything here
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _count(name: str) -> tuple[Kind, Getter]:
    return Kind.NUMBER, lambda row: task_counts(row.job)[name]


def _totals(row: Row) -> Totals:
    return row.batch.totals.get(row.job.jid) or Totals()


def _estimate(row: Row) -> float:
    counts = task_counts(row.job)
    begun = counts["done"] + counts["error"] + counts["active"]
    return _totals(row).seconds * counts["total"] / begun if counts["done"] else 0.0


def _last_cid(row: Row) -> int:
    if not row.job.spec.spooled:
        return sum(row.job.counts)
    tasks = getattr(row.job, "tasks", None)
    return tasks.last_cid if tasks else max(_number(row.job, "maxcid"), _totals(row).last_cid)


def _after_jids(row: Row) -> list[int]:
    def jid_of(reference: str) -> int | None:
        job = row.batch.farm.find_job(reference)
        return job.jid if job else jid_in(reference) or row.batch.archived_jids.get(reference)

    return list(filter(None, map(jid_of, row.job.spec.after_jobs)))


def _paused_at(row: Row) -> float | None:
    return (row.job.memo.paused_at or row.job.submitted) if row.job.spec.paused else None


JOB = define(
    "Job",
    "job",
    {
        "jid jobid": (Kind.NUMBER, lambda row: row.job.jid),
        "owner user username": (Kind.TEXT, lambda row: row.job.owner),
        "title": (Kind.TEXT, lambda row: row.job.spec.title or ("" if row.job.spec.spooled else row.job.name)),
        "priority pri": (Kind.NUMBER, lambda row: float(row.job.spec.priority)),
        "tier": (Kind.TEXT, lambda row: row.job.spec.tier),
        "service": (Kind.TEXT, lambda row: row.job.spec.service),
        "comment": (Kind.TEXT, lambda row: row.job.spec.comment),
        **{name: _text(name) for name in ("metadata", "editpolicy", "assignments")},
        **{name: _text(name) for name in ("spoolhost", "spooladdr", "spoolfile")},
        "spoolcwd cwd": (Kind.TEXT, lambda row: row.job.spec.working_dir or ""),
        **{name: _words(name) for name in ("crews", "projects", "envkey")},
        "tags": (Kind.WORDS, lambda row: row.job.spec.limits),
        "afterjids": (Kind.NUMBERS, _after_jids),
        "minslots": (Kind.NUMBER, lambda row: _number(row.job, "minslots")),
        "maxslots": (Kind.NUMBER, lambda row: _number(row.job, "maxslots")),
        "maxactive": (Kind.NUMBER, lambda row: row.job.spec.max_active or 0),
        "etalevel": (Kind.NUMBER, lambda row: _number(row.job, "etalevel") or 1),
        "serialsubtasks": (Kind.FLAG, lambda row: bool(attribute(row.job.spec, "serialsubtasks"))),
        "dirmap": (Kind.WORDS, lambda row: dirmaps(row.job.spec) or None),
        "spooltime spooled": (Kind.TIME, lambda row: row.job.submitted),
        "pausetime": (Kind.TIME, _paused_at),
        "aftertime": (Kind.TIME, lambda row: row.job.spec.after and row.job.spec.after.timestamp()),
        "starttime": (Kind.TIME, lambda row: row.job.started),
        "stoptime": (Kind.TIME, lambda row: row.job.ended),
        "deletetime deleted": (Kind.TIME, lambda row: row.job.deleted),
        "elapsedsecs elapsed": (Kind.SECONDS, lambda row: float(_totals(row).seconds)),
        "esttotalsecs est": (Kind.SECONDS, _estimate),
        "numtasks ntasks": _count("total"),
        **{f"num{word}": _count(word) for word in ("blocked", "ready", "active", "error", "done")},
        "maxtid": (Kind.NUMBER, lambda row: sum(row.job.counts)),
        "maxcid": (Kind.NUMBER, _last_cid),
        "pil": (Kind.NUMBER, lambda row: row.job.jid),
        "lastnoteid": (Kind.NUMBER, lambda row: row.batch.last_events.get(row.job.jid, 0)),
    },
)

JOB_LOCK = define(
    "JobLock",
    "job",
    {
        "lockowner": (Kind.TEXT, lambda row: row.job.locked_by or None),
        "locktime": (Kind.TIME, lambda row: locks.time_of(row.job)),
        "locknote": (Kind.TEXT, lambda row: locks.note_of(row.job)),
    },
)
