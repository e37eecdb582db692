"""The readers of one split, for each kind of file."""
