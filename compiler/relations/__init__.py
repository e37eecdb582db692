"""The logical plan: an immutable graph of relations, shared wherever a query names one twice.

A kind of relation answers the questions in `Relation`, so that the rules which prune, expire and
identify need not know it. `compiler/lower` then turns it into plan nodes.
"""
