"""`tailrace serve`: pipelines that are submitted and steered through a REST API.

A request passes through `web` to `routes`, which call the commands in `pipelines` or
`replica_sets`. Those use `compilation` and `cluster`.
"""
