"""Running pipelines and queries in this process, with no server."""
