"""Pipelines, their checkpoints and their logs."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "pipelines",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("is_served", sa.Boolean, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("intent", sa.Text, nullable=False),
        sa.Column("settings", sa.Text, nullable=False),
        sa.Column("plan", sa.LargeBinary, nullable=False),
        sa.Column("rescale_to", sa.Integer),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("restarts", sa.BigInteger, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("attempt", sa.BigInteger, nullable=False),
        sa.Column("next_checkpoint", sa.BigInteger, nullable=False),
        sa.Column("latest_checkpoint", sa.BigInteger),
        sa.Column("latest_details", sa.Text),
        sa.Column("latest_is_committed", sa.Boolean, nullable=False),
    )
    op.create_table(
        "checkpoints",
        sa.Column("pipeline", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("details", sa.Text, nullable=False),
        sa.Column("is_pinned", sa.Boolean, nullable=False),
    )
    op.create_table(
        "log",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("pipeline", sa.Text, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("level", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Index("log_by_pipeline", "pipeline", "id"),
    )
