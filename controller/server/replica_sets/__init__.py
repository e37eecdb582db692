"""A server's replica sets: taking commands, carrying them out, and asking the replicas."""
