"""Binds aggregate functions, GROUP BY and OVER."""
