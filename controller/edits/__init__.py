"""What changed SQL does to a checkpoint's state, and to the rows that sinks hold."""
