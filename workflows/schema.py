"""Workflows' part of the metadata database. Times are seconds since 1970, on its clock."""

import sqlalchemy as sa

metadata = sa.MetaData()

# Every change to a workflow's instances first locks its row here.
workflows = sa.Table(
    "workflows",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    # In lower case.
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("definition", sa.Text, nullable=False),
    sa.Column("ledger", sa.Text, nullable=False),
    sa.UniqueConstraint("name", "pipeline", name="workflows_by_name"),
)

instances = sa.Table(
    "workflow_instances",
    metadata,
    sa.Column("workflow", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    # Its turn among those of its state: its number, until it is numbered again on completion.
    sa.Column("place", sa.BigInteger, nullable=False),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("completed_at", sa.Double),
    sa.Column("event", sa.Text, nullable=False),
    sa.Index("workflow_instances_in_turn", "state", "workflow", "place"),
)

tasks = sa.Table(
    "workflow_tasks",
    metadata,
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
)

_in_turn = sa.Index("workflow_tasks_in_turn", *tasks.c["workflow", "stage", "due_at", "instance"])


@sa.event.listens_for(_in_turn, "before_create")
def _make_partial(index: sa.Index, connection: sa.Connection, **_: object) -> None:
    """As an argument of the index, the condition would import each dialect, which is slow."""
    index.dialect_options[connection.dialect.name]["where"] = sa.text("due_at IS NOT NULL")
