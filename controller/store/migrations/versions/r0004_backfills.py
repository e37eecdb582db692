"""Gives a pipeline's row the columns of its backfill."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """Add the two columns, which are NULL in every row."""
    op.add_column("pipelines", sa.Column("backfill", sa.Text))
    op.add_column("pipelines", sa.Column("backfill_fence", sa.Text))
