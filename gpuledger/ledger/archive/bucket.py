"""An archive in an S3 bucket. The keys, region and server are those of AWS's own variables and files."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import aiohttp
import s3fs
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from fsspec.asyn import sync

from gpuledger.ledger.archive.layout import MARKER
from gpuledger.ledger.archive.storage import Opened, StorageError

_FAILURES = (OSError, ValueError, BotoCoreError, ClientError, aiohttp.ClientError)
_NOT_FOUND, _CONFLICT, _PRECONDITION_FAILED, _BAD_RANGE, _NOT_IMPLEMENTED = 404, 409, 412, 416, 501
_CHUNK = 1 << 20


def _answer(error: BaseException) -> tuple[int, str]:
    """The server's status and error code. s3fs turns them into an OSError, and keeps the original as its cause."""
    original = error if isinstance(error, ClientError) else error.__cause__
    if not isinstance(original, ClientError):
        return 0, ""
    return original.response["ResponseMetadata"]["HTTPStatusCode"], original.response["Error"].get("Code", "")


def _reason(error: BaseException) -> str:
    """Never the server's own words, which can repeat a key or a signature."""
    status, code = _answer(error)
    if status:
        return f"the server answered {status} {code}"
    if isinstance(error, NoCredentialsError):
        return "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    if "header" in str(error).lower():  # such a message may quote it
        return "the request cannot be sent; look for a line break in the keys, or a password in the endpoint"
    return " ".join(re.sub(r'\S*@|\?[^\s"]*', "", str(error)).split()) or type(error).__name__


class Bucket:
    def __init__(self, bucket: str, prefix: str) -> None:
        self._bucket, self._prefix = bucket, "".join(f"{part}/" for part in prefix.split("/") if part)
        self.name = f"s3://{bucket}/{self._prefix}".rstrip("/")
        config = {"read_timeout": 60, "retries": {"total_max_attempts": 3, "mode": "standard"}}
        self._s3 = s3fs.S3FileSystem(skip_instance_cache=True, config_kwargs=config)
        self._s3.retries = 1  # botocore retries, and the two would multiply
        self._has_conditions = True

    @contextlib.contextmanager
    def _trying_to(self, verb: str, path: str = "") -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            raise StorageError(f"cannot {verb} {self.name}{path and '/'}{path}: {_reason(error)}") from error

    def sizes(self) -> dict[str, int]:
        sizes: dict[str, int] = {}
        more: dict[str, str] = {}
        with self._trying_to("list"):
            while True:
                page = self._s3.call_s3("list_objects_v2", Bucket=self._bucket, Prefix=self._prefix, **more)
                sizes |= {each["Key"].removeprefix(self._prefix): each["Size"] for each in page.get("Contents", ())}
                if not page.get("IsTruncated"):
                    return sizes
                more = {"ContinuationToken": page["NextContinuationToken"]}

    def open(self, path: str, last_bytes: int | None = None) -> Opened | None:
        part = {"Range": f"bytes=-{last_bytes}"} if last_bytes else {}
        with self._trying_to("read", path):
            try:
                # One request, so that the bytes and the version belong together.
                answer = self._s3.call_s3("get_object", Bucket=self._bucket, Key=self._prefix + path, **part)
            except OSError as error:
                status, _ = _answer(error)
                if status == _NOT_FOUND:
                    return None
                if status == _BAD_RANGE and part:
                    return self.open(path)
                raise
            file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            if start := re.match(r"bytes (\d+)-", answer.get("ContentRange", "")):
                file.seek(int(start[1]))
            while chunk := sync(self._s3.loop, answer["Body"].read, _CHUNK):
                file.write(chunk)
            return Opened(file, answer["ETag"])

    def _put(self, path: str, body: bytes, **condition: Any) -> bool:
        try:
            self._s3.call_s3("put_object", Bucket=self._bucket, Key=self._prefix + path, Body=body, **condition)
        except OSError as error:
            status, code = _answer(error)
            if condition and (status in (_CONFLICT, _PRECONDITION_FAILED) or code == "NoSuchKey"):
                return False
            raise
        return True

    def prepare(self) -> list[str]:
        """Some servers refuse conditions, and some ignore them. Two writes that must fail show which this is."""
        with self._trying_to("write to"):
            self._put(MARKER, b"gpuledger\n")
            try:
                impossible = ({"IfNoneMatch": "*"}, {"IfMatch": f'"{"0" * 32}"'})
                self._has_conditions = not any(self._put(MARKER, b"gpuledger\n", **each) for each in impossible)
            except OSError as error:
                if _answer(error)[0] not in (400, _NOT_IMPLEMENTED):
                    raise
                self._has_conditions = False
        if self._has_conditions:
            return []
        return [f"The server of {self.name} has no conditional writes, so run only one `gpuledger archive` at a time."]

    def replace(self, path: str, file: IO[bytes], version: str | None) -> bool:
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        with self._trying_to("write", path):
            file.seek(0)
            return self._put(path, file.read(), **(condition if self._has_conditions else {}))
