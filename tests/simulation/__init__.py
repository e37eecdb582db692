"""A cluster in one thread of simulated time, around the controller's real decisions."""
