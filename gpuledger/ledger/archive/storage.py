"""What an archive needs of the place where it lies."""

import re
from collections.abc import Mapping
from typing import IO, NamedTuple, Protocol
from urllib.parse import unquote

from gpuledger.errors import GpuledgerError


class StorageError(GpuledgerError):
    """The folder or bucket cannot be used."""


class Opened(NamedTuple):
    file: IO[bytes]  # local, and unchanged by later writes
    version: str


class Storage(Protocol):
    name: str

    def sizes(self) -> Mapping[str, int]:
        """By path within the archive: of the marker and every Parquet file, and perhaps of others."""

    def open(self, path: str, last_bytes: int | None = None) -> Opened | None:
        """None if there is no such file. With `last_bytes`, the rest of it may read as zeros."""

    def prepare(self) -> list[str]:
        """Make it ready for writing. Returns notes."""

    def replace(self, path: str, file: IO[bytes], version: str | None) -> bool:
        """All at once, and only if `version` is still there; None is no file. Returns whether it was."""


def storage_at(location: str) -> Storage:
    from gpuledger.ledger.archive.folder import Folder

    if not location.strip():
        raise StorageError("--archive is empty: give a folder, or s3://BUCKET/PREFIX")
    if not (url := re.match(r"([a-zA-Z][a-zA-Z0-9+]*):/+(.*)", location, re.DOTALL)):
        return Folder(location)
    scheme, rest = url[1].lower(), url[2]
    if scheme == "file":
        return Folder("/" + unquote(rest))
    # The URL is not repeated, since it may hold a secret.
    if scheme != "s3":
        raise StorageError(
            f"--archive takes a folder or s3://BUCKET/PREFIX, not {scheme}://; name an S3 server in AWS_ENDPOINT_URL"
        )
    if not re.fullmatch(r"[\w.-]+(/[^?#@]*)?", rest, re.ASCII):
        raise StorageError(
            "write --archive as s3://BUCKET/PREFIX; keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "and the server in AWS_ENDPOINT_URL"
        )
    from gpuledger.ledger.archive.bucket import Bucket

    bucket, _, prefix = rest.partition("/")
    return Bucket(bucket, prefix)
