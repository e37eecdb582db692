"""Pipelines and their checkpoints."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "pipelines",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("attempt", sa.BigInteger, nullable=False),
        sa.Column("next_checkpoint", sa.BigInteger, nullable=False),
        sa.Column("latest_checkpoint", sa.BigInteger),
        sa.Column("latest_url", sa.Text),
        sa.Column("latest_lineage", sa.Text),
        sa.Column("latest_attempt", sa.BigInteger),
        sa.Column("latest_is_committed", sa.Boolean, nullable=False),
    )
    op.create_table(
        "checkpoints",
        sa.Column("pipeline", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("url", sa.Text),
        sa.Column("lineage", sa.Text, nullable=False),
        sa.Column("attempt", sa.BigInteger, nullable=False),
    )
