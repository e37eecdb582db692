"""Formats turn bytes into batches and back, apart from where the bytes live.

The modules here serve all formats, and those named in docs/plugins.md are public. A format that
needs several modules has a folder, and `values` and `schemas` hold what formats share.
"""
