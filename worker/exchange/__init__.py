"""The shuffle: channels between tasks, within a worker and over Arrow Flight."""
