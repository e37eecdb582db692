"""Compiling and previewing scripts, in child processes."""
