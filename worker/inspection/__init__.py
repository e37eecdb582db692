"""Reading a checkpoint's state for people, with the operators that wrote it."""
