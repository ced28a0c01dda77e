"""Rules about use of a card by something that does not hold it."""

from collections.abc import Iterator
from functools import partial

from gpuledger.audit.declaration import Alert, Rule, Sieve
from gpuledger.audit.evidence import END_IT, for_the_operator, gib, joined, named, short
from gpuledger.audit.findings import Observation, Severity, Subject, Thresholds, Wording
from gpuledger.audit.parties import (
    ALLOCATED,
    NOT_ALLOCATED,
    by_card,
    grouped,
    holders,
    of_trespassers,
    trespassers,
    trespassers_query,
    trespassers_sieve,
)
from gpuledger.audit.queries import CARD, CONTAINER, bracketed, highest, lines, series, summed
from gpuledger.audit.support import (
    NO_PROCESSES,
    ONLY_ITS_POD,
    ONLY_THE_REQUEST,
    Reach,
)
from gpuledger.durations import format_age
from gpuledger.metrics import Metric
from gpuledger.schema import Allocator
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.snapshot import Snapshot
from gpuledger.units import GIB

_NO_ALLOCATOR = f'allocator="{Allocator.UNKNOWN}"'
_ENGINES = (Metric.MEAN_UTILIZATION, Metric.ENCODER, Metric.DECODER)
_SIGNS = (*_ENGINES, Metric.MEMORY_USED, Metric.HELD, Metric.PROCESSES)
# The holders are many, so only where and when they matter.
_FIGURES = (
    *(
        f"{series(each)} and on (node) {trespassers_query(ended_too=True)}"
        for each in (Metric.INFO, Metric.BUSY_SECONDS)
    ),
    *(series(each, NOT_ALLOCATED) for each in _SIGNS),
)


def _trespasses(snapshot: Snapshot) -> Iterator[tuple[Use, list[Use], str]]:
    """Each trespasser, with what its container does hold, and the evidence."""
    if not (found := trespassers(snapshot)):
        return
    on_card = by_card(holders(snapshot))
    allocated = (use for use in snapshot.uses or () if use.is_holder)
    holdings = {group[0].container: group for group in grouped(allocated, lambda use: use.container)}
    for use in found:
        figures = [
            f"{use.busy:.0%} busy" if use.busy is not None else "",
            gib(use.memory) if use.memory else "",
            f"{format_age(use.busy_seconds)} of the card's time" if use.busy_seconds else "",
        ]
        owners = named(on_card.get(use.card, ()), use) or "nobody"
        what = f"uses {short(use['gpu_uuid'])} ({', '.join(filter(None, figures))})"
        yield use, holdings.get(use.container, []), joined(what, ", which ", owners, " holds")


def _holding_nothing(*, ended_too: bool) -> str:
    """The trespassers whose containers hold no GPU."""
    signs = (Metric.INFO, Metric.BUSY_SECONDS) if ended_too else (Metric.INFO,)
    holdings = (f"unless on ({CONTAINER}) {series(each, ALLOCATED)}" for each in signs)
    return lines(trespassers_query(ended_too=ended_too), *holdings)


