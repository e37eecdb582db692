"""What is particular to a replica set's plans and rejects, with or without a server."""
