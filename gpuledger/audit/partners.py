"""Holders whose card a partner keeps busy. To release theirs would take the card from work that they are part of.

A partner is on the same card, and is of the same job, has the same DRA claim, or is the MPS daemon.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from gpuledger.audit.queries import CARD, JOB, NOT_MIG, USE, bracketed, lines, series
from gpuledger.metrics import Metric
from gpuledger.schema import Allocator
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.snapshot import Snapshot
from gpuledger.workloads.sharing import MPS_DAEMON_PODS, Sharing

# Given matchers, the containers that have them and are at work. It must not give those that are to be judged.
AtWork = Callable[..., str]

_CLAIM = f"{CARD}, mig_profile, namespace, claim"
_BY_DRA = f'allocator="{Allocator.DRA}"'
# On most clusters this leaves few series, which is what keeps a search of the past quick.
_BESIDE_ITS_JOB = ('job_name!=""', 'gpu_uuid!=""', NOT_MIG, f'sharing!="{Sharing.EXCLUSIVE}"')


def _ties(use: Use, *, is_worker: bool) -> Iterator[tuple[str, ...]]:
    if not is_worker or re.fullmatch(MPS_DAEMON_PODS, use["pod"]):
        yield use.card
    # MIG instances are as separate as cards. An exclusive holder has no other beside it, but through its claim.
    if use["job_name"] and not use["mig_profile"] and not (is_worker and use["sharing"] == Sharing.EXCLUSIVE):
        yield *use.card, "job", *use.job
    if use["claim"]:
        yield *use.card, "claim", use["mig_profile"], use["namespace"], use["claim"]


def _claims_of_unseen_pods(snapshot: Snapshot) -> set[tuple[str, str]]:
    """A pod with no sidecar may be at work."""
    if not any(use.source is SourceKind.SIDECAR and use["claim"] for use in snapshot.uses or ()):
        return set()
    seen = {(use["namespace"], use["pod"]) for use in snapshot.uses or ()}
    pods = (pod for pod in snapshot.pods or () if pod.is_allocated and (pod.meta.namespace, pod.meta.name) not in seen)
    return {(pod.meta.namespace, claim.source) for pod in pods for claim in pod.request.claims.values()}


def has_partner(snapshot: Snapshot, is_at_work: Callable[[Use], bool]) -> Callable[[Use], bool]:
    """A snapshot for one rule lacks the partners, and its query has already left out those that have one."""
    placed = () if snapshot.only_for else (use for use in snapshot.uses or () if use.info and use["gpu_uuid"])
    on_card, unseen = defaultdict(list), _claims_of_unseen_pods(snapshot)
    for use in placed:
        on_card[use.card].append(use)

    @cache
    def workers(card: tuple[str, str]) -> dict[tuple[str, ...], list[Use]]:
        """Only for the few cards that are asked about."""
        by_tie = defaultdict(list)
        for use in filter(is_at_work, on_card[card]):
            for tie in _ties(use, is_worker=True):
                by_tie[tie].append(use)
        return by_tie

    def has_one(use: Use) -> bool:
        at_work = (each for tie in _ties(use, is_worker=False) for each in workers(use.card).get(tie, ()))
        may_have_one = use.source is SourceKind.SIDECAR and (use["namespace"], use["claim"]) in unseen
        return may_have_one or any(each is not use for each in at_work)

    return has_one


def unless_partnered(at_work: AtWork) -> str:
    """The same, to follow a query of holders."""
    claims = series(Metric.INFO, 'claim!=""', 'gpu_uuid!=""')
    busy_claims = bracketed(claims, f"and on ({USE}, mig_profile) {bracketed(at_work(_BY_DRA))}")
    of_a_job, daemons = at_work(*_BESIDE_ITS_JOB), at_work(f'pod=~"{MPS_DAEMON_PODS}"')
    return lines(
        f"unless on ({CARD}, {JOB}, mig_profile) {bracketed(of_a_job)}",
        f"unless on ({USE}, mig_profile) {bracketed(claims, f'and on ({_CLAIM}) {busy_claims}')}",
        f"unless on ({CARD}) {bracketed(daemons)}",
    )


def own_partners(at_work: AtWork) -> str:
    """Those that `unless_partnered` leaves out for their own work."""
    return bracketed(bracketed(at_work(*_BESIDE_ITS_JOB)), f"or {bracketed(at_work(_BY_DRA))}")
