"""Rules about containers that share a card. A figure that is not known never makes a finding."""

from collections.abc import Iterator

from gpuledger.audit.declaration import Alert, Rule, Sieve
from gpuledger.audit.evidence import gib, joined, named
from gpuledger.audit.findings import Observation, Severity, Subject, Thresholds, Wording
from gpuledger.audit.parties import HOLDER, REPLICATED, grouped, holders
from gpuledger.audit.queries import CARD, JOB, NOT_MIG, USE, bracketed, highest, lines, lowest, series, summed
from gpuledger.audit.support import (
    NO_SPLIT,
    ONLY_THE_REQUEST,
    SUPPORTED,
)
from gpuledger.metrics import Metric
from gpuledger.schema import BusyBasis
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import CardUse, Use
from gpuledger.sources.promql import one_of
from gpuledger.sources.snapshot import Snapshot
from gpuledger.workloads.sharing import WHOLE_GPU, Sharing

# Over a minute the driver's sampling alone moves a sharer's figure by up to a third of this.
SAMPLING_MARGIN = 0.1
CONTENDING = 0.4  # of a saturated card, taken by other jobs

_SHARER = f'{HOLDER}, sharing!="{Sharing.EXCLUSIVE}", {NOT_MIG}'
_MEASURED = f'busy_basis="{BusyBasis.MEASURED}"'
_ASKED_PLAINLY = f'resource="{WHOLE_GPU}", requested_sharing="{Sharing.DEPENDS_ON_NODE}"'


def _shared_cards(snapshot: Snapshot) -> Iterator[tuple[CardUse, list[Use]]]:
    """MIG instances are isolated from each other, so only unpartitioned cards count."""
    cards = {(card.node, card.uuid): card for card in snapshot.cards}
    sharers = (use for use in holders(snapshot) if use["sharing"] != Sharing.EXCLUSIVE and not use["mig_profile"])
    for group in grouped(sharers, lambda use: use.card):
        if card := cards.get(group[0].card):
            yield card, group


