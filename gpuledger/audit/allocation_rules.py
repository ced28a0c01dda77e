"""Rules about what the allocators gave out."""

from collections.abc import Iterator

from gpuledger.audit.declaration import Alert, Rule, Sieve
from gpuledger.audit.evidence import for_the_operator, joined, named, short
from gpuledger.audit.findings import Observation, Severity, Subject, Thresholds
from gpuledger.audit.parties import ALLOCATED, HOLDER, REPLICATED, grouped, holders
from gpuledger.audit.queries import CARD, NOT_MIG, bracketed, highest, series
from gpuledger.audit.support import (
    NO_ALLOCATIONS,
    ONLY_THE_REQUEST,
)
from gpuledger.metrics import Metric
from gpuledger.schema import Allocator
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.promql import one_of
from gpuledger.sources.snapshot import Snapshot


def replicas_same_card(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    for holdings in grouped(holders(snapshot), lambda use: use.container):
        asked = sum(use.devices or 0 for use in holdings)
        for use in holdings:
            if use["sharing"] in REPLICATED and not use["mig_profile"] and (use.devices or 0) > 1:
                shares = [each.held for each in holdings]
                worth = "" if None in shares else f", worth {sum(filter(None, shares)):.2f}"
                yield Observation(
                    Severity.HIGH,
                    Subject.of(use),
                    f"asked for {asked:g} GPUs and got {len(holdings)} card(s){worth}: "
                    f"{use.devices:g} are replicas of {short(use['gpu_uuid'])}",
                    "run it on exclusive cards or ask for one replica; failRequestsGreaterThanOne refuses such pods",
                )


def _replicas_query(limits: Thresholds) -> str:
    return f"{series(Metric.HELD_DEVICES, HOLDER, one_of('sharing', REPLICATED), NOT_MIG)} > 1"


def _replicas_sieve(limits: Thresholds) -> str:
    return f"{highest(Metric.HELD_DEVICES, HOLDER, one_of('sharing', REPLICATED), NOT_MIG)} > 1"


REPLICAS_SAME_CARD = Rule(
    replicas_same_card,
    name="replicas-same-card",
    sources={SourceKind.SIDECAR: ONLY_THE_REQUEST, SourceKind.DCGM: NO_ALLOCATIONS},
    severities=(Severity.HIGH,),
    finds="A container asked for several GPUs, and got two or more replicas of the same card.",
    history=(_replicas_query,),
    sieve=Sieve(
        _replicas_sieve, tuple(series(each, HOLDER) for each in (Metric.INFO, Metric.HELD, Metric.HELD_DEVICES))
    ),
    alerts=(
        Alert(
            "GpuReplicasSameCard",
            _replicas_query,
            "warning",
            "{{ $labels.namespace }}/{{ $labels.pod }} got {{ $value }} replicas of one card.",
            lasting="5m",
        ),
    ),
)


def double_allocated(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    """A placeholder counts here: the pod that replaces it will meet the same neighbour."""
    live = (use for use in snapshot.uses or () if use.info and use["gpu_uuid"] and not use["mig_profile"])
    for on_card in grouped(live, lambda use: use.card):
        by_plugin, by_dra = (
            [use for use in on_card if use["allocator"] == each] for each in (Allocator.DEVICE_PLUGIN, Allocator.DRA)
        )
        if by_plugin and by_dra:
            use = by_dra[0]
            of_plugin = joined(f"the plugin gave {short(use['gpu_uuid'])} to ", named(by_plugin, use))
            evidence = joined(of_plugin, ", and DRA gave it to ", named(by_dra, use))
            fix = "run either the device plugin or the DRA driver on this node: neither sees the other's allocations"
            yield Observation(Severity.CRITICAL, Subject.of(use), evidence, for_the_operator(fix))


def _double_query(limits: Thresholds) -> str:
    live = series(Metric.INFO, ALLOCATED, 'gpu_uuid!=""', NOT_MIG)
    return f"count by ({CARD}) {bracketed(f'count by ({CARD}, allocator) ({live})')} > 1"


def _double_sieve(limits: Thresholds) -> str:
    by_dra, by_plugin = (
        highest(Metric.INFO, f'allocator="{each}"', NOT_MIG) for each in (Allocator.DRA, Allocator.DEVICE_PLUGIN)
    )
    return f"{by_dra} and on ({CARD}) {by_plugin}"


DOUBLE_ALLOCATED = Rule(
    double_allocated,
    name="double-allocated",
    sources={SourceKind.SIDECAR: ONLY_THE_REQUEST, SourceKind.DCGM: NO_ALLOCATIONS},
    severities=(Severity.CRITICAL,),
    finds="The device plugin and DRA both gave out the same card.",
    history=(_double_query,),
    sieve=Sieve(_double_sieve, (series(Metric.INFO, ALLOCATED),)),
    alerts=(
        Alert(
            "GpuDoubleAllocated",
            _double_query,
            "critical",
            "The device plugin and DRA have both given out a card on {{ $labels.node }}.",
            lasting="2m",
        ),
    ),
)
