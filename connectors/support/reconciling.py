"""What the sinks that can be reconciled share."""

RECONCILE_ADVICE = (
    "If nothing else writes there, give the sink reconcile = 'true' to have them deleted."
)
"""Follows a warning that a destination already holds rows."""
