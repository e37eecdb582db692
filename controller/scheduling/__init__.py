"""Which workers there are, and whose slots go to which pipeline."""
