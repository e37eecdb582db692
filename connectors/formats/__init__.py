"""Formats turn bytes into batches and back, apart from where the bytes live.

What is directly in this package is public: each module, and the names in each folder's `__init__`.
The modules inside a folder are private. docs/plugins.md lists what a connector can use.
"""
