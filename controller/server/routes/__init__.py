"""The routes of the REST API. Their docstrings are its OpenAPI descriptions."""
