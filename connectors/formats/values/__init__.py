"""From text and bytes to typed values with their faults, by the same rules in every format."""
