"""Finding gpuledger's own pods, Prometheus and YuniKorn in a cluster."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain

from gpuledger.cluster.client import Client, Proxy
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.http import Endpoint, Fetcher
from gpuledger.cluster.listing import OURS
from gpuledger.cluster.pods import PodView
from gpuledger.errors import GpuledgerError
from gpuledger.metrics import Metric
from gpuledger.schema import SIDECAR_PREFIX
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.dcgm.fields import SIGNS_OF_A_DEVICE
from gpuledger.sources.dcgm.latest_reader import any_of
from gpuledger.sources.prometheus import Prometheus
from gpuledger.sources.scrape import ScrapeTarget
from gpuledger.sources.scrape_targets import (
    is_a_reader,
    metrics_port,
    of_readers,
    of_sidecars,
    reader_pod,
    through_the_api,
)
from gpuledger.workloads.kinds import POD, SERVICE, Kind
from gpuledger.workloads.objects import Json, Meta, is_finished, mappings

HOME_NAMESPACE = "gpuledger"
_PATIENCE = 3  # seconds for a Service that may be no Prometheus at all
_SERVICE = re.compile(r"(?:(?:svc|service)/)?([a-z0-9-]+)/(?:(https?):)?([a-z0-9-]+)(?::([a-z0-9-]+))?")
_PROMETHEUS_LABELS = (
    "app.kubernetes.io/name in (prometheus,thanos-query)",
    "app in (prometheus,kube-prometheus-stack-prometheus)",
    "operated-prometheus=true",
    "kubernetes.io/service-name in (prometheus-admin,prometheus-server)",
    "kubernetes.io/name=Prometheus",
)


def _anywhere(client: Client, kind: Kind, **selectors: str) -> list[Json]:
    """Without the right to look everywhere, look where the chart is usually installed."""
    for namespace in ("", HOME_NAMESPACE):
        try:
            return list(client.list(kind, namespace, **selectors))
        except ApiError as error:
            if not error.forbidden or namespace:
                raise
    return []


def component_labels(component: str) -> str:
    return f"{OURS},app.kubernetes.io/component={component}"


def components(client: Client, kind: Kind, component: str) -> list[Json]:
    return _anywhere(client, kind, labels=component_labels(component))


def component_pods(client: Client, component: str) -> list[Json]:
    return [pod for pod in components(client, POD, component) if not is_finished(pod)]


def metrics_proxy(client: Client, pod: Json, default_port: int) -> Proxy:
    meta = Meta.of(pod)
    return Proxy(client, POD, meta.namespace, meta.name, metrics_port(pod, default_port))


def reader_pods(client: Client) -> list[Json]:
    return list(filter(is_a_reader, components(client, POD, "reader")))


def reader_targets(client: Client) -> list[ScrapeTarget]:
    return of_readers(filter(None, map(reader_pod, reader_pods(client))), through_the_api(client))


def sidecar_targets(client: Client, pods: Iterable[PodView], covered_nodes: set[str]) -> list[ScrapeTarget]:
    return of_sidecars(pods, covered_nodes, through_the_api(client))


def names_a_service(address: str) -> bool:
    return _SERVICE.fullmatch(address) is not None


def _first_port(service: Json, preferred: int) -> str:
    numbers = [port.get("port") for port in mappings(service, "spec", "ports")]
    return str(preferred if preferred in numbers or not numbers else numbers[0])


def service_at(
    address: str, client: Client | None, port: int, headers: Mapping[str, str] | None = None, ca_file: str | None = None
) -> Fetcher:
    """A URL, or NAMESPACE/SERVICE[:PORT] through the API server."""
    if not (match := _SERVICE.fullmatch(address)):
        return Endpoint(address, headers, ca_file)
    if client is None:
        raise GpuledgerError(f"{address} names a Service, and there is no cluster to reach it through")
    if headers or ca_file:
        raise GpuledgerError(f"a token, CA or header needs a URL: the API server does not pass them on to {address}")
    namespace, scheme, name, named_port = match.groups()
    try:
        named_port = named_port or _first_port(client.get(SERVICE, namespace, name) or {}, port)
    except ApiError:
        named_port = str(port)
    return Proxy(client, SERVICE, namespace, name, named_port, scheme or "")


def _services(client: Client, port: int, **selectors: str) -> Iterator[Proxy]:
    try:
        for service in client.list(SERVICE, **selectors):
            meta = Meta.of(service)
            yield Proxy(client, SERVICE, meta.namespace, meta.name, _first_port(service, port))
    except ApiError as error:
        if not error.forbidden:
            raise


def _kinds_in(store: Prometheus, kinds: Iterable[SourceKind] = SourceKind, wrapping: str = "{}") -> set[str]:
    signs = {
        SourceKind.READER: wrapping.format(Metric.READER_INFO.series),
        SourceKind.SIDECAR: wrapping.format(SIDECAR_PREFIX + Metric.READER_INFO),
        SourceKind.DCGM: any_of(SIGNS_OF_A_DEVICE, wrapping),
    }
    counts = (f'label_replace(count({signs[kind]}),"kind","{kind}","","")' for kind in kinds)
    return {labels.get("kind", "") for labels, _ in store.instant(" or ".join(counts), timeout=_PATIENCE)}


class PrometheusSearch:
    """Each Service is asked at most once, and only while no better one can follow."""

    def __init__(self, client: Client, last_resort: Iterable[Fetcher] = ()) -> None:
        labelled = (each for labels in _PROMETHEUS_LABELS for each in _services(client, 9090, labels=labels))
        self._services = chain(labelled, last_resort)
        self._asked: set[str] = set()
        self._answering: dict[Prometheus, set[str]] = {}
        self._once_held: dict[tuple[Prometheus, SourceKind], bool] = {}

    def _stores(self) -> Iterator[Prometheus]:
        yield from list(self._answering)
        for service in self._services:
            if service.name not in self._asked:
                self._asked.add(service.name)
                store = Prometheus(service)
                with suppress(ApiError):
                    self._answering[store] = _kinds_in(store)
                    yield store

    def holding(self, kinds: Iterable[SourceKind]) -> Prometheus | None:
        """The first that has series of the first of these kinds that any has."""
        return next((store for kind in kinds for store in self._stores() if kind in self._answering[store]), None)

    def _once_had(self, store: Prometheus, kind: SourceKind) -> bool:
        if (store, kind) not in self._once_held:
            self._once_held[store, kind] = False
            with suppress(ApiError):
                self._once_held[store, kind] = kind in _kinds_in(store, [kind], "last_over_time({}[35d])")
        return self._once_held[store, kind]

    def once_holding(self, kinds: Iterable[SourceKind]) -> Prometheus | None:
        """A sidecar ends with its pod, and a pool of GPU nodes may be scaled to nothing."""
        return next((store for kind in kinds for store in self._stores() if self._once_had(store, kind)), None)

    def answering(self) -> Prometheus | None:
        return next(self._stores(), None)


def find_prometheus(client: Client) -> tuple[Prometheus | None, bool]:
    """The first that holds any source's series, or else the first that answers; and whether it holds them."""
    search = PrometheusSearch(client)
    found = search.holding(SourceKind)
    return found or search.answering(), found is not None


def find_yunikorn(client: Client) -> Fetcher | None:
    return next(_services(client, 9080, fields="metadata.name=yunikorn-service"), None)
