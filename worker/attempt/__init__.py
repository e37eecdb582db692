"""One attempt on one worker: finding splits, recommitting to sinks, and running the tasks."""
