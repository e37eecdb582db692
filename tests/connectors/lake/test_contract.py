import pytest

from tailrace.connectors.testing import SINK_CHECKS


@pytest.mark.parametrize("check", SINK_CHECKS)
def test_on_local_disk(lake, check):
    check(lake.rig())


@pytest.mark.soak
@pytest.mark.parametrize("check", SINK_CHECKS)
def test_partitioned_with_a_file_for_each_batch(lake, check):
    check(lake.rig(**{"partitioning.fields": "text", "buffer_size": "1B"}))


@pytest.mark.soak
@pytest.mark.parametrize("check", SINK_CHECKS)
def test_on_s3(lake, check, s3_bucket):
    lake.move_to(s3_bucket)
    check(lake.rig(**{"partitioning.fields": "text"}))
