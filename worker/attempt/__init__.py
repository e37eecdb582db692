"""One attempt on one worker: preparing its connectors and deploying its tasks."""
