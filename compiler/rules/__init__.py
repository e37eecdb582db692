"""Rewrite rules, one to a module."""
