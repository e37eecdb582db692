from support.connectors.sql import db, lite, pg, shared_database  # noqa: F401
