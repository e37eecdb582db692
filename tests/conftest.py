import os

from hypothesis import HealthCheck, settings

pytest_plugins = ["support.workspace", "support.events", "support.s3"]

# Tests start the command hundreds of times, and should not compile it each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
