"""`tailrace serve`: pipelines that are submitted and steered through a REST API."""
