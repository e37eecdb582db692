"""A server's pipelines: the registry, and the commands that change one."""
