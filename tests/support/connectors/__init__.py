"""Drivers that run a connector in the test's own process, as the engine would."""
