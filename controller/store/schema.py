"""The tables at the newest revision. A test holds them equal to what the migrations build."""

import sqlalchemy as sa

REVISION = "0001"

metadata = sa.MetaData()

pipelines = sa.Table(
    "pipelines",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    # Submitted to a server, rather than started by `tailrace run`.
    sa.Column("is_served", sa.Boolean, nullable=False),
    # The controller that loaded it last. No other may change it.
    sa.Column("owner", sa.Text, nullable=False),
    # What the user wants.
    sa.Column("intent", sa.Text, nullable=False),
    sa.Column("settings", sa.Text, nullable=False),
    sa.Column("plan", sa.LargeBinary, nullable=False),
    sa.Column("rescale_to", sa.Integer),
    # What was observed.
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("restarts", sa.BigInteger, nullable=False),
    sa.Column("error", sa.Text),
    # The fence and the latest checkpoint share a row, so that one statement can check and change.
    sa.Column("attempt", sa.BigInteger, nullable=False),
    sa.Column("next_checkpoint", sa.BigInteger, nullable=False),
    sa.Column("latest_checkpoint", sa.BigInteger),
    sa.Column("latest_details", sa.Text),
    sa.Column("latest_is_committed", sa.Boolean, nullable=False),
)

# The complete checkpoints whose files are kept.
checkpoints = sa.Table(
    "checkpoints",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("details", sa.Text, nullable=False),
    sa.Column("is_pinned", sa.Boolean, nullable=False),
)

log = sa.Table(
    "log",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("level", sa.Text, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Index("log_by_pipeline", "pipeline", "id"),
)
