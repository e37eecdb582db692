"""Workflows, their instances and their tasks."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "workflows",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("pipeline", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("definition", sa.Text, nullable=False),
        sa.Column("ledger", sa.Text, nullable=False),
        sa.UniqueConstraint("name", "pipeline", name="workflows_by_name"),
    )
    op.create_table(
        "workflow_instances",
        sa.Column("workflow", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("place", sa.BigInteger, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("completed_at", sa.Double),
        sa.Column("event", sa.Text, nullable=False),
        sa.Index("workflow_instances_in_turn", "state", "workflow", "place"),
    )
    op.create_table(
        "workflow_tasks",
        sa.Column("workflow", sa.Text, primary_key=True),
        sa.Column("instance", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("stage", sa.Text, primary_key=True),
        sa.Column("step", sa.Text, nullable=False),
        sa.Column("due_at", sa.Double),
        sa.Column("attempts", sa.BigInteger, nullable=False),
        sa.Column("failures", sa.BigInteger, nullable=False),
        sa.Column("expiries", sa.BigInteger, nullable=False),
        sa.Column("lease", sa.Text),
        sa.Column("consumer", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("output", sa.Text),
        sa.Index(
            "workflow_tasks_in_turn",
            *("workflow", "stage", "due_at", "instance"),
            postgresql_where=sa.text("due_at IS NOT NULL"),
            sqlite_where=sa.text("due_at IS NOT NULL"),
        ),
    )
