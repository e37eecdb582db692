"""Multi-stage work that events start, and that users' own programs carry out.

To the engine a workflow is two tables: a sink whose commits create instances in the metadata
database, and a source of the instances that have completed.
"""
