"""CSV files, and messages of one record."""
