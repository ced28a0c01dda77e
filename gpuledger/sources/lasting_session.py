"""A session that looks again and again: it watches the cluster, and scrapes all readers however many."""

from collections.abc import Sequence

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError, NoClusterError
from gpuledger.cluster.pods import PodView
from gpuledger.cluster.watched import WatchedCluster
from gpuledger.errors import GpuledgerError
from gpuledger.sources import discovery, scrape_targets
from gpuledger.sources.choice import SourceChoice
from gpuledger.sources.lasting_stores import LastingStores
from gpuledger.sources.prometheus import Prometheus
from gpuledger.sources.scrape import Scraped, ScrapeTarget
from gpuledger.sources.session import Destination, HasConventions, Session
from gpuledger.sources.watched_facts import WatchedFacts

_FOR_SIDECARS = 30.0  # all together


class LastingSession(Session):
    """Raises GpuledgerError at once for a setting that cannot work. Call `begin` before each look."""

    _most_readers = None
    _stores: LastingStores
    facts: WatchedFacts

    def __init__(self, target: Destination, given: HasConventions | None = None) -> None:
        super().__init__(target, given)
        if self._named_readers and self.choice is SourceChoice.DCGM:
            raise GpuledgerError("--source dcgm reads Prometheus, so --reader is of no use with it")
        self._stores = LastingStores(target, lambda: self.optional_client)
        if self.optional_client is None:
            raise NoClusterError("no cluster: no kubeconfig was found; pass --kubeconfig or set KUBECONFIG")
        self.client = self.optional_client
        # So a pod needs no right to pods/proxy, which reaches every port of every pod.
        self._route = (
            scrape_targets.by_address if self.client.is_in_a_pod else scrape_targets.through_the_api(self.client)
        )
        self.facts, self._is_watching = self._new_facts(), False

    def _new_facts(self) -> WatchedFacts:
        watched = WatchedCluster(self.client, self.conventions, self.namespace(all_by_default=True))
        return WatchedFacts(self.client, watched, self.conventions, self.target.cluster_label)

    def begin(self) -> None:
        """Raises GpuledgerError unless the pods, jobs and namespaces are current and whole."""
        self._is_watching, self._scoped, self.cluster_notes = True, {}, []
        self.facts.forget()
        self._stores.renew()
        self.facts.watched.confirm()

    def rest(self) -> None:
        """Watch nothing until the next look."""
        if self._is_watching:
            self.facts.watched.stop()
            self.facts, self._is_watching = self._new_facts(), False

    def _of_the_cluster(self, store: Prometheus | None) -> Prometheus | None:
        try:
            return super()._of_the_cluster(store)
        except GpuledgerError as error:
            if self.asks_a_store or isinstance(error, ApiError):
                raise
            raise ApiError(str(error)) from error  # one that nobody named must not stop the look

    def _readers_in(self, namespace: str) -> list[ScrapeTarget]:
        labels = discovery.component_labels("reader")
        pods = self.facts.watched.selected_pods(namespace, labels, scrape_targets.reader_pod)
        return scrape_targets.of_readers(pods, self._route)

    def _reader_targets(self, client: Client) -> list[ScrapeTarget]:
        if client.is_in_a_pod:  # a tenant's namespace may be privileged too
            return self._readers_in(client.namespace)
        try:
            return self._readers_in("")
        except ApiError as error:
            if not error.forbidden:
                raise
        return self._readers_in(discovery.HOME_NAMESPACE)

    def _scrape_sidecars(self, scraped: Scraped, client: Client, pods: Sequence[PodView]) -> None:
        targets = scrape_targets.of_sidecars(pods, scraped.nodes_with_reader, self._route)
        scraped.scrape(scrape_targets.in_turns(targets), _FOR_SIDECARS)
