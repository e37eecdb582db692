"""Split enumeration: which files are new, renamed or deleted."""
