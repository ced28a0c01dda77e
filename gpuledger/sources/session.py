"""From a command's settings to a cluster and a source of metrics."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Protocol

from gpuledger.cluster.arena_config import ArenaConfig
from gpuledger.cluster.client import Client
from gpuledger.cluster.config import connect
from gpuledger.cluster.errors import ApiError, NoClusterError
from gpuledger.cluster.http import Endpoint
from gpuledger.cluster.inventory import Inventory
from gpuledger.cluster.pods import PodView
from gpuledger.cluster.watching_client import WatchingClient
from gpuledger.errors import GpuledgerError
from gpuledger.sources import discovery, scrape
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.sources.cluster_facts import ClusterFacts
from gpuledger.sources.cluster_scope import of_one_cluster
from gpuledger.sources.combined_source import CombinedSource
from gpuledger.sources.exporter_source import with_exporter
from gpuledger.sources.figures import ReaderState, Source, read_readers
from gpuledger.sources.gaps import are_all_read, has_node_readers, notes_on_nodes
from gpuledger.sources.prometheus import Prometheus
from gpuledger.sources.promql import check_label
from gpuledger.sources.stores import Stores, StoreSettings
from gpuledger.wording import some
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.objects import Json

# With more readers than this, scraping them all through the API server is the last resort.
MOST_READERS = 50
NO_METRICS = "No metrics, so use is N/A"
_NONE_RUNNING = "no node reader or sidecar is running"


class Destination(StoreSettings, Protocol):
    """Which cluster, which part of it, and where its metrics are."""

    namespace: str | None
    all_namespaces: bool
    kubeconfig: str | None
    context: str | None
    cluster: str | None
    cluster_label: str
    source: str


class HasConventions(Protocol):
    def conventions(self) -> Conventions: ...


class FoundMetrics(NamedTuple):
    source: Source | None
    readers: dict[str, ReaderState]
    notes: list[str]  # with no source, the first says why

    @property
    def is_of_a_store(self) -> bool:
        """In whole or in part, as against scraped."""
        return self.source is not None and not isinstance(self.source, scrape.Scraped)


class Session:
    _most_readers: int | None = MOST_READERS

    def __init__(
        self,
        target: Destination,
        given: HasConventions | None = None,
        at: float | None = None,
        since: float | None = None,
        arena: ArenaConfig | None = None,
        watches: bool = False,
    ) -> None:
        if target.reader and target.prometheus:
            raise GpuledgerError("give --reader or --prometheus, not both")
        check_label(target.cluster_label)
        self.target, self.at, self.since = target, at, since
        self.choice = SourceChoice(getattr(target, "source", SourceChoice.AUTO))  # the first release had none
        self.cluster_notes: list[str] = []
        self.conventions = given.conventions() if given else Conventions()
        self.facts = ClusterFacts(lambda: None if at else self.optional_client, self.conventions, target.cluster_label)
        self._stores = Stores(target, lambda: self.optional_client, arena)
        self._arena, self._watches = arena, watches
        self._scoped: dict[Prometheus, Prometheus] = {}

    @cached_property
    def optional_client(self) -> Client | None:
        """None where there is no cluster, but a flag names the metrics."""
        try:
            connection = connect(self.target.kubeconfig, self.target.context)
            return WatchingClient(connection) if self._watches else Client(connection, is_patient=True)
        except NoClusterError:
            if self.target.reader or self._stores.address:
                return None
            raise

    def namespace(self, *, all_by_default: bool) -> str:
        """Empty for all of them."""
        if self.target.all_namespaces or self.target.namespace:
            return "" if self.target.all_namespaces else self.target.namespace or ""
        if all_by_default or self.optional_client is None:
            return ""
        of_context = self.optional_client.namespace
        if self._arena and (own := self._arena.namespace) not in ("", of_context):
            self._arena.note(f"The namespace {own} is from {self._arena.path}; -n chooses another.")
            return own
        return of_context

    @property
    def asks_a_store(self) -> bool:
        """As against scraping the readers first."""
        return bool(self.at or self._stores.address)

    @property
    def _best_store(self) -> Prometheus | None:
        return self._stores.holding(*self.choice.kinds, or_once_did=True)

    @property
    def any_prometheus(self) -> Prometheus | None:
        """Also one that holds no source's series."""
        return self._best_store or self._stores.answering()

    @property
    def prometheus(self) -> Prometheus | None:
        return found.at(self.at) if (found := self._best_store) else None

    def need_prometheus(self, what: str) -> Prometheus:
        if (found := self.prometheus) is None:
            raise GpuledgerError(
                f"{what} needs a Prometheus with {self.choice.words} series, and none was found: pass --prometheus"
            )
        return found

    def _of_the_cluster(self, store: Prometheus | None) -> Prometheus | None:
        if store and store not in self._scoped:
            seconds, target = int(time.time() - self.since) + 1 if self.since else 0, self.target
            scoped, notes = of_one_cluster(
                store.at(self.at), target.cluster_label, target.cluster, seconds, self.choice
            )
            self._scoped[store] = scoped
            self.cluster_notes += notes
        return self._scoped[store] if store else None

    @property
    def cluster_prometheus(self) -> Prometheus | None:
        """For `top` and `audit`: only the cluster that --cluster names, and never two nodes of one name."""
        return self._of_the_cluster(self._best_store)

    @property
    def exporter_prometheus(self) -> Prometheus | None:
        """The same for dcgm-exporter's series, which another Prometheus may have."""
        is_wanted = SourceKind.DCGM in self.choice.kinds
        return self._of_the_cluster(
            self._stores.holding(SourceKind.DCGM, or_once_did=bool(self.at)) if is_wanted else None
        )

    def take_warnings(self) -> list[str]:
        """Of the stores' partial answers since the last call."""
        taken = [warning for store in self._scoped for warning in store.warnings]
        for store in self._scoped:
            store.warnings.clear()
        return taken

    def notes_on_watches(self) -> list[str]:
        client = self.optional_client if self._watches else None
        kinds = [kind.plural for kind in client.unwatchable.copy()] if isinstance(client, WatchingClient) else []
        return [f"You may not watch {some(kinds, 3)}, so each refresh lists them."] * bool(kinds)

    def inventory(self, namespace: str, each_pod: Callable[[Json], None] | None = None) -> Inventory:
        if self.at:
            return Inventory(
                notes=["The past is shown from metrics alone, so requests and pods that held nothing are not."]
            )
        if self.optional_client is None:
            return Inventory(notes=["There is no cluster, so this is from metrics alone."])
        return self.facts.inventory(self.optional_client, namespace, each_pod)

    @cached_property
    def _named_readers(self) -> list[scrape.ScrapeTarget]:
        urls = (url.rstrip("/").removesuffix("/metrics") for url in self.target.reader or ())
        return [scrape.ScrapeTarget(Endpoint(url), {}) for url in urls]

    def _reader_targets(self, client: Client) -> list[scrape.ScrapeTarget]:
        return discovery.reader_targets(client)

    def _scrape_sidecars(self, scraped: scrape.Scraped, client: Client, pods: Sequence[PodView]) -> None:
        scraped.scrape(discovery.sidecar_targets(client, pods, scraped.nodes_with_reader))

    def scraped(
        self, pods: Sequence[PodView] | None = (), most: int | None = None, nodes: Collection[str] = ()
    ) -> tuple[scrape.Scraped, str]:
        """The readers' own answers, and why if there are none. Over `most` readers are left to Prometheus.

        With None for `pods`, they are listed unless node readers answer, and do so on all of `nodes`.
        """
        scraped, why = scrape.Scraped(), _NONE_RUNNING
        if self.target.reader or self.optional_client is None:
            scraped.scrape(self._named_readers)
        else:
            try:
                targets = self._reader_targets(self.optional_client)
                if most and len(targets) > most and self._stores.holding(SourceKind.READER):
                    return scraped, "there are too many readers to scrape"
                scraped.scrape(targets)
            except ApiError as error:
                if not error.forbidden:
                    raise
                why = "you may not list the readers' pods; pass --prometheus, or ask for the operator's role"
                if most and self._stores.holding(SourceKind.READER):
                    return scraped, why
            read = scraped.nodes_with_reader
            if pods is None:
                listing = None if read and read.issuperset(nodes) else self.facts.widest_listing()
                pods = listing.pods if listing else ()
            self._scrape_sidecars(scraped, self.optional_client, pods)
        if any(scraped.samples.values()):
            return scraped, ""
        failures = [reason if key in reason else f"{key}: {reason}" for key, reason in sorted(scraped.failures.items())]
        return scraped, some(failures, 2) if failures else why

    def _own(self, pods: Sequence[PodView] | None, nodes: Collection[str]) -> FoundMetrics:
        """Our readers and sidecars."""
        if self.choice is SourceChoice.DCGM:
            return FoundMetrics(None, {}, [])
        scraped, why = (None, "") if self.asks_a_store else self.scraped(pods, self._most_readers, nodes)
        try:
            source: Source | None = scraped
            if why or not scraped:
                source = None if self.target.reader and not self.at else self.cluster_prometheus
            readers = read_readers(source) if source else {}
        except ApiError as error:
            return FoundMetrics(None, {}, [str(error)])
        return FoundMetrics(source if readers else None, readers, [why] if why and not readers else [])

    def _with_exporter(self, own: FoundMetrics, expected: Collection[str]) -> FoundMetrics:
        if isinstance(own.source, scrape.Scraped) and not own.source.failures and are_all_read(own.readers, expected):
            return own
        try:
            # Where node readers are all that there is, a second Prometheus is not worth looking for.
            is_enough = are_all_read(own.readers, expected) and isinstance(own.source, Prometheus)
            store = (
                self.cluster_prometheus if is_enough and self.choice is SourceChoice.AUTO else self.exporter_prometheus
            )
            if store is None:
                return own
            directory_of = partial(self.facts.directory, store, self.at)
            label = self.target.cluster_label
            source = with_exporter(own.source, store, label, directory_of, has_node_readers(own.readers))
            if source is None:
                return own
            failed = [f"Our readers cannot be asked: {why}" for why in own.notes if self.target.reader]
            return FoundMetrics(source, read_readers(source), [*failed, *source.notes])
        except GpuledgerError as error:
            if own.source is None and not isinstance(error, ApiError):
                raise
            why = f"dcgm-exporter's series are left out: {error}" if own.source else str(error)
            return own._replace(notes=[*own.notes, why])

    def _why_none(self, reasons: Sequence[str]) -> str:
        if list(reasons) == [_NONE_RUNNING] and not self._scoped:
            reasons = [*reasons, f"no Prometheus with {self.choice.words} series was found (see --prometheus)"]
        if self._scoped:
            when = " for that time" if self.at else ""
            reasons = [*reasons, f"{next(iter(self._scoped)).name} has no {self.choice.words} metrics{when}"]
        return "; ".join(dict.fromkeys(reasons)) or f"no Prometheus with {self.choice.words} series was found"

    def notes_on_clusters(self, source: Source) -> list[str]:
        is_combined = isinstance(source, CombinedSource)
        if not isinstance(source.own if isinstance(source, CombinedSource) else source, scrape.Scraped):
            return self.cluster_notes
        whose = "that --reader names" if self.target.reader else "of kubectl's context"
        note = f"The present is from the readers {whose}. --cluster applies only to what is asked of Prometheus."
        return [note] * bool(self.target.cluster) + self.cluster_notes * is_combined

    def metrics(
        self, pods: Sequence[PodView] | None = (), expected_nodes: Sequence[str] = (), *, may_lack: bool = False
    ) -> FoundMetrics:
        """Metrics that cannot be had are a note, not an error, wherever there is a cluster to show without them."""
        if self.at:
            self.need_prometheus("--at")
        expected = {*expected_nodes, *(pod.node for pod in pods or () if pod.is_allocated and pod.devices != 0)}
        source, readers, notes = self._with_exporter(self._own(pods, expected), expected)
        if source is None:
            if not may_lack and (self.at or self.optional_client is None):
                raise GpuledgerError(self._why_none(notes))
            return FoundMetrics(None, {}, [f"{NO_METRICS}: {self._why_none(notes)}"])
        notes += notes_on_nodes(readers, expected, source.failures)
        return FoundMetrics(source, readers, notes + self.notes_on_clusters(source))
