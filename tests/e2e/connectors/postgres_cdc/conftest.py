from support.connectors.postgres_cdc import db, shared_database, start  # noqa: F401
