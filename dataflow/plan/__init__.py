"""Reading a plan: its nodes, schemas, tasks and resources."""
