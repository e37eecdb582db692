"""The tables at the newest revision. A test holds them equal to what the migrations build."""

import sqlalchemy as sa

REVISION = "0004"

metadata = sa.MetaData()

pipelines = sa.Table(
    "pipelines",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    # Submitted to a server, rather than started by `tailrace run`.
    sa.Column("is_served", sa.Boolean, nullable=False),
    # Drawn afresh whenever it is loaded, and needed to change it. Blank until it first is.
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
    # The id of the controller that it belongs to.
    sa.Column("controller", sa.Text),
    # A ScheduleState, as JSON.
    sa.Column("agenda", sa.Text),
    # What `apply` or `serve --pipelines` last did with its file.
    sa.Column("loaded", sa.Text),
    # A replica set's DesiredState, as JSON. A set never runs itself: its replicas have rows too.
    sa.Column("wish", sa.Text),
    # A Backfill and a BackfillFence, as JSON.
    sa.Column("backfill", sa.Text),
    sa.Column("backfill_fence", sa.Text),
)

# The complete checkpoints whose files are kept.
checkpoints = sa.Table(
    "checkpoints",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("details", sa.Text, nullable=False),
    sa.Column("is_pinned", sa.Boolean, nullable=False),
    # The version before which an update pinned it.
    sa.Column("pinned_for", sa.BigInteger),
)

# The versions that a later one has replaced.
versions = sa.Table(
    "versions",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("settings", sa.Text, nullable=False),
    sa.Column("plan", sa.LargeBinary, nullable=False),
    sa.Column("last_checkpoint", sa.BigInteger),
)

# The runs that have ended.
runs = sa.Table(
    "runs",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("details", sa.Text, nullable=False),
)

# Times are seconds since 1970, on the database's clock.
controllers = sa.Table(
    "controllers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    # Drawn afresh by each process that takes the id.
    sa.Column("incarnation", sa.Text, nullable=False),
    sa.Column("url", sa.Text, nullable=False),
    sa.Column("grpc_address", sa.Text, nullable=False),
    sa.Column("storage", sa.Text, nullable=False),
    sa.Column("joined_at", sa.Double, nullable=False),
    sa.Column("has_balanced", sa.Boolean, nullable=False),
    sa.Column("fresh_until", sa.Double, nullable=False),
    sa.Column("lease_until", sa.Double, nullable=False),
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
