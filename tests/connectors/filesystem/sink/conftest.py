import uuid

import pytest


@pytest.fixture(params=["local", "s3"])
def url(request, tmp_path):
    """Of a sink's folder, which is not there yet."""
    if request.param == "memory":  # Stands for the fsspec filesystems that are neither.
        return f"memory://{uuid.uuid4().hex}/out"
    parent = tmp_path if request.param == "local" else request.getfixturevalue("s3_bucket")
    return f"{parent}/out"
