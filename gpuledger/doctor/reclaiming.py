"""Checks that reclaiming does what the operator and the namespaces expect of it. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from gpuledger.doctor.checks import ASK_FOR_THE_ROLE, Check, Outcome
from gpuledger.doctor.controller_facts import RIGHTS_TO_STOP, ControllerFacts, UsageGlance
from gpuledger.wording import some
from gpuledger.workloads.reclaim_wishes import AFTER, RESUME, asked_wait, parse_wait

Annotations = Mapping[str, Mapping[str, str]]  # by namespace


def _unreadable(annotations: Annotations) -> Iterator[Check]:
    faults = {}
    for namespace, own in annotations.items():
        try:
            parse_wait(own.get(AFTER, "1h"))
        except ValueError as error:
            faults[namespace] = f"{namespace} has {AFTER}={own[AFTER][:40]!r}, and is left alone: {error}"
    if faults:
        first, *others = sorted(faults)
        cure = f"kubectl annotate namespace {first} --overwrite {AFTER}=4h"
        yield Check("reclaim", Outcome.WARNING, faults[first] + f"; likewise {some(others)}" * bool(others), cure)


def _against_its_rights(controller: ControllerFacts, mode: str) -> Iterator[Check]:
    lacking = controller.lacks(RIGHTS_TO_STOP)
    cure = "choose the mode with controller.reclaim, not in controller.extraArgs, and upgrade the release"
    if controller.rights is None:
        yield Check("reclaim", Outcome.UNCHECKED, "you may not ask for the controller's rights", ASK_FOR_THE_ROLE)
    elif mode == "on" and lacking:
        yield Check("reclaim", Outcome.FAILED, f"it is on, but the controller may not {some(lacking, 3)}", cure)
    elif mode != "on" and len(lacking) < len(RIGHTS_TO_STOP):
        yield Check("reclaim", Outcome.WARNING, f"the mode is {mode}, yet the controller may change jobs", cure)


def _halt(controller: ControllerFacts, receipts: Sequence[UsageGlance]) -> Iterator[Check]:
    if halts := [each.halted_at for each in receipts if each.halted_at]:
        since = datetime.fromtimestamp(max(halts), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        lift = f"kubectl annotate namespace {controller.home} --overwrite {RESUME}={since}"
        cure = f"check the readers' figures against nvidia-smi; if the jobs are really idle, run: {lift}"
        yield Check("reclaim", Outcome.WARNING, f"halted since {since}: {len(halts)} jobs turned idle at once", cure)


def _mode(mode: str, asking: Sequence[str]) -> Check:
    if mode == "off" and asking:
        cure = "set controller.reclaim to dry-run or on, or remove the annotation"
        return Check("reclaim", Outcome.WARNING, f"it is off, though {some(asking)} asked for it", cure)
    where = f", in {some(asking) or 'no namespace yet'}" * (mode != "off")
    return Check("reclaim", Outcome.OK, ("a dry run" if mode == "dry-run" else mode) + where)


def check_reclaiming(
    controller: ControllerFacts | None, annotations: Annotations | None, receipts: Sequence[UsageGlance]
) -> Iterator[Check]:
    if controller is None:
        if asking := [name for name, own in (annotations or {}).items() if AFTER in own]:
            detail = f"{some(asking)} asked for it with {AFTER}, and there is no controller"
            yield Check("reclaim", Outcome.WARNING, detail, "set controller.enabled=true, or remove the annotation")
        return
    asking = [name for name, own in (annotations or {}).items() if asked_wait(own)]
    mode = controller.flag("--reclaim").lower() or "dry-run"
    faults = list(_against_its_rights(controller, mode)) if controller.deployment else []
    faults += _halt(controller, receipts) if asking and mode != "off" else ()
    yield from faults
    if annotations is None:
        yield Check("reclaim", Outcome.UNCHECKED, "you may not list the namespaces", ASK_FOR_THE_ROLE)
    elif controller.deployment and not faults:
        yield _mode(mode, asking)
    yield from _unreadable(annotations or {})
