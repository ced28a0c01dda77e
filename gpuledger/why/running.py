"""Why a job that runs may be slow. A figure that is not known never gives a reason, and is named as unseen."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from gpuledger.audit.findings import Thresholds
from gpuledger.audit.parties import by_card, grouped
from gpuledger.audit.partners import has_partner
from gpuledger.audit.waste_rules import NEAR_FULL
from gpuledger.durations import format_age
from gpuledger.schema import Allocator
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import CardUse, Use
from gpuledger.sources.snapshot import Snapshot
from gpuledger.units import GIB
from gpuledger.views.jobs import JobRow
from gpuledger.why.reasons import JobCause, JobReason, Reasoning, place_of
from gpuledger.wording import counted, first_of, some
from gpuledger.workloads.sharing import Sharing

_TAKEN = 0.25  # of a card, by others
_BEHIND = 0.6  # of its peers' median
_PEERS_AT_WORK = 0.5  # of what they hold
_MEMORY_FULL = 0.95
_RESTING = 60.0  # seconds
# Their work is not that of a rank.
_OTHER_ROLES = ("ps", "evaluator", "launcher", "driver", "scheduler", "submitter")
_SERVING_KINDS = ("Deployment", "DaemonSet", "ReplicaSet", "InferenceService", "Rollout")


class _Holdings:
    def __init__(self, job: JobRow, snapshot: Snapshot) -> None:
        self.job, self.cards = job, {(card.node, card.uuid): card for card in snapshot.cards}
        self.pending = {pod.meta.name for pod in job.pods if pod.phase == "Pending"}
        self.uses = [use for use in job.uses if not use.is_placeholder and use["pod"] not in self.pending]
        self.held = [use for use in self.uses if use["allocator"] != Allocator.NONE and use.held != 0]
        self.on_card = by_card(snapshot.uses or ())
        self.is_partnered = has_partner(snapshot, lambda use: (use.busy or 0) >= Thresholds.busy)

    def title(self, use: Use) -> str:
        card = self.cards.get(use.card)
        return f"{use['pod']} on GPU {card.index}" if card and card.index is not None else use["pod"]

    def whole_cards(self) -> Iterator[tuple[CardUse, list[Use]]]:
        """MIG instances do not take from each other."""
        for key, own in by_card(use for use in self.held if not use["mig_profile"]).items():
            if card := self.cards.get(key):
                yield card, own

    def others_on(self, card: CardUse) -> list[Use]:
        own = set(map(id, self.job.uses))
        return [use for use in self.on_card.get((card.node, card.uuid), ()) if id(use) not in own]


def _card_name(card: CardUse) -> str:
    return f"{'a card' if card.index is None else f'GPU {card.index}'} of {card.node}"


def _neighbours(seen: _Holdings) -> Iterator[JobReason]:
    for card, own in seen.whole_cards():
        busy = sum(use.busy or 0 for use in own)
        named = sorted((use for use in seen.others_on(card) if use.busy), key=lambda use: -(use.busy or 0))
        # A sidecar's card has every other pod's work in its rest. A node reader's may have the job's own.
        is_a_sidecars = card.source is SourceKind.SIDECAR
        rest = (card.unattributed if is_a_sidecars else card.host_busy) or 0
        if not busy or any(use.busy is None for use in own) or sum(use.busy or 0 for use in named) + rest < _TAKEN:
            continue
        takers = [f"{use.title} takes {use.busy:.0%}" for use in named]
        if rest >= Thresholds.busy:
            takers.append(f"{'others take' if is_a_sidecars else 'work in no container takes'} {rest:.0%}")
        others = [{"namespace": use["namespace"], **place_of(use), "busy": use.busy} for use in named]
        evidence = {**place_of(own[0]), "busy": busy, "cardBusy": card.busy, "neighbours": others, "unnamedBusy": rest}
        step = "ask for a card of its own or a MIG instance: a shared card's time goes to whoever is busy"
        if own[0]["sharing"] == Sharing.EXCLUSIVE:
            step = "tell the cluster's operator: the card was given to this job alone"
        yield JobReason(
            JobCause.NEIGHBOUR, f"It gets {busy:.0%} of {_card_name(card)}, where {first_of(takers)}.", step, evidence
        )


def _uneven(seen: _Holdings) -> Iterator[JobReason]:
    ranks = [use for use in seen.held if use.busy and use.held and use["role"] not in _OTHER_ROLES]
    for peers in grouped(ranks, lambda use: use.held):
        ordered = sorted(peers, key=lambda use: use.busy or 0)
        usual = median(use.busy or 0 for use in ordered[1:] or ordered)
        behind = [use for use in ordered if (use.busy or 0) < usual * _BEHIND]
        if not behind or usual < _PEERS_AT_WORK * (peers[0].held or 0):
            continue
        rest = [use.busy or 0 for use in ordered[len(behind) :]]
        slow = first_of([f"{seen.title(use)} is at {use.busy:.0%}" for use in behind])
        says = f"{slow}, beside {counted(len(rest), 'other')} at {median(rest):.0%}."
        step = "look at that pod's data loading, CPU and network. Ranks that wait for a slow one look busy"
        if seen.job.kind in _SERVING_KINDS:
            step = "look at how requests are spread over its pods"
        evidence = {"behind": [place_of(use) | {"busy": use.busy} for use in behind], "othersBusy": median(rest)}
        yield JobReason(JobCause.UNEVEN, says, step, evidence)


def _same_card(seen: _Holdings) -> Iterator[JobReason]:
    for card, own in seen.whole_cards():
        replicas = sum(use.devices or 0 for use in own if use["allocator"] != Allocator.DRA)
        if replicas > 1 and own[0]["sharing"] not in ("", Sharing.EXCLUSIVE):
            says = f"{replicas:g} of its GPUs are replicas of one card, {_card_name(card)}, and share that card's time."
            evidence = {"node": card.node, "gpuUUID": card.uuid, "replicas": replicas}
            yield JobReason(JobCause.SAME_CARD, says, "ask for whole cards, or spread its pods over nodes", evidence)


def _memory(seen: _Holdings) -> Iterator[JobReason]:
    places = [
        (_card_name(card), own[0], card.memory, card.memory_total, [use.memory for use in own])
        for card, own in seen.whole_cards()
    ]
    for use in seen.held:
        if use["mig_profile"] and use["sharing"] == Sharing.EXCLUSIVE:
            places.append((f"the MIG instance of {use['pod']}", use, use.memory, use.memory_held, [use.memory]))
    for title, use, used, size, parts in places:
        if used and size and used >= size * _MEMORY_FULL:
            own = None if None in parts else sum(filter(None, parts))
            is_others = own is not None and own < used * _MEMORY_FULL
            says = f"The memory of {title} is nearly full: {used / GIB:.1f} of {size / GIB:.1f} GiB"
            says += f", of which this job has {(own or 0) / GIB:.1f}." if is_others else "."
            step = "use smaller batches, unless its framework takes all memory at the start, as TensorFlow and JAX do"
            evidence = {**place_of(use), "usedBytes": used, "totalBytes": size, "ownBytes": own}
            yield JobReason(JobCause.MEMORY, says, "move it to a card of its own" if is_others else step, evidence)


def _astray(seen: _Holdings) -> Iterator[JobReason]:
    if astray := [use for use in seen.uses if use["allocator"] == Allocator.NONE and (use.busy or use.memory)]:
        says = f"It uses a card that it was not given: {first_of(list(map(seen.title, astray)))}."
        step = "do not set NVIDIA_VISIBLE_DEVICES or run it privileged"
        yield JobReason(JobCause.WRONG_CARD, says, step, {"containers": list(map(place_of, astray))})


def _resting(seen: _Holdings, cause: JobCause, uses: Sequence[Use], words: str, step: str) -> JobReason:
    least = min(use.idle_for or 0 for use in uses)
    which = f"{len(uses)} of its {len(seen.held)} GPUs" if len(seen.held) > 1 else "its GPU"
    since = f"for at least {format_age(least)}" if least >= _RESTING else "lately"
    places = [place_of(use) | {"idleSeconds": use.idle_for and round(use.idle_for)} for use in uses]
    says = f"It {words} {which} {since}: {first_of(list(map(seen.title, uses)))}."
    return JobReason(cause, says, step, {"containers": places})


def _unused(seen: _Holdings) -> Iterator[JobReason]:
    resting = [use for use in seen.held if use.busy == 0 and not use.video and not seen.is_partnered(use)]
    if closed := [use for use in resting if use.processes == 0 and use.last_used is None]:
        step = "check that its code runs on the GPU, with a process for each card"
        yield _resting(seen, JobCause.NEVER_OPENED, closed, "has not opened", step)
    if others := [use for use in resting if use.processes != 0 or use.last_used is not None]:
        step = "see its log: it may be loading data, or waiting for input"
        yield _resting(seen, JobCause.IDLE, others, "has done no work on", step)


def _is_spinning(use: Use, card: CardUse | None) -> bool:
    is_cool = card and card.power and card.power_limit and card.power < card.power_limit * Thresholds.stalled_power
    return bool(is_cool) and (use.busy or 0) >= NEAR_FULL


def _stalled(seen: _Holdings) -> Iterator[JobReason]:
    if seen.held and all(_is_spinning(use, seen.cards.get(use.card)) for use in seen.held):
        says = f"Its GPUs are fully busy at under {Thresholds.stalled_power:.0%} of their power limit: it may hang."
        step = "if its log stands still, look for a rank that has died (NCCL_DEBUG=INFO)"
        yield JobReason(JobCause.STALLED, says, step, {"containers": list(map(place_of, seen.held))})


def _underfed(job: JobRow) -> Iterator[JobReason]:
    held, busy = job.figures.held, job.figures.busy
    if held and busy and busy < held * Thresholds.low_use and not job.figures.is_partial and not job.figures.video:
        says = f"It uses only {busy / held:.0%} of what it holds, so the GPU is not what limits it."
        step = "look at its data loading and its CPU limit, or use larger batches"
        yield JobReason(JobCause.UNDERFED, says, step, {"held": held, "busy": busy})


def _not_running(job: JobRow) -> Iterator[JobReason]:
    by_status = defaultdict(list)
    for pod in job.pods:
        if pod.is_allocated and pod.phase != "Pending" and pod.status != "Running":
            by_status[pod.status].append(pod.meta.name)
    for status, names in by_status.items():
        step = f"see `kubectl logs {names[0]} -n {job.namespace} --previous`"
        yield JobReason(
            JobCause.NOT_RUNNING, f"The state of {some(names, 3)} is {status}.", step, {"pods": names, "status": status}
        )


def _recorded(job: JobRow) -> Iterator[JobReason]:
    for each in job.receipt.findings if job.receipt and job.is_from_receipt else ():
        if not each.absent_since:
            says = f"The controller found {each.rule}{f' in {each.pod}' * bool(each.pod)}: {each.evidence}."
            yield JobReason(JobCause.FINDING, says, each.fix, {"id": each.id, "rule": each.rule, "pod": each.pod})


def _unseen(seen: _Holdings) -> Iterator[str]:
    if seen.job.is_from_receipt:
        yield "each pod's use and its neighbours: the figures are the sums in its GPUUsage"
        return
    with_figures = {use["pod"] for use in seen.held} | seen.pending
    holding = (pod.meta.name for pod in seen.job.pods if pod.is_allocated and pod.devices != 0)
    if lacking := {
        *(pod.meta.name for pod in seen.job.unseen),
        *(name for name in holding if name not in with_figures),
    }:
        yield f"the use of {some(list(lacking), 3)}: no source that you can reach has it"
    for uses in grouped(
        (use for use in seen.held if use.busy is None), lambda use: (use.source, bool(use["mig_profile"]))
    ):
        why = (
            "dcgm-exporter cannot split a shared card"
            if uses[0].source is SourceKind.DCGM
            else "the driver does not give it"
        )
        yield f"the busy time of {some(list({use['pod'] for use in uses}), 3)}: {why}"
    for card, own in seen.whole_cards():
        rest = (card.unattributed or 0) - (card.host_busy or 0)
        if card.source is SourceKind.READER and rest >= _TAKEN and all(use.busy is not None for use in own):
            yield f"whose work takes {rest:.0%} of {_card_name(card)}"
    if lacking := {use["pod"] for use in seen.held if use.memory is None or use.card not in seen.cards}:
        yield f"the memory of {some(list(lacking), 3)}"


_CHECKS: Sequence[Callable[[_Holdings], Iterator[JobReason]]] = (
    _astray,
    _unused,
    _neighbours,
    _same_card,
    _uneven,
    _stalled,
)


def _at_most_few(reasons: Sequence[JobReason]) -> Iterator[JobReason]:
    """A large job has the same trouble on many cards."""
    for cause in dict.fromkeys(each.cause for each in reasons):
        first, *rest = (each for each in reasons if each.cause is cause)
        if len(rest) < 2:
            yield from (first, *rest)
        else:
            more = {"others": [dict(each.evidence) for each in rest]}
            yield first._replace(
                says=f"{first.says} There are {len(rest)} more such.", evidence={**first.evidence, **more}
            )


def why_slow(job: JobRow, snapshot: Snapshot) -> Reasoning:
    seen = _Holdings(job, snapshot)
    reasons = [*_not_running(job), *_recorded(job)]
    reasons += () if job.is_from_receipt else (reason for check in _CHECKS for reason in check(seen))
    reasons = [*(reasons or _underfed(job)), *(() if job.is_from_receipt else _memory(seen))]
    return Reasoning(list(_at_most_few(reasons)), list(_unseen(seen)))
