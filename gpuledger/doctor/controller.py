"""Checks that the controller runs, writes its GPUUsages and delivers its notices. Pure."""

import re
from collections.abc import Iterator, Sequence

from gpuledger.cluster.pods import PodView
from gpuledger.doctor.checks import ASK_FOR_THE_ROLE, Check, Outcome
from gpuledger.doctor.controller_facts import RIGHTS_TO_RUN, ControllerFacts, UsageGlance, is_ready
from gpuledger.doctor.installation import complaints
from gpuledger.durations import format_age
from gpuledger.wording import some
from gpuledger.workloads.objects import field, mappings, text, timestamp

RESTORE_THE_ROLES = "upgrade the release, which puts its roles and their bindings back"
_STUCK_AFTER = 900
_TWO_ROUNDS = 600  # at the longest interval, and with time for each
_WRITES_A_SECOND = 10  # well below the controller's pace
_CURES = {
    "OOMKilled": "raise the memory limit in controller.resources",
    "ErrImage|ImagePullBackOff|InvalidImageName": "check image.repository, image.tag and image.pullSecrets",
    "CreateContainerConfigError": "create the Secret that controller.notify or controller.alertmanager names",
    "CrashLoopBackOff": "read why it ended, often a flag in controller.extraArgs: {logs} --previous",
    "nodes (are )?available": "check controller.nodeSelector, controller.tolerations and controller.resources",
    "quota": "make room in its namespace's ResourceQuota",
    "is forbidden: User": RESTORE_THE_ROLES,
}


def _why_not_ready(controller: ControllerFacts, state: str) -> Check:
    pods = [pod for pod in controller.pods if not is_ready(pod)]
    conditions = mappings(controller.deployment, "status", "conditions")
    refusals = (text(each, "message") for each in conditions if each.get("type") == "ReplicaFailure")
    messages = (*(each for pod in pods for each in complaints(pod)), controller.complaint, *refusals)
    events = f"see the events: kubectl -n {controller.home} describe pods -l app.kubernetes.io/component=controller"
    is_running = any(text(pod, "status", "phase") == "Running" for pod in pods)
    message, otherwise = next(filter(None, messages), ""), "read why: {logs}" if is_running else events
    cure = next((cure for pattern, cure in _CURES.items() if re.search(pattern, message)), otherwise)
    detail = f"{state}: {message}" if message else state
    return Check("controller", Outcome.FAILED, detail, cure.format(logs=controller.logs))


def check_replicas(controller: ControllerFacts) -> Check:
    """The active replica is ready only while its rounds succeed."""
    home, holder = controller.home, text(controller.lease, "holderIdentity").rpartition("_")[0]
    if not controller.deployment:
        detail = f"{holder} holds the Lease in {home}; it is not the chart's, so its rounds and rights are not known"
        return Check("controller", Outcome.UNCHECKED, detail, "read its /readyz")
    if field(controller.deployment, "spec", "replicas") == 0:
        return Check("controller", Outcome.FAILED, f"it is scaled to zero in {home}", "set controller.replicas=1")
    unready = [text(pod, "metadata", "name") for pod in controller.pods if not is_ready(pod)]
    if controller.is_active and holder in unready:
        return _why_not_ready(controller, f"the rounds of {home}/{holder} fail, or it has only just started")
    if len(unready) == len(controller.pods):
        return _why_not_ready(controller, f"no replica in {home} is ready")
    if controller.lease is None:
        return Check("controller", Outcome.UNCHECKED, f"you may not read the Lease in {home}", ASK_FOR_THE_ROLE)
    if not controller.is_active:
        detail = f"no replica renews the Lease in {home}"
        return Check("controller", Outcome.FAILED, detail, f"read why: {controller.logs}")
    if unready:
        state = f"{home}/{holder} is active, but {some(unready)} could not take over"
        return _why_not_ready(controller, state)._replace(outcome=Outcome.WARNING)
    return Check("controller", Outcome.OK, f"{home}/{holder} is active, and its rounds succeed")


def _its_time(controller: ControllerFacts) -> float | None:
    """By the clock that dates its GPUUsages."""
    return timestamp(controller.lease, "renewTime") if controller.is_active else None


def _unwritten(
    controller: ControllerFacts, receipts: Sequence[UsageGlance], pods: Sequence[PodView], now: float
) -> set[str]:
    """The namespaces whose jobs have no GPUUsage, or one that stands still."""
    due = now - _TWO_ROUNDS - max(len(receipts), len(pods)) / _WRITES_A_SECOND
    if (timestamp(controller.lease, "acquireTime") or now) > due:
        return set()
    holding = {pod.meta.namespace for pod in pods if pod.is_allocated and pod.devices and (pod.started or now) < due}
    missing = holding - {each.namespace for each in receipts if not each.is_over}
    behind = missing | {each.namespace for each in receipts if each.counted_at and each.counted_at < due}
    return {each for each in behind if controller.flag("--namespace") in ("", each)}


def check_receipts(controller: ControllerFacts, receipts: Sequence[UsageGlance], pods: Sequence[PodView]) -> Check:
    if lacking := controller.lacks(RIGHTS_TO_RUN):
        return Check("gpuusages", Outcome.FAILED, f"the controller may not {', '.join(lacking)}", RESTORE_THE_ROLES)
    if (now := _its_time(controller)) is None:
        return Check("gpuusages", Outcome.UNCHECKED, f"{len(receipts)} are stored, and no active replica was seen")
    if unwritten := _unwritten(controller, receipts, pods, now):
        cure = f"a ResourceQuota or an admission rule may refuse them; read why: {controller.logs}"
        return Check("gpuusages", Outcome.FAILED, f"they are not being written in {some([*unwritten])}", cure)
    return Check("gpuusages", Outcome.OK, f"{len(receipts)} are stored, and none is overdue")


def check_notices(controller: ControllerFacts, receipts: Sequence[UsageGlance]) -> Iterator[Check]:
    if (now := _its_time(controller)) is None:
        return
    if waits := [now - since for each in receipts for since in each.notices if now - since > _STUCK_AFTER]:
        detail = f"{len(waits)} notice(s) have waited for a destination for up to {format_age(max(waits))}"
        cure = f"mend the receiver, or its URL in the chart; the log names it: {controller.logs}"
        yield Check("notices", Outcome.FAILED, detail, cure)
    else:
        yield Check("notices", Outcome.OK, f"none has waited for over {format_age(_STUCK_AFTER)}")
