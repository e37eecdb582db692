"""The I/O shell around `protocol`: it feeds in events and carries out instructions."""
