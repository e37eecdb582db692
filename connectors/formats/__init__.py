"""Formats turn bytes into batches and back, apart from where the bytes live."""
