"""Replica sets, as far as they need no server: their plans, rows, status and rejects.

A replica set is several independent copies of a pipeline that listens on a port. Its decisions are
in `protocol.replicas`, and `server.replica_sets` carries them out.
"""
