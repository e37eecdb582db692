"""Versions, scheduled runs, replica sets, and several controllers."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("pipelines", sa.Column("controller", sa.Text))
    op.add_column("pipelines", sa.Column("agenda", sa.Text))
    op.add_column("pipelines", sa.Column("loaded", sa.Text))
    op.add_column("pipelines", sa.Column("wish", sa.Text))
    op.add_column("checkpoints", sa.Column("pinned_for", sa.BigInteger))
    op.create_table(
        "versions",
        sa.Column("pipeline", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("settings", sa.Text, nullable=False),
        sa.Column("plan", sa.LargeBinary, nullable=False),
        sa.Column("last_checkpoint", sa.BigInteger),
    )
    op.create_table(
        "runs",
        sa.Column("pipeline", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("details", sa.Text, nullable=False),
    )
    op.create_table(
        "controllers",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("incarnation", sa.Text, nullable=False),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("grpc_address", sa.Text, nullable=False),
        sa.Column("storage", sa.Text, nullable=False),
        sa.Column("joined_at", sa.Double, nullable=False),
        sa.Column("has_balanced", sa.Boolean, nullable=False),
        sa.Column("fresh_until", sa.Double, nullable=False),
        sa.Column("lease_until", sa.Double, nullable=False),
    )
