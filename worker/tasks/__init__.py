"""What every task has: its operator chain, sinks, meter, thread and checkpoints."""
