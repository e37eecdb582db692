"""Translates Flink's and Arroyo's functions and table options into Tailrace's."""
