"""The logical plan: an immutable graph of relations, shared wherever a query names one twice.

A kind of relation answers the questions in `Relation`, so that the rules which prune, expire and
identify need not know it. `compiler/lower` then turns it into plan nodes.
"""

from tailrace.compiler.relations.base import Relation, by_fingerprint, inputs_first, only, transform
from tailrace.compiler.relations.stateless import (
    Extension,
    Project,
    Repeat,
    Scan,
    Union,
    Unnest,
    Write,
    define,
    pass_through,
    renamed,
    where,
)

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
