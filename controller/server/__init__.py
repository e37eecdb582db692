"""`tailrace serve`: pipelines that are submitted and controlled through a REST API.

A request passes through `web` to `routes`. `targets` finds the commands for the name in its path,
in `pipelines` or `replica_sets`. Those use `compilation` and `cluster`.
"""
