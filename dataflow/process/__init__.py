"""Setting up a process: its allocator, threads, timers, logging and children."""
