"""Every check of an installation, in order."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.listing import load_nodes, webhook_configuration
from gpuledger.cluster.pods import PodView
from gpuledger.cluster.setup import Admission
from gpuledger.doctor.admission import check_annotations, check_webhook
from gpuledger.doctor.checks import ASK_FOR_THE_ROLE, Check, Outcome
from gpuledger.doctor.controller_survey import check_controller
from gpuledger.doctor.exporter import check_exporter, compare_with_exporter
from gpuledger.doctor.installation import Installation, nodes_at_risk_of_reset, resets_time_slicing
from gpuledger.doctor.readers import check_admin_claim, check_readers, check_yunikorn
from gpuledger.doctor.refusals import if_allowed
from gpuledger.doctor.sidecar_survey import survey_sidecars
from gpuledger.doctor.sidecars import check_sidecars, injects_sidecars
from gpuledger.doctor.store import check_prometheus, check_sidecar_scrape, lately_scraped, unusable
from gpuledger.errors import GpuledgerError
from gpuledger.schema import PREFIX, SIDECAR_PREFIX
from gpuledger.sources.choice import SourceChoice
from gpuledger.sources.cluster_scope import of_one_cluster
from gpuledger.sources.discovery import component_pods, components, reader_pods
from gpuledger.sources.figures import read_readers, read_uses
from gpuledger.sources.prometheus import Prometheus
from gpuledger.sources.scrape import Scraped
from gpuledger.sources.session import MOST_READERS, Session
from gpuledger.workloads.kinds import EVENT, NODE, Kind
from gpuledger.workloads.objects import Json, Meta, mapping, only

DAEMON_SET = Kind("apps", "DaemonSet", "daemonsets")
# Where the cluster cannot say what is installed, what Prometheus has scraped in these times does.
_READERS_SEEN, _SIDECARS_SEEN = 6 * 3600, 7 * 86400


def _node_essentials(node: Json) -> Json:
    metadata, status = mapping(node, "metadata"), mapping(node, "status")
    return {"metadata": only(metadata, "name", "labels"), "status": only(status, "nodeInfo")}


def _read_installation(client: Client) -> Installation:
    """As much of it as the caller may read."""
    pods = if_allowed(lambda: reader_pods(client))
    if pods is None:
        return Installation()
    daemon_sets = if_allowed(lambda: components(client, DAEMON_SET, "reader"))
    warnings: list[Json] = []
    for namespace in {Meta.of(each).namespace for each in (*pods, *(daemon_sets or ()))}:
        warnings += if_allowed(partial(client.list, EVENT, namespace, fields="type=Warning")) or ()
    return Installation(map(_node_essentials, client.list(NODE)), pods, daemon_sets, warnings)


class _Examination:
    def __init__(self, session: Session) -> None:
        self._session, self._client = session, session.optional_client
        self._pods: Sequence[PodView] | None = None
        self._is_registered = False
        self._why_no_store: GpuledgerError | None = None

    def _admission(self, client: Client) -> Iterator[Check]:
        session, dra_plugins = self._session, list[Json]()

        def note_plugin(pod: Json) -> None:
            if resets_time_slicing(pod):
                dra_plugins.append(pod)

        try:
            configuration = webhook_configuration(client)
            self._is_registered = configuration is not None
            yield from check_webhook(client, configuration, session.target.namespace or client.namespace, time.time())
            self._pods = session.inventory("", note_plugin).pods
            yield check_annotations(self._pods, Admission.of(configuration))
            if dra_plugins:
                yield from check_admin_claim(nodes_at_risk_of_reset(reader_pods(client), dra_plugins))
        except ApiError as error:
            if not error.forbidden:
                raise
            yield Check("webhook", Outcome.UNCHECKED, str(error), ASK_FOR_THE_ROLE)

    @cached_property
    def _store(self) -> Prometheus | None:
        """Without --cluster, a store of several is checked whole. A cluster of sidecars may have no series just now."""
        store, target = self._session.any_prometheus, self._session.target
        if store is None or not target.cluster:
            return store
        for seconds in (0, _SIDECARS_SEEN):
            try:
                return of_one_cluster(store, target.cluster_label, target.cluster, seconds)[0]
            except GpuledgerError as error:
                self._why_no_store = error
        return None

    def _scrape_checks(self, checks: Iterable[Check]) -> list[Check]:
        return [unusable(self._why_no_store)] if self._store is None and self._why_no_store else list(checks)

    def _lately_scraped(self, prefix: str, seconds: int) -> list[str]:
        try:
            return lately_scraped(self._store, prefix, seconds) if self._store else []
        except ApiError:  # the Prometheus check says why
            return []

    def _has_sidecars(self) -> bool:
        replicas = (client := self._client) and if_allowed(lambda: component_pods(client, "webhook"))
        if any(map(injects_sidecars, replicas or ())) or any(pod.sidecar_port for pod in self._pods or ()):
            return True
        return not replicas and bool(self._lately_scraped(SIDECAR_PREFIX, _SIDECARS_SEEN))

    def _comparison(self, nodes: Collection[str]) -> Iterator[Check]:
        session = self._session
        try:
            if session.choice is SourceChoice.AUTO and self._store and (theirs := session.exporter_prometheus):
                yield from compare_with_exporter(self._store, theirs, nodes)
        except GpuledgerError as error:
            yield Check("dcgm", Outcome.UNCHECKED, f"not compared with dcgm-exporter: {error}")

    def exporter(self) -> list[Check]:
        try:
            store = self._session.exporter_prometheus
            return list(check_exporter(store, self._session.target.cluster_label)) if store else []
        except GpuledgerError as error:
            return [unusable(error)]

    def _without_readers(self, scraped: Scraped, are_stored: bool) -> list[Check]:
        """Nothing where nothing at all measures or is installed. The checks of the readers then say what is missing."""
        if are_stored or self._has_sidecars():
            sidecars = survey_sidecars(self._client, self._store, self._pods, scraped)
            settled = list(sidecars.answers) if self._pods is None else sidecars.settled
            return [*check_sidecars(sidecars), *self._scrape_checks([check_sidecar_scrape(self._store, settled)])]
        exporter, cure = self.exporter(), "install the chart with reader.enabled=true, or sidecar.enabled=true"
        if self._is_registered:
            detail = "there is no node reader, no sidecar is injected, and no series of dcgm-exporter was found"
            return exporter or [Check("sources", Outcome.FAILED, detail, cure)]
        if any(each.outcome is Outcome.OK for each in exporter):
            cure = f"for measured use and shared cards, {cure}; `doctor --source dcgm` checks only dcgm-exporter"
            return [*exporter, Check("readers", Outcome.FAILED, "no node reader or sidecar was found", cure)]
        return exporter

    def _of_the_figures(self) -> Iterator[Check]:
        session, client, gpu_nodes = self._session, self._client, list[str]()
        if client:
            yield from self._admission(client)
            gpu_nodes = [node.name for node in load_nodes(client, session.conventions) if node.has_gpus]
        scraped, why_none = session.scraped(most=MOST_READERS)
        source = self._store if why_none else scraped
        try:
            states = read_readers(source) if source else {}
            uses = read_uses(source, {}, ("namespace", "job_kind", "job_name", "scheduler")) if source else []
        except ApiError:  # the Prometheus check says why
            states, uses = {}, []
        readers = {node: each for node, each in states.items() if not each.is_sidecar}
        silent = {*gpu_nodes, *scraped.failures} - readers.keys()
        is_sound = not silent and not any(reader.problems for reader in readers.values())
        is_sound &= bool(readers) or not self._is_registered
        installation = _read_installation(client) if client and not is_sound else Installation()
        are_wanted = bool(readers or scraped.failures) or installation.has_readers
        if are_wanted is None and (gone := self._lately_scraped(PREFIX, _READERS_SEEN)):
            are_wanted, gpu_nodes = True, gpu_nodes or gone
        if not are_wanted and (instead := self._without_readers(scraped, bool(states))):
            yield from instead
            return
        yield from check_readers(gpu_nodes, readers, scraped.failures, installation)
        yield from check_yunikorn(uses, readers)
        yield from self._scrape_checks(check_prometheus(self._store, list(readers)))
        yield from self._comparison({*gpu_nodes, *readers} if client or session.target.reader else ())

    def checks(self) -> Iterator[Check]:
        yield from self._of_the_figures()
        if self._client:
            yield from check_controller(self._client, self._pods or ())


def examine(session: Session) -> Iterator[Check]:
    if session.choice is not SourceChoice.DCGM:
        return _Examination(session).checks()
    cure = "have Prometheus scrape dcgm-exporter, or name one that does with --prometheus"
    missing = Check("dcgm", Outcome.FAILED, "no series of dcgm-exporter from the last hour was found", cure)
    return iter(_Examination(session).exporter() or [missing])
