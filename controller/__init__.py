"""The controller: it decides what runs where, coordinates checkpoints, and serves the API."""
