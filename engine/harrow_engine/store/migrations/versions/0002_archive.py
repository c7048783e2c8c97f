"""An archive of finished jobs, versions on records, and keys that no path can overflow."""

import hashlib
import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_HALF_A_PAIR = re.compile("[\ud800-\udfff]")


def upgrade() -> None:
    for table in "job", "document":
        op.add_column(table, sa.Column("version", sa.Integer, nullable=False, server_default="1"))
    op.create_index("ix_job_live", "job", ["jid"], sqlite_where=sa.text("live = 1"), postgresql_where=sa.text("live"))
    for column in "deleted", "script":
        rows = sa.text(f"{column} IS NOT NULL")
        op.create_index(f"ix_job_{column}", "job", [column], sqlite_where=rows, postgresql_where=rows)
    _create_archive()
    _mend_documents()


def _create_archive() -> None:
    ordered = sa.String().with_variant(sa.String(collation="C"), "postgresql")
    required: dict[str, Any] = {
        **dict.fromkeys(("uid", "words", "keeping"), sa.String()),
        **dict.fromkeys(("name", "owner", "title_key", "tier", "pool", "branch", "branch_key", "phase"), ordered),
        **dict.fromkeys(("priority", "progress", "submitted", "ended", "kept_since"), sa.Double()),
        "errors": sa.Integer(),
    }
    op.create_table(
        "archive",
        sa.Column("jid", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True, autoincrement=False),
        *(sa.Column(name, kind, nullable=False) for name, kind in required.items()),
        sa.Column("started", sa.Double),
        sa.Column("edition", sa.String),
    )
    indexes = {
        **{name: [name, "jid", "phase"] for name in ("owner", "tier", "pool", "branch_key", "errors")},
        **{name: [name, "jid"] for name in ("name", "title_key", "phase", "priority", "progress")},
        **{name: [name] for name in ("submitted", "ended")},
        "tally": ["branch_key", "phase"],
        "keeping": ["keeping", "kept_since"],
    }
    for name, columns in indexes.items():
        op.create_index(f"ix_archive_{name}", "archive", columns)


def _mend_documents() -> None:
    document, connection = sa.table("document", *map(sa.column, ("kind", "name", "body"))), op.get_bind()
    for kind, name, body in connection.execute(sa.select(document)).all():
        this_one = sa.update(document).where(document.c.kind == kind, document.c.name == name)
        if kind == "branch created":
            connection.execute(this_one.values(name=_branch_name(name)))
        elif "\\ud" in body:  # half a surrogate pair could be stored, and then never shown
            whole = _HALF_A_PAIR.sub("\ufffd", json.dumps(json.loads(body), ensure_ascii=False))
            connection.execute(this_one.values(body=whole))
    # The server fills the archive, since only it knows what a job's row there holds.
    connection.execute(sa.insert(document).values(kind="counter", name="unarchived", body="1"))


def _branch_name(path: str) -> str:
    if path == "/":
        return "root"
    readable = re.sub(r"[^a-z0-9]+", "-", path.lower())[:40].strip("-") or "branch"
    return f"{readable}-{hashlib.sha256(path.encode()).hexdigest()[:8]}"
