"""Posting JSON to a URL that is a secret. No part of it, or of its answer, gets into a message."""

import hashlib
from urllib.parse import unquote_to_bytes

import orjson
import urllib3
from urllib3 import exceptions

from gpuledger import __version__
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.urls import environments_proxy, pool_through

_TIMEOUT = urllib3.Timeout(connect=5, read=15)
# The first that fits. An exception's own text names the host.
_CAUSES = (
    (exceptions.ProxyError, "the proxy cannot reach it"),
    (exceptions.NameResolutionError, "its host name is not known"),
    (exceptions.NewConnectionError, "cannot connect to it"),
    (exceptions.TimeoutError, "it did not answer in time"),
    (exceptions.SSLError, "TLS failed; for a private CA, set SSL_CERT_FILE"),
    (Exception, "the connection broke"),
)


def _parsed(url: str) -> urllib3.util.Url:
    try:
        parts = urllib3.util.parse_url(url)
    except ValueError:
        raise ValueError("has a host or a port that is not valid") from None
    if parts.scheme not in ("http", "https") or not parts.host:
        raise ValueError("must begin with http:// or https://, and a host")
    if any(each.isspace() for each in url) or ",http://" in url or ",https://" in url:
        raise ValueError("looks like several; repeat the flag, or put spaces between them in the variable")
    return parts


class SecretUrl:
    def __init__(self, url: str, path: str = "") -> None:
        """`path` is added, unless the URL ends with it. Raises ValueError."""
        parts = _parsed(url.strip())
        if path:
            parts = parts._replace(path=(parts.path or "").rstrip("/").removesuffix(path) + path)
        self._url = parts._replace(auth=None, fragment=None).url
        self._headers = {"Content-Type": "application/json", "User-Agent": f"gpuledger/{__version__}"}
        if parts.auth:
            credentials = unquote_to_bytes(parts.auth if ":" in parts.auth else f"{parts.auth}:")
            self._headers |= urllib3.make_headers(basic_auth=credentials.decode("latin-1"))
        self._pool = pool_through(environments_proxy(self._url))
        # Tenants see this. It is too short to test a guess of the URL against.
        self.mark = hashlib.sha256(self._url.encode()).hexdigest()[:4]

    def post(self, body: object) -> None:
        """Raises ApiError. A redirect is a failure, since it could lead anywhere."""
        try:
            response = self._pool.request(
                "POST",
                self._url,
                body=orjson.dumps(body),
                headers=self._headers,
                timeout=_TIMEOUT,
                retries=False,
                redirect=False,
                preload_content=False,
            )
            response.close()
        except (exceptions.HTTPError, OSError, ValueError) as error:
            raise ApiError(next(words for kind, words in _CAUSES if isinstance(error, kind))) from None
        if not 200 <= (status := response.status) < 300:
            remark = ", and redirects are not followed" if status < 400 else ""
            raise ApiError(f"it answered {status}{remark}", status, response.headers.get("Retry-After", ""))
