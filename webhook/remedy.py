"""What to say of a job's earlier runs, given what it asks for now. Pure."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gpuledger.audit.findings import Thresholds
from gpuledger.report.slices import BURST_HEADROOM, MEMORY_HEADROOM, bursting_fit
from gpuledger.units import GIB
from gpuledger.workloads.jobs import Job
from gpuledger.workloads.nodes import GpuNode
from gpuledger.workloads.sharing import WHOLE_GPU, Sharing
from webhook.earlier_runs import EarlierRun, Kin

_MOST_RUNS = 5
_ROUNDING = 1.01  # a GPUUsage has shares to three digits
_NO_SMALLER_REQUEST = "see what keeps its GPU waiting"


class OfferedReplica(NamedTuple):
    share: float
    card_memory: float | None


class _Wish(NamedTuple):
    held: float  # in whole cards
    devices: int
    most_in_a_pod: int
    is_mig: bool

    @property
    def card_share(self) -> float:
        return self.held / self.devices


def offered_replicas(nodes: Iterable[GpuNode]) -> frozenset[OfferedReplica] | None:
    """None where no node shows how it shares its cards."""
    replicas, is_known = set(), False
    for node in nodes:
        mebibytes = node.labels.get(f"{WHOLE_GPU}.memory", "")
        memory = int(mebibytes) * 1024**2 if mebibytes.isdecimal() else None
        for offer in node.offers.values():
            is_known |= offer.share is not None
            if offer.share and (offer.replicas or 1) > 1 and not offer.mig_profile:
                replicas.add(OfferedReplica(offer.share, memory))
    return frozenset(replicas) if is_known else None


def _wish(job: Job, last: EarlierRun) -> _Wish | None:
    """None where it is not known how much that is. Where it depends on the node, it is taken to be as last time."""
    roles = [(role.replicas, role.request.demand) for role in job.roles if role.request and role.devices_each]
    if not job.devices or not roles:
        return None
    shares = []
    for replicas, demand in roles:
        is_as_before = demand.sharing is Sharing.DEPENDS_ON_NODE and not demand.mig_profile
        if demand.share is None and not is_as_before:
            return None
        shares.append(replicas * (demand.share or last.card_share * (demand.devices or 0)))
    held, most = max(shares) if job.runs_in_steps else sum(shares), max(each.devices or 0 for _, each in roles)
    return _Wish(held, job.devices, most, any(each.mig_profile for _, each in roles))


def _looked_at(runs: Sequence[EarlierRun], wish: _Wish) -> list[EarlierRun]:
    """Back to the fifth that is evidence. One that held more than the job asks for now was before a change."""
    taken, evidence = [], 0
    for run in runs:
        if evidence == _MOST_RUNS or max(run.held / wish.held, run.card_share / wish.card_share) > _ROUNDING:
            break
        taken.append(run)
        evidence += run.is_evidence
    return taken


def _remedy(wish: _Wish, runs: Sequence[EarlierRun], replicas: Collection[OfferedReplica] | None) -> str:
    """A run that is no evidence of low use still shows how much memory the job can need."""
    measured = [run for run in runs if run.is_evidence]
    if not any(run.work_hours or run.memory for run in runs):
        return "it may need no GPU"
    if any(run.memory is None or not run.card_memory for run in measured):
        return _NO_SMALLER_REQUEST
    memory, card = max(run.memory or 0 for run in runs), min(run.card_memory or 0 for run in measured)
    work = max(run.work_hours / run.known_hours * run.held for run in measured)  # as if all of it was on one card

    def has_room(share: float, card_memory: float | None = None) -> bool:
        return work * BURST_HEADROOM <= share and memory * MEMORY_HEADROOM <= share * (card_memory or card)

    is_on_offer = any(each.share * _ROUNDING < wish.card_share and has_room(*each) for each in replicas or ())
    can_shrink = wish.most_in_a_pod == 1 and not wish.is_mig  # two replicas in one pod may be one card
    if can_shrink and wish.card_share * _ROUNDING >= 1:
        each = " for each pod" * (wish.devices > 1)
        fit = bursting_fit(work, memory, card)
        if is_on_offer or (fit and replicas is None):
            return f"a replica would do{each}"
        if fit:
            return f"1/{1 / fit.share:.0f} of a card would do{each}"
    elif can_shrink and (is_on_offer or (not replicas and has_room(wish.card_share / 2))):
        return "a smaller share would do"
    cards = max(run.held / run.card_share for run in measured)
    if wish.devices > 1 and memory * cards * MEMORY_HEADROOM <= card * wish.card_share * (wish.devices - 1):
        return "fewer GPUs may do"
    return _NO_SMALLER_REQUEST


def _subject(kin: Kin, count: int, has_gaps: bool) -> str:
    measured = "measured " * has_gaps
    if kin.runs[0].kind == "CronJob":  # one receipt has all of its runs
        return f"{'the runs of CronJobs named like it' if kin.is_by_likeness else 'its earlier runs'} were"
    if kin.is_by_likeness:
        return f"the last {f'{count} ' * (count > 1)}{measured}job{'s' * (count > 1)} named like it {_be(count)}"
    return f"its last {f'{count} ' * (count > 1)}{measured}run{'s' * (count > 1)} {_be(count)}"


def _be(count: int) -> str:
    return "were" if count > 1 else "was"


def advice_for(job: Job, kin: Kin, replicas: Collection[OfferedReplica] | None) -> str:
    """Empty where there is none. It quotes no name, so it is short and in ASCII whatever the job is called."""
    last = next((run for run in kin.runs if run.is_evidence), None)
    if last is None or (wish := _wish(job, last)) is None:
        return ""
    runs = _looked_at(kin.runs, wish)
    measured = [run for run in runs if run.is_evidence]
    if not measured or any(run.work_hours >= Thresholds.low_use * run.known_hours > 0 for run in runs):
        return ""
    busy = sum(run.work_hours for run in measured) / sum(run.known_hours for run in measured)
    figures = f"{busy:.0%} busy" if busy >= 0.01 or not busy else "under 1% busy"
    if all(run.memory is not None for run in measured):
        figures += f" with {math.ceil(max(run.memory or 0 for run in measured) / GIB)} GiB at most"
    has_gaps = runs[: len(measured)] != measured
    return f"{_subject(kin, len(measured), has_gaps)} {figures}; {_remedy(wish, runs, replicas)}"