def unallocated_use(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    for use, holdings, evidence in _trespasses(snapshot):
        if not holdings:
            fix = Wording(
                "make it request a GPU, and stop the runtime from honouring NVIDIA_VISIBLE_DEVICES in unprivileged "
                "pods",
                "make it request a GPU",
            )
            yield Observation(Severity.HIGH, Subject.of(use), joined("holds no GPU and ", evidence), fix)
    for use in snapshot.uses or ():
        if use.has_outlived_pod and max(use.busy or 0, use.video) >= limits.busy:
            evidence = f"its pod has ended, and a process of it still works on {short(use['gpu_uuid'])}"
            yield Observation(Severity.HIGH, Subject.of(use), evidence, for_the_operator(END_IT))
    for card in snapshot.cards:
        if (card.host_busy or 0) >= limits.busy:
            evidence = f"a process outside any pod keeps {short(card.uuid)} {card.host_busy:.0%} busy"
            yield Observation(
                Severity.HIGH, Subject(card.node, card.uuid), evidence, "find it with nvidia-smi on the node"
            )


def _unallocated_query(limits: Thresholds, *, ended_too: bool = False) -> str:
    outlived = bracketed(
        bracketed("\nor ".join(f"{series(each, _NO_ALLOCATOR)} >= {limits.busy}" for each in _ENGINES)),
        f"and {series(Metric.HELD, _NO_ALLOCATOR)} == 0",
        f"and {series(Metric.PROCESSES, _NO_ALLOCATOR)} > 0",
    )
    return lines(_holding_nothing(ended_too=ended_too), f"or {outlived}")


def _host_query(limits: Thresholds) -> str:
    return f"{series(Metric.CARD_HOST_UTILIZATION)} >= {limits.busy}"


def _unallocated_sieve(limits: Thresholds) -> str:
    others = (*(highest(each, _NO_ALLOCATOR) for each in _ENGINES), highest(Metric.CARD_HOST_UTILIZATION))
    return lines(trespassers_sieve(), *(f"or {each} >= {limits.busy}" for each in others))


UNALLOCATED_USE = Rule(
    unallocated_use,
    name="unallocated-use",
    sources={SourceKind.SIDECAR: ONLY_ITS_POD._replace(reach=Reach.PARTLY), SourceKind.DCGM: NO_PROCESSES},
    severities=(Severity.HIGH,),
    finds="A container uses a card, and holds no GPU. Or a busy process is outside any pod, or its pod has ended.",
    thresholds=("busy",),
    history=(partial(_unallocated_query, ended_too=True), _host_query),
    sieve=Sieve(_unallocated_sieve, (*_FIGURES, f"{series(Metric.CARD_HOST_UTILIZATION)} > 0")),
    alerts=(
        Alert(
            "GpuUnallocatedUse",
            _unallocated_query,
            "warning",
            "{{ $labels.namespace }}/{{ $labels.pod }} uses a card on {{ $labels.node }} and holds none.",
            lasting="2m",
        ),
        Alert(
            "GpuHostProcess",
            _host_query,
            "warning",
            "A process outside any pod uses a card on {{ $labels.node }}.",
            lasting="5m",
        ),
    ),
)


def wrong_device(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    for use, holdings, evidence in _trespasses(snapshot):
        if holdings:
            held = ", ".join(short(each["gpu_uuid"]) for each in holdings)
            fix = "remove NVIDIA_VISIBLE_DEVICES from the pod's environment, and do not run it privileged"
            yield Observation(Severity.HIGH, Subject.of(use), joined(f"holds {held} but ", evidence), fix)


def _wrong_device_query(limits: Thresholds) -> str:
    return lines(trespassers_query(ended_too=False), f"and on ({CONTAINER}) {series(Metric.INFO, ALLOCATED)}")


def _past_wrong_device_query(limits: Thresholds) -> str:
    return lines(trespassers_query(ended_too=True), f"unless {bracketed(_holding_nothing(ended_too=True))}")


def _wrong_device_sieve(limits: Thresholds) -> str:
    holdings = " or ".join(highest(each, ALLOCATED) for each in (Metric.INFO, Metric.BUSY_SECONDS))
    return f"({trespassers_sieve()}) and on ({CONTAINER}) ({holdings})"


WRONG_DEVICE = Rule(
    wrong_device,
    name="wrong-device",
    sources={SourceKind.SIDECAR: ONLY_THE_REQUEST, SourceKind.DCGM: NO_PROCESSES},
    severities=(Severity.HIGH,),
    finds="A container holds one card, and uses a different one.",
    history=(_past_wrong_device_query,),
    sieve=Sieve(_wrong_device_sieve, _FIGURES),
    alerts=(
        Alert(
            "GpuWrongDevice",
            _wrong_device_query,
            "warning",
            "{{ $labels.namespace }}/{{ $labels.pod }} uses another card than it holds.",
            lasting="2m",
        ),
    ),
)


def stranded_memory(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    """A trespasser's memory is in its own finding, and goes when it does."""
    trespassing = by_card(trespassers(snapshot))
    ended = by_card(use for use in snapshot.uses or () if use.has_outlived_pod)
    for card in snapshot.cards:
        key = (card.node, card.uuid)
        lost = (card.unheld_memory or 0) - sum(use.memory or 0 for use in trespassing.get(key, ()))
        if lost < limits.stranded_gib * GIB:
            continue
        of_total = f" of {gib(card.memory_total)}" if card.memory_total else ""
        evidence = f"{gib(lost)}{of_total} on {short(card.uuid)} belongs to no holder, and no holder can use it"
        subject, fix = Subject(*key), f"{END_IT}; if it shows none, reset the card"
        if largest := max(ended.get(key, ()), key=lambda use: use.memory or 0, default=None):
            evidence += f"; a process of {largest.title} has outlived its pod"
            subject, fix = Subject.of(largest), for_the_operator(END_IT)
        yield Observation(Severity.HIGH, subject, evidence, fix)


def _stranded_query(limits: Thresholds) -> str:
    unheld = f"max by ({CARD}) ({series(Metric.CARD_UNHELD_MEMORY)})"
    trespassing = summed(CARD, Metric.MEMORY_USED, of_trespassers(Metric.MEMORY_USED))
    return f"{unheld} - {bracketed(trespassing, f'or 0 * {unheld}')} >= {limits.stranded_gib} * 1024 ^ 3"


def _stranded_sieve(limits: Thresholds) -> str:
    return f"{highest(Metric.CARD_UNHELD_MEMORY)} >= {limits.stranded_gib} * 1024 ^ 3"


STRANDED_MEMORY = Rule(
    stranded_memory,
    name="stranded-memory",
    sources={SourceKind.SIDECAR: ONLY_ITS_POD, SourceKind.DCGM: NO_PROCESSES},
    severities=(Severity.HIGH,),
    finds="Memory is in use, and belongs to no holder. The cause is a process whose pod has ended, a process outside "
    "any pod, or a leak.",
    thresholds=("stranded_gib",),
    history=(_stranded_query,),
    sieve=Sieve(
        _stranded_sieve,
        (
            *(series(each, NOT_ALLOCATED) for each in (Metric.MEMORY_USED, Metric.HELD, Metric.PROCESSES)),
            *map(series, (Metric.CARD_UNHELD_MEMORY, Metric.CARD_MEMORY_TOTAL)),
        ),
    ),
    alerts=(
        Alert(
            "GpuStrandedMemory",
            _stranded_query,
            "warning",
            "{{ $value | humanize1024 }}B of a card on {{ $labels.node }} belongs to no holder.",
            lasting="5m",
        ),
    ),
)
