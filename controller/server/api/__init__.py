"""The shapes of the REST API: request bodies, errors and paging."""

PREFIX = "/api/v1"
