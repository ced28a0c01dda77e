"""The Prometheus that a command's settings name, or those that its cluster has."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Protocol

from gpuledger.cluster.arena_config import ArenaConfig
from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.http import Endpoint, Fetcher
from gpuledger.errors import GpuledgerError
from gpuledger.sources import discovery
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.prometheus import Prometheus


class StoreSettings(Protocol):
    reader: list[str] | None
    prometheus: str | None
    prometheus_token: str | None
    prometheus_ca: str | None
    prometheus_header: list[str] | None


class _ArenasService:
    """Known by its file, since a hosted Prometheus can have a secret in its URL's path."""

    def __init__(self, endpoint: Endpoint, arena: ArenaConfig) -> None:
        self._endpoint, self._arena, self.name = endpoint, arena, f"the address in {arena.path}"

    def fetch(self, path: str, query: Mapping[str, str] | None = None, timeout: float = 10) -> bytes:
        try:
            return self._endpoint.fetch(path, query, timeout)
        except ApiError as error:
            # An error page can quote the request.
            cause = f"it answered {error.status}" if error.status else str(error).replace(self._endpoint.name, "it")
            self._arena.note(message := f"The Prometheus of {self._arena.path} failed: {cause}")
            raise ApiError(message, error.status, error.retry_after) from None


class Stores:
    """Nothing is looked for until it is asked for."""

    def __init__(
        self, settings: StoreSettings, client: Callable[[], Client | None], arena: ArenaConfig | None = None
    ) -> None:
        self._settings, self._client, self._arena = settings, client, arena

    @property
    def address(self) -> str:
        """Arena's variable works too."""
        return self._settings.prometheus or ("" if self._settings.reader else os.environ.get("PROMETHEUS_ADDRESS", ""))

    def _headers(self, address: str) -> dict[str, str]:
        settings, headers = self._settings, {}
        for header in settings.prometheus_header or ():
            cut = min((index for index in (header.find("="), header.find(":")) if index > 0), default=0)
            if not cut or not header.isprintable():
                raise GpuledgerError("write --prometheus-header as NAME=VALUE")
            headers[header[:cut].strip()] = header[cut + 1 :].strip()
        # Arena's token belongs to Arena's address, and must not go to another.
        token = settings.prometheus_token or ("" if settings.prometheus else os.environ.get("PROMETHEUS_TOKEN"))
        try:
            token = token and (Path(token[1:]).read_text() if token.startswith("@") else token).strip()
            if settings.prometheus_ca:
                Path(settings.prometheus_ca).read_bytes()
        except OSError as error:
            raise GpuledgerError(f"cannot read {error.filename}: {error.strerror}") from error
        if token and not token.isprintable():
            raise GpuledgerError("the Prometheus token must be one line")
        if self._arena and not (token or settings.prometheus or discovery.names_a_service(address)):
            token = self._arena.token_for(address)
        return headers | ({"Authorization": f"Bearer {token}"} if token else {})

    def _service(self, headers: Mapping[str, str]) -> Fetcher:
        client = self._client() if discovery.names_a_service(self.address) else None
        return discovery.service_at(self.address, client, 9090, headers, self._settings.prometheus_ca)

    @cached_property
    def _named(self) -> Prometheus:
        return Prometheus(self._service(self._headers(self.address)))

    def _of_arena(self) -> Iterator[_ArenasService]:
        """It may hold only Arena's own series, so it is asked like a Service that was found, and after those."""
        if self._arena and not self._settings.reader and (address := self._arena.prometheus_address):
            yield _ArenasService(Endpoint(address, self._headers(address), self._settings.prometheus_ca), self._arena)

    @cached_property
    def _search(self) -> discovery.PrometheusSearch | None:
        client = self._client()
        return discovery.PrometheusSearch(client, self._of_arena()) if client else None

    def holding(self, *kinds: SourceKind, or_once_did: bool = False) -> Prometheus | None:
        """One that was named is taken to hold everything."""
        if self.address:
            return self._named
        if (search := self._search) is None:
            return None
        found = search.holding(kinds) or (search.once_holding(kinds) if or_once_did else None)
        if self._arena and found and isinstance(found.service, _ArenasService):
            self._arena.note(f"The Prometheus is that of {self._arena.path}; --prometheus chooses another.")
        return found

    def answering(self) -> Prometheus | None:
        if self.address:
            return self._named
        return self._search.answering() if self._search else None
