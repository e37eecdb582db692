"""Declaring Python functions, and handing them to a pipeline or a query."""
