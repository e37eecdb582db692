"""What the formats with a schema share: finding it, and matching it to a table."""
