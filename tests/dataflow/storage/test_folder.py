import socket

import fsspec
import pytest

from tailrace.dataflow.errors import RetryableError, TailraceError
from tailrace.dataflow.storage.folder import Folder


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


def test_an_unreachable_object_store_is_a_fault_that_may_pass(s3_bucket, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        once = {"retries": {"total_max_attempts": 1}}
        monkeypatch.setitem(
            fsspec.config.conf, "s3", {"endpoint_url": endpoint, "config_kwargs": once}
        )
        folder = Folder(s3_bucket)
        folder.filesystem.retries = 1
        with pytest.raises(RetryableError, match=f"Cannot write {s3_bucket}/x"):
            folder.write("x", [b""])
