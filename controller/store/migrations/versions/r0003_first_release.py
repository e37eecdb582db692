"""The revision of release 0.1.0, from which later migrations start.

It has nothing to do: a new database gets the newest schema directly, from `schema.py`.
"""

revision = "0003"
down_revision = None
