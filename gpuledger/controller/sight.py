"""Taking the audit's snapshot, once in each round."""

import logging
from typing import Protocol

from gpuledger.audit.continuity import nodes_with_a_past
from gpuledger.audit.exporter_interim import exporters_holders
from gpuledger.audit.rules import of_counts
from gpuledger.audit.waste_rules import POSSIBLY_STALLED, stalled
from gpuledger.cluster.errors import ApiError
from gpuledger.controller.exporter_past import ExporterPast
from gpuledger.controller.look import Sighted
from gpuledger.controller.rounds import RoundPolicy
from gpuledger.errors import GpuledgerError
from gpuledger.sources.lasting_session import LastingSession
from gpuledger.sources.lives import REMEMBERED
from gpuledger.sources.snapshot_reader import SnapshotReader

log = logging.getLogger(__name__)

_DISTRUST = "the figures are from a Prometheus that was discovered, and anyone can label a Service; pass --prometheus"


class Eyes(Protocol):
    def see(self, *, with_the_past: bool) -> Sighted:
        """Raises GpuledgerError where the pods and jobs cannot be had."""

    def rest(self) -> None:
        """While another replica is the active one."""


class Sight:
    def __init__(self, session: LastingSession, policy: RoundPolicy, plugin_config: str | None) -> None:
        if plugin_config and not all(plugin_config.partition("/")):
            raise GpuledgerError("write --plugin-config as NAMESPACE/NAME")
        self._session, self._policy, self._plugin_config = session, policy, plugin_config
        self._past = ExporterPast(session.target.cluster_label, session.conventions, policy.limits)
        self._source, self._notes = "", set[str]()

    def rest(self) -> None:
        self._session.rest()

    def _read_plugin_configs(self, reader: SnapshotReader) -> list[str]:
        """Returns notes. Without a flag that names it, not to be allowed is the rule."""
        try:
            refusal = reader.read_plugin_configs(self._plugin_config)
        except ApiError:
            raise
        except GpuledgerError as error:
            refusal = str(error)
        return [f"config-drift is not checked against the ConfigMap: {refusal}"] * bool(refusal and self._plugin_config)

    def _read_counts(self, reader: SnapshotReader, *, with_the_past: bool) -> None:
        session = self._session
        # Idle time from a store that was only discovered would stay in the GPUUsages, and jobs be stopped on it.
        if with_the_past and session.asks_a_store:
            reader.read_earlier_counts(nodes_with_a_past(reader.snapshot, REMEMBERED))
        try:
            if exporters_holders(reader.snapshot) and (store := session.exporter_prometheus):
                reader.snapshot = self._past.counted(reader.snapshot, store)
        except GpuledgerError as error:
            reader.failures["earlier"] = str(error)

    def _tell(self, source: str, notes: list[str]) -> None:
        if source and source != self._source:
            log.info("the figures are from %s", source)
        for note in dict.fromkeys(notes):
            if note not in self._notes:
                log.warning("%s", note)
        if self._notes and not notes:
            log.info("nothing is missing any more")
        self._source, self._notes = source, set(notes)

    def see(self, *, with_the_past: bool) -> Sighted:
        session, (limits, rules, *_) = self._session, self._policy
        session.begin()
        reader = SnapshotReader(session)
        reader.read_cluster(self._policy.namespace)
        if (inventory := reader.inventory) is None:
            raise GpuledgerError(f"cannot list the pods: {reader.reasons['pods']}")
        notes = self._read_plugin_configs(reader) if "config-drift" in rules else []
        found = reader.read_metrics(stalled(limits) if POSSIBLY_STALLED.name in rules else "")
        if of_counts(rules):
            self._read_counts(reader, with_the_past=with_the_past)
        warnings = session.take_warnings()
        distrust = _DISTRUST if found.is_of_a_store and not session.asks_a_store else ""
        notes += [*inventory.notes, *found.notes, *reader.failures.values(), *warnings]
        notes += [f"No job is stopped: {distrust}"] * bool(distrust)
        self._tell(found.source.name if found.source else "", notes)
        return Sighted(inventory, reader.snapshot, reader.ended, reader.reasons, reader.failures, warnings, distrust)
