"""Commits files on S3 by a conditional multipart copy, which fsspec does not offer."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from tailrace.connectors import Folder, TailraceError, naming_errors, without_secrets

SCHEMES = ("s3://", "s3a://")
PART_BYTES = 256 << 20
_UNSUPPORTED = {"NotImplemented", "MethodNotAllowed", "InvalidArgument", "InvalidRequest"}
_UNSUPPORTED |= {"UnsupportedOperation", "AccessDenied", "501", "405"}


class SpentUploadError(Exception):
    """An earlier commit's upload is no longer open: it was completed, or the store removed it."""


def serves(folder: Folder) -> bool:
    """Whether the folder is on S3."""
    return folder.url.startswith(SCHEMES)


@contextlib.contextmanager
def naming_server(folder: Folder) -> Iterator[None]:
    """Add the endpoint to a permission error. It comes from the environment, and may be wrong."""
    try:
        yield
    except TailraceError as error:
        if not (serves(folder) and isinstance(error.__cause__, PermissionError)):
            raise
        server = without_secrets(folder.filesystem.s3.meta.endpoint_url)
        raise TailraceError(
            f"{str(error).rstrip('.')}. Check the AWS credentials for the server {server}."
        ) from error


def check_commits(folder: Folder, staged: str, target: str, note: str) -> None:
    """Commit a hidden file, since not every store that speaks S3 has what a commit needs."""
    try:
        with naming_errors("write to", folder.url):
            folder.filesystem.pipe_file(folder.path_of(staged), b"\n")
            try:
                copy_if_absent(folder, folder.path_of(staged), folder.path_of(target), note)
            except Exception as error:
                if (code := _code_of(error)) not in _UNSUPPORTED:
                    raise
                raise TailraceError(
                    f"Cannot commit files in {folder.url}: the store answers {code} ({error}). A "
                    "commit needs multipart uploads, UploadPartCopy and If-None-Match. Allow them, "
                    "or write to a store that has them or to a local folder."
                ) from None
    finally:
        for name in (staged, target, note):
            with contextlib.suppress(TailraceError):  # The next attempt discards what is left.
                folder.delete(name)


def copy_if_absent(folder: Folder, source: str, target: str, note: str) -> None:
    """Copy an object within the store, unless the target exists.

    The copy is multipart: that takes any size, and more stores honour its condition. An upload can
    be completed only once. The file `note` names it for whoever repeats the commit, so a target
    that has since been moved away is not written again.
    """
    store = folder.filesystem
    bucket, key, _ = store.split_path(target)
    place, note_key = {"Bucket": bucket, "Key": key}, store.split_path(folder.path_of(note))[1]
    upload = {**place, "UploadId": store.call_s3("create_multipart_upload", **place)["UploadId"]}
    try:
        plan = {"UploadId": upload["UploadId"], "MultipartUpload": _copy(store, source, upload)}
    except Exception:
        _abort(store, upload)
        raise
    try:
        body = json.dumps(plan).encode()
        store.call_s3("put_object", Bucket=bucket, Key=note_key, Body=body, IfNoneMatch="*")
    except OSError:
        if (earlier := folder.read(note)) is None:
            _abort(store, upload)
            raise
        if json.loads(earlier) != plan:
            _abort(store, upload)
        plan = json.loads(earlier)
    try:
        # S3 may answer a second completion with success.
        if plan["UploadId"] != upload["UploadId"]:
            store.call_s3("list_parts", **place, UploadId=plan["UploadId"])
        store.call_s3("complete_multipart_upload", **place, **plan, IfNoneMatch="*")
    except OSError as error:
        if _code_of(error) == "NoSuchUpload":
            raise SpentUploadError from error
        if _code_of(error) in ("PreconditionFailed", *_UNSUPPORTED):
            # Nothing was written, so a later commit may start afresh.
            folder.delete(note)
            _abort(store, {**place, "UploadId": plan["UploadId"]})
        raise


def _copy(store: Any, source: str, upload: dict[str, str]) -> dict[str, Any]:
    bucket, key, _ = store.split_path(source)
    origin, parts = {"Bucket": bucket, "Key": key}, []
    size = store.call_s3("head_object", **origin)["ContentLength"]
    for number, start in enumerate(range(0, size, PART_BYTES), 1):
        span = f"bytes={start}-{min(start + PART_BYTES, size) - 1}"
        ranged = {"CopySourceRange": span} if size > PART_BYTES else {}
        copied = store.call_s3(
            "upload_part_copy", **upload, PartNumber=number, CopySource=origin, **ranged
        )
        parts.append({"PartNumber": number, "ETag": copied["CopyPartResult"]["ETag"]})
    return {"Parts": parts}


def _abort(store: Any, upload: dict[str, str]) -> None:
    with contextlib.suppress(Exception):
        store.call_s3("abort_multipart_upload", **upload)


def _code_of(error: Exception) -> str | None:
    """S3's own name for an error, which s3fs has made an OSError."""
    response = getattr(error.__cause__, "response", None) or {}
    code: str | None = response.get("Error", {}).get("Code")
    return code
