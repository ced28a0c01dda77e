"""From a command's settings to a cluster and a source of metrics."""

import os
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.cluster.errors import ApiError, NoClusterError
from gpuledger.cluster.http import Endpoint
from gpuledger.cluster.inventory import Inventory
from gpuledger.cluster.listing import load_inventory
from gpuledger.cluster.pods import PodView
from gpuledger.errors import GpuledgerError
from gpuledger.schema import PROBLEMS, Problem
from gpuledger.sources import discovery, scrape
from gpuledger.sources.choice import SourceChoice
from gpuledger.sources.cluster_scope import of_one_cluster
from gpuledger.sources.figures import ReaderState, Source, read_readers
from gpuledger.sources.prometheus import Prometheus
from gpuledger.sources.promql import check_label
from gpuledger.wording import some
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.objects import Json

# With more readers than this, scraping them all through the API server is the last resort.
MOST_READERS = 50


class Destination(Protocol):
    """Which cluster, which part of it, and where its metrics are."""

    namespace: str | None
    all_namespaces: bool
    kubeconfig: str | None
    context: str | None
    reader: list[str] | None
    prometheus: str | None
    prometheus_token: str | None
    prometheus_ca: str | None
    prometheus_header: list[str] | None
    cluster: str | None
    cluster_label: str
    source: str


class HasConventions(Protocol):
    def conventions(self) -> Conventions: ...


class FoundMetrics(NamedTuple):
    source: Source | None
    readers: dict[str, ReaderState]
    notes: list[str]  # with no source, the first says why


