"""Taking the audit's snapshot, once in each round."""

from typing import Protocol

from gpuledger.audit.continuity import nodes_with_a_past
from gpuledger.audit.gathering import Gatherer
from gpuledger.audit.rules import of_counts
from gpuledger.audit.waste_rules import POSSIBLY_STALLED, stalled
from gpuledger.controller.look import Sighted
from gpuledger.controller.rounds import RoundPolicy
from gpuledger.errors import GpuledgerError
from gpuledger.sources.lives import REMEMBERED
from gpuledger.sources.session import Destination, HasConventions, Session
from gpuledger.sources.snapshot_reader import SnapshotReader


class Eyes(Protocol):
    def see(self, *, with_the_past: bool) -> Sighted:
        """Raises GpuledgerError where the pods and jobs cannot be had."""


class Sight:
    def __init__(
        self, target: Destination, names: HasConventions, policy: RoundPolicy, plugin_config: str | None
    ) -> None:
        self._target, self._names, self._policy, self._plugin_config = target, names, policy, plugin_config

    def see(self, *, with_the_past: bool) -> Sighted:
        session, (limits, rules, *_) = Session(self._target, self._names), self._policy
        reader = SnapshotReader(session)
        reader.read_cluster(self._policy.namespace)
        if reader.inventory is None:
            raise GpuledgerError(f"cannot list the pods: {reader.reasons['pods']}")
        if "config-drift" in rules:
            reader.read_plugin_configs(self._plugin_config)
        reader.read_metrics(stalled(limits) if POSSIBLY_STALLED.name in rules else "")
        if of_counts(rules):
            reader.read_earlier_counts(nodes_with_a_past(reader.snapshot, REMEMBERED) if with_the_past else ())
            Gatherer(reader, rules, limits).count_exporters_holders()
        warnings = session.take_warnings()
        return Sighted(reader.inventory, reader.snapshot, reader.ended, reader.reasons, reader.failures, warnings)
