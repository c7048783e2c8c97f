"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _keys(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, primary_key=True, autoincrement=False) for name, kind in types.items()]


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]


def _optional(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in types.items()]


def upgrade() -> None:
    op.create_table(
        "job",
        *_keys(jid=sa.BigInteger),
        *_required(manifest=sa.String, memo=sa.String, counts=sa.String, submitted=sa.Double),
        *_optional(script=sa.String, started=sa.Double, ended=sa.Double, deleted=sa.Double),
        *_required(failed=sa.Boolean, live=sa.Boolean),
    )
    op.create_table(
        "task",
        *_keys(jid=sa.BigInteger, tid=sa.Integer),
        *_required(state=sa.String, reason=sa.String, changed=sa.Double, attempts=sa.Integer),
        *_optional(history=sa.String),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "attempt",
        *_keys(jid=sa.BigInteger, tid=sa.Integer, number=sa.Integer),
        *_required(cid=sa.Integer, blade=sa.String, host=sa.String, slots=sa.Integer, started=sa.Double),
        *_optional(holding=sa.String, stopping=sa.String, ended=sa.Double),
        *_required(outcome=sa.String, reason=sa.String),
        *_optional(code=sa.Integer, cpu_seconds=sa.Double, peak_memory=sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_table("script", *_keys(name=sa.String), *_required(created=sa.Double, fragment=sa.LargeBinary))
    op.create_table(
        "expansion",
        *_keys(jid=sa.BigInteger, first_tid=sa.Integer, tid=sa.Integer, attempt=sa.Integer, part=sa.Integer),
        *_required(parent=sa.Integer, fragment=sa.LargeBinary),
    )
    op.create_table(
        "event",
        sa.Column("number", sa.Integer, primary_key=True),
        *_required(jid=sa.BigInteger, time=sa.Double, who=sa.String, action=sa.String, detail=sa.String),
    )
    op.create_index("ix_event_jid", "event", ["jid"])
    op.create_table("document", *_keys(kind=sa.String, name=sa.String), *_required(body=sa.String))