class Session:
    def __init__(
        self,
        target: Destination,
        given: HasConventions | None = None,
        at: float | None = None,
        since: float | None = None,
    ) -> None:
        if target.reader and target.prometheus:
            raise GpuledgerError("give --reader or --prometheus, not both")
        check_label(target.cluster_label)
        self.target, self.at, self.since = target, at, since
        self.choice = SourceChoice(getattr(target, "source", SourceChoice.AUTO))  # the first release had none
        self.cluster_notes: list[str] = []
        self.conventions = given.conventions() if given else Conventions()

    @cached_property
    def optional_client(self) -> Client | None:
        """None where there is no cluster, but a flag names the metrics."""
        try:
            return Client(connect(self.target.kubeconfig, self.target.context))
        except NoClusterError:
            if self.target.reader or self._prometheus_address:
                return None
            raise

    def namespace(self, *, all_by_default: bool) -> str:
        """Empty for all of them."""
        if self.target.all_namespaces or self.target.namespace:
            return "" if self.target.all_namespaces else self.target.namespace or ""
        return "" if all_by_default or self.optional_client is None else self.optional_client.namespace

    @property
    def _prometheus_address(self) -> str:
        """Arena's variable works too."""
        return self.target.prometheus or ("" if self.target.reader else os.environ.get("PROMETHEUS_ADDRESS", ""))

    def _prometheus_headers(self) -> dict[str, str]:
        headers = {}
        for header in self.target.prometheus_header or ():
            cut = min((index for index in (header.find("="), header.find(":")) if index > 0), default=0)
            if not cut or not header.isprintable():
                raise GpuledgerError("write --prometheus-header as NAME=VALUE")
            headers[header[:cut].strip()] = header[cut + 1 :].strip()
        # Arena's token belongs to Arena's address, and must not go to another.
        token = self.target.prometheus_token or ("" if self.target.prometheus else os.environ.get("PROMETHEUS_TOKEN"))
        try:
            token = token and (Path(token[1:]).read_text() if token.startswith("@") else token).strip()
            if self.target.prometheus_ca:
                Path(self.target.prometheus_ca).read_bytes()
        except OSError as error:
            raise GpuledgerError(f"cannot read {error.filename}: {error.strerror}") from error
        if token and not token.isprintable():
            raise GpuledgerError("the Prometheus token must be one line")
        return headers | ({"Authorization": f"Bearer {token}"} if token else {})

    @cached_property
    def _found_prometheus(self) -> tuple[Prometheus | None, bool]:
        if address := self._prometheus_address:
            client = self.optional_client if discovery.names_a_service(address) else None
            service = discovery.service_at(address, client, 9090, self._prometheus_headers(), self.target.prometheus_ca)
            return Prometheus(service), True
        return discovery.find_prometheus(self.optional_client) if self.optional_client else (None, False)

    @property
    def any_prometheus(self) -> Prometheus | None:
        """Also one that does not hold our metrics."""
        return self._found_prometheus[0]

    @property
    def prometheus(self) -> Prometheus | None:
        found, has_ours = self._found_prometheus
        return found.at(self.at) if found and has_ours else None

    def need_prometheus(self, what: str) -> Prometheus:
        if self.prometheus is None:
            raise GpuledgerError(
                f"{what} needs a Prometheus that scrapes the readers, and none was found: pass --prometheus"
            )
        return self.prometheus

    @cached_property
    def cluster_prometheus(self) -> Prometheus | None:
        """For `top` and `audit`: only the cluster that --cluster names, and never two nodes of one name."""
        if (whole := self.prometheus) is None:
            return None
        seconds = int(time.time() - self.since) + 1 if self.since else 0
        store, self.cluster_notes = of_one_cluster(whole, self.target.cluster_label, self.target.cluster, seconds)
        return store

    def take_warnings(self) -> list[str]:
        """Of the store's partial answers since the last call."""
        store = vars(self).get("cluster_prometheus")  # to ask for it would be to look for one
        warnings: list[str] = store.warnings if store else []
        taken = warnings.copy()
        warnings.clear()
        return taken

    def inventory(self, namespace: str, each_pod: Callable[[Json], None] = lambda pod: None) -> Inventory:
        if self.at:
            return Inventory(
                notes=["The past is shown from metrics alone, so requests and pods that held nothing are not."]
            )
        if self.optional_client is None:
            return Inventory(notes=["There is no cluster, so this is from metrics alone."])
        return load_inventory(self.optional_client, namespace, self.conventions, each_pod)

    def scraped(self, pods: Sequence[PodView] = (), most: int | None = None) -> tuple[scrape.Scraped, str]:
        """The readers' own answers, and why if there are none. Over `most` readers are left to Prometheus."""
        scraped, why = scrape.Scraped(), "no reader is running; is the chart installed?"
        if self.target.reader or self.optional_client is None:
            urls = (url.rstrip("/").removesuffix("/metrics") for url in self.target.reader or ())
            scraped.scrape(scrape.ScrapeTarget(Endpoint(url), {}) for url in urls)
        else:
            try:
                targets = discovery.reader_targets(self.optional_client)
                if most and len(targets) > most and self.prometheus:
                    return scraped, "there are too many readers to scrape"
                scraped.scrape(targets)
            except ApiError as error:
                if not error.forbidden:
                    raise
                why = "you may not list the readers' pods; pass --prometheus, or ask for the operator's role"
            scraped.scrape(discovery.sidecar_targets(self.optional_client, pods, scraped.nodes_with_reader))
        if any(scraped.samples.values()):
            return scraped, ""
        failures = [reason if key in reason else f"{key}: {reason}" for key, reason in sorted(scraped.failures.items())]
        return scraped, some(failures, 2) if failures else why

    def _source(self, pods: Sequence[PodView]) -> tuple[Source | None, str]:
        if self.at:
            self.need_prometheus("--at")
        scraped, why = (None, "") if self.at or self._prometheus_address else self.scraped(pods, MOST_READERS)
        if scraped and not why:
            return scraped, ""
        try:
            return None if self.target.reader and not self.at else self.cluster_prometheus, why
        except ApiError as error:
            return None, str(error)

    def notes_on_clusters(self, source: Source) -> list[str]:
        if not isinstance(source, scrape.Scraped):
            return self.cluster_notes
        if not self.target.cluster:
            return []
        whose = "that --reader names" if self.target.reader else "of kubectl's context"
        return [f"The present is from the readers {whose}. --cluster applies only to what is asked of Prometheus."]

    def metrics(
        self, pods: Sequence[PodView] = (), expected_nodes: Sequence[str] = (), *, may_lack: bool = False
    ) -> FoundMetrics:
        """Metrics that cannot be had are a note, not an error, wherever there is a cluster to show without them."""
        source, why = self._source(pods)
        try:
            readers = read_readers(source) if source else {}
            if source and not readers:
                why = f"{source.name} has no gpuledger metrics{' for that time' if self.at else ''}"
                source = None
        except ApiError as error:
            source, why = None, str(error)
        if source is None:
            if not may_lack and (self.at or self.optional_client is None):
                raise GpuledgerError(why)
            return FoundMetrics(None, {}, [f"No metrics, so use is N/A: {why}"])
        expected = {*expected_nodes, *(pod.node for pod in pods if pod.is_allocated and pod.devices != 0)}
        down = [f"{node} ({reason})" for node, reason in source.failures.items() if node not in readers]
        down += expected - readers.keys() - source.failures.keys()
        notes = [f"No reader answers on {some(down)}, so the cards there are unknown."] if down else []
        for problem in Problem:
            if nodes := [node for node, reader in readers.items() if problem in reader.problems]:
                notes.append(f"On {some(nodes)}, {PROBLEMS[problem][0]}: see `gpuledger doctor`.")
        return FoundMetrics(source, readers, notes + self.notes_on_clusters(source))
