"""The controller's decisions, as pure functions from a state and an event to a state and
instructions. Nothing here reads a clock, a file or a socket."""
