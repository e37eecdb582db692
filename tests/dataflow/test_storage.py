import pytest

from tailrace.dataflow.errors import RetryableError, TailraceError
from tailrace.dataflow.storage import Folder


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    root = str(tmp_path) if request.param == "local" else request.getfixturevalue("s3_bucket")
    return Folder(root) / "a" / "b"


def test_files_are_written_listed_read_and_deleted(folder):
    assert folder.names() == []
    assert folder.read("x") is None
    folder.write("x", [b"01", memoryview(b"2345")])
    assert folder.names() == ["x"]
    assert folder.read("x", 1, 4) == b"123"
    folder.delete("x")
    folder.delete("x")
    assert folder.names() == []


def test_a_write_that_fails_midway_leaves_nothing(folder):
    def parts():
        yield b"half"
        raise OSError(28, "No space left on device")

    with pytest.raises(TailraceError, match=r"Cannot write .*/a/b/x: No space left") as raised:
        folder.write("x", parts())
    assert not isinstance(raised.value, RetryableError)
    assert folder.names() == []
