"""What a sink needs of S3 that fsspec does not offer."""

import contextlib
from collections.abc import Iterator

from tailrace.connectors import Folder, TailraceError, without_secrets

SCHEMES = ("s3://", "s3a://")
PART_BYTES = 256 << 20


def serves(folder: Folder) -> bool:
    return folder.url.startswith(SCHEMES)


@contextlib.contextmanager
def naming_server(folder: Folder) -> Iterator[None]:
    """S3 does not say who refused. The endpoint is in the environment, and easily the wrong one."""
    try:
        yield
    except TailraceError as error:
        if not (serves(folder) and isinstance(error.__cause__, PermissionError)):
            raise
        server = without_secrets(folder.filesystem.s3.meta.endpoint_url)
        raise TailraceError(
            f"{str(error).rstrip('.')}. Check the AWS credentials for the server {server}."
        ) from error


def copy_if_absent(folder: Folder, source: str, target: str) -> None:
    """Within the store. A multipart copy takes any size, and more stores honour its condition."""
    store = folder.filesystem
    bucket, source_key, _ = store.split_path(source)
    origin = {"Bucket": bucket, "Key": source_key}
    size = store.call_s3("head_object", **origin)["ContentLength"]
    upload = {"Bucket": bucket, "Key": store.split_path(target)[1]}
    upload["UploadId"] = store.call_s3("create_multipart_upload", **upload)["UploadId"]
    try:
        parts = []
        for number, start in enumerate(range(0, size, PART_BYTES), 1):
            span = f"bytes={start}-{min(start + PART_BYTES, size) - 1}"
            ranged = {"CopySourceRange": span} if size > PART_BYTES else {}
            copied = store.call_s3(
                "upload_part_copy", **upload, PartNumber=number, CopySource=origin, **ranged
            )
            parts.append({"PartNumber": number, "ETag": copied["CopyPartResult"]["ETag"]})
        store.call_s3(
            "complete_multipart_upload", **upload, MultipartUpload={"Parts": parts}, IfNoneMatch="*"
        )
    except Exception:
        with contextlib.suppress(Exception):
            store.call_s3("abort_multipart_upload", **upload)
        raise
