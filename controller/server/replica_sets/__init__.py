"""A server's replica sets: commands change the desired state, and reconcilers carry it out."""
