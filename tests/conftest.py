import gc
import os
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = [
    "support.quick_tier",
    "support.workspace",
    "support.events",
    "support.servers.s3",
    "support.servers.postgres",
    "support.processes.cluster",
    "support.processes.controllers",
    "support.processes.wheel",
]

# No test may reach the developer's own server.
for name in [name for name in os.environ if name.startswith("TAILRACE_")]:
    del os.environ[name]

# Tests start the command hundreds of times, and should not compile it each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Nor should each start threads for NumPy's matrix library, which spin for a while.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from scanning the imported modules again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _own_config_folder(tmp_path_factory):
    """Keys that tests seal with do not belong among the developer's."""
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture(autouse=True)
def _own_secrets():
    """One test's password, such as 'postgres', must not be redacted from another's messages."""
    from tailrace.dataflow.secrets import references

    with mock.patch.dict(references._reference_by_value):
        yield