def memory_over_share(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    for card, sharers in _shared_cards(snapshot):
        for holdings in grouped(sharers, lambda use: use["pod_uid"]):
            # A pod's containers may divide the pod's part as they like.
            used, part = sum(use.memory or 0 for use in holdings), sum(use.memory_held or 0 for use in holdings)
            if not all(use.memory_held for use in holdings) or used <= part * limits.memory_factor:
                continue
            at_risk = [use for use in sharers if use not in holdings]
            evidence = f"uses {gib(used)}, {used / part:.1f}x its {gib(part)}"
            if card.memory is not None and card.memory_total:
                evidence += f"; {gib(card.memory_total - card.memory)} free"
            unseen = "whoever is scheduled there next"
            if holdings[0].source is SourceKind.SIDECAR:
                unseen = "any pod on the card that has no sidecar"
            yield Observation(
                Severity.HIGH if at_risk else Severity.WARNING,
                Subject.of(max(holdings, key=lambda use: use.memory or 0)),
                joined(evidence, "; at risk: ", named(at_risk, holdings[0]) or unseen),
                "cap its memory in the framework, or move it to MIG or MPS, which enforce a limit",
            )


def _memory_query(limits: Thresholds) -> str:
    pod = f"{CARD}, namespace, pod"
    used, part = (summed(pod, each, series(each, _SHARER)) for each in (Metric.MEMORY_USED, Metric.MEMORY_HELD))
    no_known_part = bracketed(series(Metric.INFO, _SHARER), f"unless on ({USE}) {series(Metric.MEMORY_HELD)} > 0")
    return lines(f"{used} / {part} > {limits.memory_factor}", f"unless on ({pod}) {no_known_part}")


def _of_sharers(*metrics: Metric) -> tuple[str, ...]:
    return tuple(
        series(each, _SHARER) if each.family == "container" else series(each) for each in (Metric.INFO, *metrics)
    )


def _memory_sieve(limits: Thresholds) -> str:
    """A pod is over its part only if one of its containers is."""
    return f"{highest(Metric.MEMORY_USED, _SHARER)} / {lowest(Metric.MEMORY_HELD, _SHARER)} >= {limits.memory_factor}"


MEMORY_OVER_SHARE = Rule(
    memory_over_share,
    name="memory-over-share",
    sources={SourceKind.SIDECAR: SUPPORTED, SourceKind.DCGM: NO_SPLIT},
    severities=(Severity.HIGH, Severity.WARNING),
    finds="A pod on a shared card uses more than its share of the memory. It is a warning if the pod is alone there.",
    thresholds=("memory_factor",),
    known_by=("node", "gpu_uuid", "namespace", "pod"),
    history=(_memory_query,),
    sieve=Sieve(
        _memory_sieve,
        _of_sharers(Metric.MEMORY_USED, Metric.MEMORY_HELD, Metric.CARD_MEMORY_USED, Metric.CARD_MEMORY_TOTAL),
    ),
    alerts=(
        Alert(
            "GpuMemoryOverShare",
            _memory_query,
            "warning",
            '{{ $labels.namespace }}/{{ $labels.pod }} uses {{ $value | printf "%.1f" }} times its share of a '
            "card's memory.",
            lasting="5m",
        ),
    ),
)


def _contended(snapshot: Snapshot, limits: Thresholds) -> Iterator[tuple[CardUse, Use, list[Use]]]:
    """Each busy sharer of a saturated card, with the other jobs' busy sharers."""
    for card, sharers in _shared_cards(snapshot):
        busy = [use for use in sharers if (use.busy or 0) >= limits.busy and use["busy_basis"] == BusyBasis.MEASURED]
        for use in busy if (card.busy or 0) >= limits.saturated else ():
            yield card, use, [other for other in busy if other.job != use.job]


def _busy_sharers_query(limits: Thresholds) -> str:
    return bracketed(
        f"{series(Metric.MEAN_UTILIZATION, _SHARER)} >= {limits.busy}",
        f"and on ({USE}) {series(Metric.INFO, _MEASURED)}",
    )


def _contended_query(limits: Thresholds, amounts: str, least: float) -> str:
    """The busy sharers of a saturated card, on which other jobs' `amounts` sum to at least so much."""
    job = f"{CARD}, {JOB}"
    of_card, of_job = (summed(by, Metric.MEAN_UTILIZATION, amounts) for by in (CARD, job))
    return lines(
        _busy_sharers_query(limits),
        f"and on ({CARD}) {series(Metric.CARD_MEAN_UTILIZATION)} >= {limits.saturated}",
        f"and on ({job}) {bracketed(of_card, f'- on ({CARD}) group_right () {of_job}')} >= {least}",
    )


def _contended_sieve(limits: Thresholds) -> str:
    """The busy sharers of a card that was saturated, and on which two jobs were busy."""
    busy = f"{highest(Metric.MEAN_UTILIZATION, _SHARER)} >= {limits.busy}"
    return lines(
        busy,
        f"and on ({CARD}) {highest(Metric.CARD_MEAN_UTILIZATION)} >= {limits.saturated}",
        f"and on ({CARD}) count by ({CARD}) (group by ({CARD}, {JOB}) ({busy})) > 1",
    )


def compute_over_share(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    for card, use, neighbours in _contended(snapshot, limits):
        squeezed = [other for other in neighbours if (other.busy or 0) < (other.held or 0)]
        if (
            squeezed
            and use.held
            and (use.busy or 0) >= max(use.held * limits.compute_factor, use.held + SAMPLING_MARGIN)
        ):
            victims = named(squeezed, use, lambda other: f" {other.busy:.0%} of its {other.held:.0%}")
            evidence = joined(
                f"takes {use.busy:.0%} of a card that is {card.busy:.0%} busy, for a share of {use.held:.0%}; ", victims
            )
            fix = "time-slicing is by process, not by replica: run fewer, or move it to MPS or a card of its own"
            yield Observation(Severity.WARNING, Subject.of(use), evidence, fix)


def _compute_query(limits: Thresholds) -> str:
    busy, held = series(Metric.MEAN_UTILIZATION), series(Metric.HELD)
    return lines(
        _contended_query(limits, f"{_busy_sharers_query(limits)} < bool {held}", 1),
        f"and {busy} >= ({held} > 0) * {limits.compute_factor}",
        f"and {busy} >= {held} + {SAMPLING_MARGIN}",
    )


def _compute_sieve(limits: Thresholds) -> str:
    busy, held = Metric.MEAN_UTILIZATION, Metric.HELD
    return lines(
        _contended_sieve(limits),
        f"and {highest(busy, _SHARER)} >= {lowest(held, _SHARER)} * {limits.compute_factor}",
        f"and on ({CARD}) {lowest(busy, _SHARER)} < {highest(held, _SHARER)}",
    )


COMPUTE_OVER_SHARE = Rule(
    compute_over_share,
    name="compute-over-share",
    sources={SourceKind.SIDECAR: SUPPORTED, SourceKind.DCGM: NO_SPLIT},
    severities=(Severity.WARNING,),
    finds=f"On a saturated card, a container takes far more than its share, and at least {SAMPLING_MARGIN:.0%} of the "
    "card more. A busy container of another job gets less than its own share.",
    thresholds=("compute_factor", "saturated", "busy"),
    history=(_compute_query,),
    sieve=Sieve(_compute_sieve, _of_sharers(Metric.MEAN_UTILIZATION, Metric.HELD, Metric.CARD_MEAN_UTILIZATION)),
    alerts=(
        Alert(
            "GpuComputeOverShare",
            _compute_query,
            "info",
            "{{ $labels.namespace }}/{{ $labels.pod }} takes well over its share of a saturated card.",
            lasting="15m",
        ),
    ),
)


def hidden_sharing(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    for card, use, neighbours in _contended(snapshot, limits):
        taken = sum(other.busy or 0 for other in neighbours)
        asked_plainly = use["resource"] == WHOLE_GPU and use["requested_sharing"] == Sharing.DEPENDS_ON_NODE
        if asked_plainly and use["sharing"] in REPLICATED and taken >= CONTENDING:
            yield Observation(
                Severity.WARNING,
                Subject.of(use),
                f"asked for a plain {WHOLE_GPU} and gets {use.busy:.0%} of a card that is {card.busy:.0%} busy; "
                f"{len(neighbours)} other container(s) take {taken:.0%}",
                Wording(
                    "set renameByDefault to give replicas their own name, or select on nvidia.com/gpu.sharing-strategy",
                    "if it needs a card of its own, select nodes on nvidia.com/gpu.sharing-strategy",
                ),
            )


def _hidden_query(limits: Thresholds) -> str:
    return lines(
        _contended_query(limits, _busy_sharers_query(limits), CONTENDING),
        f"and on ({USE}) {series(Metric.INFO, _ASKED_PLAINLY, one_of('sharing', REPLICATED))}",
    )


def _hidden_sieve(limits: Thresholds) -> str:
    unaware = highest(Metric.INFO, _ASKED_PLAINLY, one_of("sharing", REPLICATED))
    return lines(_contended_sieve(limits), f"and on ({USE}) {unaware}")


HIDDEN_SHARING = Rule(
    hidden_sharing,
    name="hidden-sharing",
    sources={SourceKind.SIDECAR: ONLY_THE_REQUEST, SourceKind.DCGM: NO_SPLIT},
    severities=(Severity.WARNING,),
    finds=f"A busy container asked for a plain `{WHOLE_GPU}`, with no selector for sharing. It got a replica of a "
    f"saturated card, and other jobs take at least {CONTENDING:.0%} of that card.",
    thresholds=("saturated", "busy"),
    history=(_hidden_query,),
    sieve=Sieve(_hidden_sieve, _of_sharers(Metric.MEAN_UTILIZATION, Metric.CARD_MEAN_UTILIZATION)),
    alerts=(
        Alert(
            "GpuHiddenSharing",
            _hidden_query,
            "info",
            "{{ $labels.namespace }}/{{ $labels.pod }} asked for a plain GPU and got a contended replica.",
            lasting="15m",
        ),
    ),
)
