"""The tables at the newest revision. A test holds them equal to what the migrations build."""

import sqlalchemy as sa

REVISION = "0001"

metadata = sa.MetaData()

pipelines = sa.Table(
    "pipelines",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("error", sa.Text),
    # The fence and the latest checkpoint share a row, so that one statement can check and change.
    sa.Column("attempt", sa.BigInteger, nullable=False),
    sa.Column("next_checkpoint", sa.BigInteger, nullable=False),
    sa.Column("latest_checkpoint", sa.BigInteger),
    # NULL is the state folder's own checkpoint storage, wherever that folder is moved.
    sa.Column("latest_url", sa.Text),
    sa.Column("latest_lineage", sa.Text),
    sa.Column("latest_attempt", sa.BigInteger),
    sa.Column("latest_is_committed", sa.Boolean, nullable=False),
)

# The complete checkpoints whose files are kept.
checkpoints = sa.Table(
    "checkpoints",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("url", sa.Text),
    sa.Column("lineage", sa.Text, nullable=False),
    sa.Column("attempt", sa.BigInteger, nullable=False),
)
