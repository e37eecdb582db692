"""What the compiler, the controller, workers and connectors all share."""
