"""Schedulers, which give pipelines slots on workers, and the service that workers attach to."""
