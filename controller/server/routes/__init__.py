"""The REST API's operations. Their docstrings are its OpenAPI descriptions."""

PREFIX = "/api/v1"
