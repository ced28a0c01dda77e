"""Plain HTTP(S) for the services beside the API server: readers, Prometheus and YuniKorn."""

import time
from collections.abc import Mapping
from typing import Protocol
from urllib.parse import urlencode

import urllib3

from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.urls import base_url, environments_proxy, pool_through


class Fetcher(Protocol):
    """An HTTP service, reached directly or through the API server."""

    name: str

    def fetch(self, path: str, query: Mapping[str, str] | None = None, timeout: float = 10) -> bytes: ...


def cause_of(error: BaseException) -> str:
    """The innermost reason, without the layers that urllib3 wraps it in."""
    while inner := error.__cause__ or next((arg for arg in error.args if isinstance(arg, BaseException)), None):
        error = inner
    return str(getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error)


def with_query(path: str, query: Mapping[str, str] | None) -> str:
    given = {key: value for key, value in (query or {}).items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def read_at_most(response: urllib3.BaseHTTPResponse, most_bytes: int, deadline: float) -> bytes:
    """A tenant's pod can answer without end, a byte at a time, or with a little that unpacks to much."""
    body = bytearray()
    try:
        while part := response.read1(65536, decode_content=True):
            body += part
            if len(body) > most_bytes:
                raise ApiError(f"its answer is over {most_bytes >> 20} MiB")
            if time.monotonic() > deadline:
                raise ApiError("its answer timed out")
    finally:
        response.close()
    return bytes(body)


class Endpoint:
    """A base URL. Credentials in it become a header, and never appear in a message."""

    def __init__(self, url: str, headers: Mapping[str, str] | None = None, ca_file: str | None = None) -> None:
        self.name, authorization = base_url(url)
        self._headers = {"accept-encoding": "gzip"} | ({"Authorization": authorization} if authorization else {})
        self._headers |= headers or {}
        self._pool = pool_through(environments_proxy(self.name), ca_certs=ca_file, maxsize=8)

    def fetch(self, path: str, query: Mapping[str, str] | None = None, timeout: float = 10) -> bytes:
        url = self.name + with_query(path, query)
        try:
            response = self._pool.request("GET", url, headers=self._headers, timeout=timeout, retries=False)
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise ApiError(f"cannot reach {self.name}: {cause_of(error)}") from error
        if response.status != 200:
            detail = " ".join(response.data[:300].decode(errors="replace").split())
            raise ApiError(
                f"{self.name} answered {response.status}: {detail}",
                response.status,
                response.headers.get("Retry-After", ""),
            )
        return response.data
