"""The Kubernetes scheduler, whose workers are pods."""
