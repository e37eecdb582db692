"""The logical plan: an immutable graph of relations, shared wherever a query names one twice.

A new kind of relation says which columns it has, what its rows mean and what it needs of its
inputs. The rules that prune and fuse then work on it, and `lower` needs one more case.
"""

from tailrace.compiler.relations.base import (
    Extension,
    Project,
    Relation,
    Repeat,
    Scan,
    Union,
    Unnest,
    Write,
    by_fingerprint,
    define,
    only,
    pass_through,
    renamed,
    where,
)
from tailrace.compiler.relations.graph import inputs_first, transform

__all__ = [
    "Extension",
    "Project",
    "Relation",
    "Repeat",
    "Scan",
    "Union",
    "Unnest",
    "Write",
    "by_fingerprint",
    "define",
    "inputs_first",
    "only",
    "pass_through",
    "renamed",
    "transform",
    "where",
]
