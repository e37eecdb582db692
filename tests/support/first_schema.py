"""The metadata database's schema as release 0.1.0 made it, which is revision 0003."""

import sqlalchemy as sa


def create_tables(op):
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
        sa.Column("controller", sa.Text),
        sa.Column("agenda", sa.Text),
        sa.Column("loaded", sa.Text),
        sa.Column("wish", sa.Text),
    )
    op.create_table(
        "checkpoints",
        sa.Column("pipeline", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("details", sa.Text, nullable=False),
        sa.Column("is_pinned", sa.Boolean, nullable=False),
        sa.Column("pinned_for", sa.BigInteger),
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
