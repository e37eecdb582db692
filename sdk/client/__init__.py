"""`tailrace.Client`: the REST API from Python, and consumers of workflow stages."""
