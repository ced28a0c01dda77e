"""A few verbs on the API server, over raw JSON."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar
from urllib.parse import quote

import orjson
import urllib3

from gpuledger import __version__
from gpuledger.cluster.config import Connection
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.http import cause_of, read_at_most, with_query
from gpuledger.cluster.retries import patiently
from gpuledger.workloads.kinds import Kind
from gpuledger.workloads.objects import Json, mapping, mappings, text

T = TypeVar("T")

TIMEOUT = 30.0
LONGEST_SILENCE = 100.0  # of a watch
WATCH_GRACE = 10.0  # after the time at which the server should have ended it
_NOTHING = "gpuledger.io/none,!gpuledger.io/none"
_PAGE = "500"
_LONGEST_ERROR = 65536
_JSON = "application/json"
_TRANSPORT_ERRORS = (urllib3.exceptions.HTTPError, OSError)


def _accept(metadata_only: bool, suffix: str = "") -> str:
    return f"{_JSON};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1,{_JSON}" if metadata_only else _JSON


def _segment(name: str) -> str:
    """Names come from tenants' labels: one must never climb out of its place in the path."""
    if name in (".", ".."):
        raise ApiError(f"{name!r} is not a name", 404)
    return quote(name, safe=":")


def _decode(data: bytes) -> Json:
    try:
        return mapping(orjson.loads(data))
    except orjson.JSONDecodeError as error:
        raise ApiError("the API server's answer is not JSON") from error


def _one_ahead(pages: Iterator[Json]) -> Iterator[Json]:
    """The server makes the next page while the caller works through this one."""
    page = next(pages)
    with ThreadPoolExecutor(1) as pool:
        while text(page, "metadata", "continue"):
            coming = pool.submit(next, pages)
            yield page
            page = coming.result()
    yield page


