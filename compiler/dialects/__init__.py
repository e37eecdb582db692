"""Arroyo's and Flink's functions and options, as what they mean here."""
