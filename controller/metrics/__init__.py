"""What a pipeline has done and how busy it is, for people and the autoscaler."""