class Client:
    def __init__(self, connection: Connection, *, is_patient: bool = False) -> None:
        """A patient one reads again while the server says that it is busy, for as long as the request's timeout."""
        self._connection, self._is_patient = connection, is_patient
        self._versions: dict[Kind, str] = {}
        self.namespace, self.is_in_a_pod = connection.namespace, connection.is_in_a_pod

    def _send(
        self, method: str, path: str, headers: Mapping[str, str], timeout: float, body: object = None
    ) -> urllib3.BaseHTTPResponse:
        """The response with its body still unread."""
        sent = urllib3.HTTPHeaderDict({"User-Agent": f"gpuledger/{__version__}", "Accept-Encoding": "gzip", **headers})
        sent.extend(self._connection.impersonation)
        if token := self._connection.authorization():
            sent["Authorization"] = token
        try:
            response = self._connection.pool.request(
                method,
                self._connection.host + path,
                body=None if body is None else orjson.dumps(body),
                headers=sent,
                timeout=urllib3.Timeout(connect=min(timeout, 10), read=timeout),
                retries=False,
                preload_content=False,
            )
            if response.status < 300:
                return response
            data = response.read(_LONGEST_ERROR)  # through the proxy, it is a pod's
            response.close()
        except _TRANSPORT_ERRORS as error:
            raise self._unreachable(error) from error
        try:
            message = text(_decode(data), "message")
        except ApiError:
            message = data[:300].decode(errors="replace")
        if response.status == 401:
            message = "the API server refused the credentials; log in again"
        raise ApiError(
            " ".join(message.split()) or f"the API server answered {response.status}",
            response.status,
            response.headers.get("Retry-After", ""),
        )

    def _unreachable(self, error: Exception) -> ApiError:
        return ApiError(f"cannot reach the API server at {self._connection.host}: {cause_of(error)}")

    def _read(
        self, method: str, path: str, headers: Mapping[str, str], timeout: float = TIMEOUT, body: object = None
    ) -> bytes:
        try:
            return self._send(method, path, headers, timeout, body).read()
        except _TRANSPORT_ERRORS as error:
            raise self._unreachable(error) from error

    def _ask(self, request: Callable[[], T], timeout: float = TIMEOUT) -> T:
        return patiently(request, timeout) if self._is_patient else request()

    def _get(self, path: str, headers: Mapping[str, str], timeout: float = TIMEOUT) -> Json:
        return _decode(self._ask(partial(self._read, "GET", path, headers, timeout), timeout))

    def fetch(self, path: str, query: Mapping[str, str] | None = None, timeout: float = TIMEOUT) -> bytes:
        return self._read("GET", with_query(path, query), {}, timeout)

    def fetch_at_most(self, path: str, most_bytes: int, timeout: float) -> bytes:
        """`timeout` is for the whole answer."""
        deadline = time.monotonic() + timeout
        try:
            return read_at_most(self._send("GET", path, {}, timeout), most_bytes, deadline)
        except _TRANSPORT_ERRORS as error:
            raise self._unreachable(error) from error

    def get_path(self, path: str, timeout: float = TIMEOUT) -> Json:
        return self._get(path, {}, timeout)

    def _api_version(self, kind: Kind, timeout: float = TIMEOUT) -> str:
        """The most preferred version in which the server has the kind."""
        if not kind.group or len(kind.versions) == 1:
            return f"{kind.group}/{kind.versions[0]}".lstrip("/")
        if known := self._versions.get(kind):
            return known
        return self._versions.setdefault(kind, self.served_version(kind, timeout))

    def served_version(self, kind: Kind, timeout: float = TIMEOUT) -> str:
        """By discovery, which is cheaper than a list. Fails with 404 for a kind that is not installed."""
        for version in kind.versions:
            try:
                served = mappings(self.get_path(f"/apis/{kind.group}/{version}", timeout), "resources")
            except ApiError as error:
                if error.not_found:
                    continue
                raise
            if any(resource.get("name") == kind.plural for resource in served):
                return f"{kind.group}/{version}"
        raise ApiError(f"the cluster does not serve {kind}", 404)

    def path(self, kind: Kind, namespace: str = "", name: str = "", timeout: float = TIMEOUT) -> str:
        parts = ["/apis" if kind.group else "/api", self._api_version(kind, timeout)]
        parts += ["namespaces", _segment(namespace)] if namespace else []
        return "/".join([*parts, kind.plural, *([_segment(name)] if name else [])])

    def get(
        self, kind: Kind, namespace: str, name: str, *, metadata_only: bool = False, timeout: float = TIMEOUT
    ) -> Json | None:
        """None where the object, or its whole kind, does not exist."""
        if not name:
            return None
        try:
            path = self.path(kind, namespace, name, timeout)
            return self._get(path, {"Accept": _accept(metadata_only)}, timeout)
        except ApiError as error:
            if error.not_found:
                return None
            raise

    def pages(
        self, kind: Kind, namespace: str = "", *, fields: str = "", labels: str = "", metadata_only: bool = False
    ) -> Iterator[Json]:
        path, query = self.path(kind, namespace), {"limit": _PAGE, "fieldSelector": fields, "labelSelector": labels}
        while True:
            try:
                page = self._get(with_query(path, query), {"Accept": _accept(metadata_only, "List")})
            except ApiError as error:
                if error.not_found:  # an upgrade may have withdrawn the version
                    self._versions.pop(kind, None)
                raise
            query["continue"] = text(page, "metadata", "continue")
            yield page
            if not query["continue"]:
                return

    def list(self, kind: Kind, namespace: str = "", *, fields: str = "", labels: str = "") -> Iterator[Json]:
        """Every object, two pages in memory at a time, each with its `kind` and `apiVersion`."""
        for page in _one_ahead(self.pages(kind, namespace, fields=fields, labels=labels)):
            for item in mappings(page, "items"):
                item.update(kind=kind.name, apiVersion=page.get("apiVersion"))
                yield item

    def latest_version(self, kind: Kind, namespace: str, known: str, *, fields: str = "", labels: str = "") -> str:
        """From the server's cache, by selecting nothing. It fails if the server has not reached the `known` one."""
        query = {
            "resourceVersion": known,
            "resourceVersionMatch": "NotOlderThan",
            "fieldSelector": fields,
            "labelSelector": ",".join(filter(None, (labels, _NOTHING))),
        }
        return text(_decode(self.fetch(self.path(kind, namespace), query)), "metadata", "resourceVersion")

    def watch(
        self,
        kind: Kind,
        namespace: str,
        version: str,
        seconds: int,
        *,
        fields: str = "",
        labels: str = "",
        metadata_only: bool = False,
    ) -> Iterator[Json]:
        """Events after a resource version, until the server ends the watch or a long one falls silent."""
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
            "fieldSelector": fields,
            "labelSelector": labels,
        }
        headers = {"Accept": _accept(metadata_only), "Accept-Encoding": "identity"}
        patience = min(seconds + WATCH_GRACE, LONGEST_SILENCE)
        response = self._send("GET", with_query(self.path(kind, namespace), query), headers, patience)
        pending = b""
        try:
            for chunk in response.stream(65536):
                *lines, pending = (pending + chunk).split(b"\n")
                yield from map(_decode, filter(None, lines))
        except _TRANSPORT_ERRORS as error:
            # A quiet cluster sends no bookmarks. Only the next watch can tell it from a dead connection.
            if not isinstance(error, urllib3.exceptions.ReadTimeoutError) or patience > seconds:
                raise self._unreachable(error) from error
        finally:
            response.close()

    def _write(
        self, method: str, path: str, obj: object, content_type: str = _JSON, timeout: float = TIMEOUT, **query: str
    ) -> Json:
        target = with_query(path, {"fieldManager": "gpuledger", **query})
        return _decode(self._read(method, target, {"Content-Type": content_type, "Accept": _JSON}, timeout, obj))

    def _path_of(self, kind: Kind, obj: Json) -> str:
        return self.path(kind, text(obj, "metadata", "namespace"), text(obj, "metadata", "name"))

    def replace(self, kind: Kind, obj: Json, timeout: float = TIMEOUT) -> Json:
        """Fails with 409 if the object has changed since its `resourceVersion` was read."""
        return self._write("PUT", self._path_of(kind, obj), obj, timeout=timeout)

    def patch(self, kind: Kind, namespace: str, name: str, patch: Json | Sequence[Json], subresource: str = "") -> Json:
        """A mapping is a merge patch, and a list a JSON patch."""
        path = "/".join(filter(None, (self.path(kind, namespace, name), subresource)))
        return self._write(
            "PATCH", path, patch, f"application/{'merge' if isinstance(patch, dict) else 'json'}-patch+json"
        )

    def delete(self, kind: Kind, namespace: str, name: str) -> None:
        """It is no error if the object is gone already."""
        try:
            self._read("DELETE", self.path(kind, namespace, name), {"Accept": _JSON})
        except ApiError as error:
            if not error.not_found:
                raise

    def apply(self, kind: Kind, obj: Json) -> Json:
        """Server-side apply. Unlike a POST, it can create under a role that names one object."""
        return self._write("PATCH", self._path_of(kind, obj), obj, "application/apply-patch+yaml")

    def create(self, kind: Kind, obj: Json, *, dry_run: bool = False) -> Json:
        """A dry run gives the object as admission would leave it, and stores nothing."""
        path = self.path(kind, text(obj, "metadata", "namespace"))
        if dry_run:
            return self._ask(partial(self._write, "POST", path, obj, dryRun="All"))
        return self._write("POST", path, obj)


class Proxy:
    """A pod's or a Service's port, reached through the API server."""

    def __init__(
        self, client: Client, kind: Kind, namespace: str, name: str, port: str, scheme: str = "", most_bytes: int = 0
    ) -> None:
        self._client, self._most_bytes = client, most_bytes
        self._path = client.path(kind, namespace, ":".join(filter(None, (scheme, name, port)))) + "/proxy"
        self.name = f"{namespace}/{name}:{port}"

    def fetch(self, path: str, query: Mapping[str, str] | None = None, timeout: float = 10) -> bytes:
        if self._most_bytes:
            return self._client.fetch_at_most(with_query(self._path + path, query), self._most_bytes, timeout)
        return self._client.fetch(self._path + path, query, timeout)
