"""What a controller and its child processes tell each other, outside the control protocol."""
