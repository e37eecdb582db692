"""The controller's decisions, as pure functions: (state, event) -> (state, instructions).

Nothing here reads a clock, a file or a socket. Start at `lifecycle.step`.
"""
