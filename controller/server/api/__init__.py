"""What the REST API's operations share: request bodies, errors and paging."""
