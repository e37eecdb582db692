"""Commits that are cut short, and stores that cannot make them."""

import json

import pyarrow as pa
import pytest
from botocore.exceptions import ClientError
from s3fs.errors import translate_boto_error

from support.connectors.file_writing import (
    ROLLING,
    SCOPE,
    all_files,
    commit,
    committed_files,
    file_sink,
)
from tailrace.connectors import Folder, RetryableError, TailraceError

ROWS = pa.record_batch({"n": [1]})


class Crash(BaseException):
    pass


def staged(url, pieces):
    sink = file_sink(url, ROWS.schema, ROLLING)
    writer = sink.open(SCOPE, 0)
    for number in range(pieces):
        writer.write(ROWS)
        writer.prepare(number)
    return sink, writer.deferred()


@pytest.mark.parametrize("pieces", [1, 2])
def test_a_file_that_is_moved_away_after_a_crash_in_its_commit_is_not_written_again(
    url, pieces, monkeypatch
):
    (sink, tickets), folder, delete = staged(url, pieces), Folder(url), Folder.delete

    def crash_once_published(self, name):
        if committed_files(url):
            raise Crash
        delete(self, name)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Folder, "delete", crash_once_published)
        commit(sink, tickets)
    [name] = committed_files(url)
    assert folder.read(name) == b'{"n":1}\n' * pieces
    folder.delete(name)
    with pytest.raises(TailraceError, match="create an empty file of that name"):
        commit(sink, tickets)
    assert committed_files(url) == []
    folder.write(name, [])
    commit(sink, tickets)
    assert folder.read(name) == b""


@pytest.mark.parametrize("expires", [False, True])
def test_a_commit_that_crashed_before_its_upload_was_completed(s3_bucket, monkeypatch, expires):
    (sink, tickets), folder = staged(s3_bucket, 1), Folder(s3_bucket)
    call = folder.filesystem.call_s3

    def crash(step, **request):
        if step != "complete_multipart_upload":
            return call(step, **request)
        if expires:
            call("abort_multipart_upload", **{k: request[k] for k in ("Bucket", "Key", "UploadId")})
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(folder.filesystem, "call_s3", crash)
        commit(sink, tickets)
    if expires:
        with pytest.raises(TailraceError, match=r"delete s3://.*upload\.staged") as raised:
            commit(sink, tickets)
        folder.delete(str(raised.value).rpartition("/")[2].rstrip("."))
    commit(sink, tickets)
    name = json.loads(tickets[0])["published"]
    assert (all_files(s3_bucket), folder.read(name)) == ([name], b'{"n":1}\n')


@pytest.mark.parametrize("lacks", ["upload_part_copy", "complete_multipart_upload", "put_object"])
def test_a_store_that_cannot_commit_is_refused_at_the_start(s3_bucket, monkeypatch, lacks):
    sink, store = file_sink(s3_bucket, ROWS.schema), Folder(s3_bucket).filesystem
    sink.discard_staged(SCOPE)
    call = store.call_s3

    def lacking(step, **request):
        if step == lacks:
            answer = {"Error": {"Code": "NotImplemented", "Message": "Not implemented"}}
            raise translate_boto_error(ClientError(answer, step))
        return call(step, **request)

    monkeypatch.setattr(store, "call_s3", lacking)
    with pytest.raises(TailraceError, match=r"NotImplemented.*UploadPartCopy") as raised:
        sink.discard_staged(SCOPE)
    assert not isinstance(raised.value, RetryableError)
    assert all_files(s3_bucket) == []
