"""Secrets in options: finding, encrypting, expanding and redacting them."""
