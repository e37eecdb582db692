from hypothesis import HealthCheck, settings

from support.s3 import s3_bucket, s3_server  # noqa: F401 - fixtures

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
