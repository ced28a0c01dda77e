"""Prometheus for a process that runs for months, and whose messages go to a log."""

import ssl
import time
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.http import Endpoint, Fetcher
from gpuledger.errors import GpuledgerError
from gpuledger.sources.stores import Stores, StoreSettings

SEARCH_EVERY = 300.0
_SHORTEST_SECRET = 6  # a shorter text may be a part of any word


class _DiscreetService:
    """A hosted Prometheus can have a secret in its URL's path, and an error page can quote the request."""

    def __init__(self, endpoint: Endpoint, headers: Mapping[str, str]) -> None:
        self._endpoint, path = endpoint, urlsplit(endpoint.name).path
        self.name = endpoint.name.removesuffix(path)
        words = (*path.split("/"), *(word for value in headers.values() for word in value.split()))
        self._secrets = sorted((word for word in words if len(word) >= _SHORTEST_SECRET), key=len, reverse=True)

    def fetch(self, path: str, query: Mapping[str, str] | None = None, timeout: float = 10) -> bytes:
        try:
            return self._endpoint.fetch(path, query, timeout)
        except ApiError as error:
            cause = str(error).partition(self._endpoint.name)[2]
            if error.status in (401, 403):
                cause = f" answered {error.status}"
            for secret in self._secrets:
                cause = cause.replace(secret, "...")
            message = f"{'' if error.status else 'cannot reach '}{self.name}{cause}"
            raise ApiError(message, error.status, error.retry_after) from None


class LastingStores(Stores):
    def __init__(self, settings: StoreSettings, client: Callable[[], Client | None]) -> None:
        """Raises GpuledgerError for a setting that cannot work."""
        super().__init__(settings, client)
        self._searched = time.monotonic()
        if not self.address:
            if settings.prometheus_token or settings.prometheus_ca or settings.prometheus_header:
                raise GpuledgerError("a Prometheus token, CA or header needs --prometheus")
            return
        self.holding()
        try:
            if settings.prometheus_ca:
                ssl.create_default_context(cafile=settings.prometheus_ca)
        except ssl.SSLError as error:
            raise GpuledgerError(f"{settings.prometheus_ca} has no certificate in PEM") from error

    def _service(self, headers: Mapping[str, str]) -> Fetcher:
        service = super()._service(headers)
        return _DiscreetService(service, headers) if isinstance(service, Endpoint) else service

    def renew(self) -> None:
        """The token and the CA are read again, and now and then the cluster is searched again."""
        vars(self).pop("_named", None)
        if time.monotonic() - self._searched >= SEARCH_EVERY:
            self._searched = time.monotonic()
            vars(self).pop("_search", None)
