"""Turns statements into relations: resolves names, checks types and refuses unsupported SQL."""

# Before any module here imports sqlglot, so that its compiled build is passed over.
import tailrace.compiler.syntax  # noqa: F401
