"""Plain HTTP(S) for the services beside the API server: readers, Prometheus and YuniKorn."""

import time
from collections.abc import Mapping
from typing import Protocol
from urllib.parse import urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from gpuledger.cluster.errors import ApiError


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
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
        except ValueError as error:
            raise ApiError(f"{url!r} is not a URL: {error}") from error
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ApiError(f"{url!r} is not an http or https URL")
        credentials, _, host = parts.netloc.rpartition("@")
        self.name = f"{parts.scheme}://{host}{parts.path}".rstrip("/")
        self._headers = urllib3.make_headers(accept_encoding="gzip", basic_auth=credentials or None) | dict(
            headers or {}
        )
        proxy = None if proxy_bypass(host) else getproxies().get(parts.scheme)
        self._pool = (
            urllib3.ProxyManager(proxy, ca_certs=ca_file, maxsize=8)
            if proxy
            else urllib3.PoolManager(ca_certs=ca_file, maxsize=8)
        )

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
