"""`tailrace serve`: a controller behind the REST API."""
