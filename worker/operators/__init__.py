"""The operators that run a plan's nodes. To add one, read base.py, batching.py and catalog.py."""
