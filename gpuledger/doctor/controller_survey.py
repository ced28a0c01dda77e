"""Finding the controller, and running its checks."""

import time
from collections.abc import Iterator, Sequence

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.pods import PodView
from gpuledger.doctor.checks import ASK_FOR_THE_ROLE, Check, Outcome
from gpuledger.doctor.controller import check_notices, check_receipts, check_replicas
from gpuledger.doctor.controller_facts import (
    RIGHTS_TO_RUN,
    RIGHTS_TO_STOP,
    ControllerFacts,
    Right,
    UsageGlance,
    is_ready,
)
from gpuledger.doctor.reclaiming import check_reclaiming
from gpuledger.doctor.refusals import if_allowed
from gpuledger.sources.discovery import component_pods, components, metrics_proxy
from gpuledger.workloads.kinds import GPU_USAGE, JOB_KINDS, LEASE, NAMESPACE, Kind
from gpuledger.workloads.objects import Json, Meta, field, mapping, text, timestamp

_ACCESS_REVIEW = Kind("authorization.k8s.io", "SubjectAccessReview", "subjectaccessreviews")
_LEASE_NAME, _PORT = "gpuledger-controller", 9446
_SURELY_FRESH = 15  # the Lease's duration
_RENEWED_WITHIN = 3.0


def _leases(client: Client) -> dict[str, Json] | None:
    found = if_allowed(lambda: client.list(LEASE, fields=f"metadata.name={_LEASE_NAME}"))
    return None if found is None else {Meta.of(each).namespace: mapping(each, "spec") for each in found}


def _renewed(client: Client, leases: dict[str, Json]) -> set[str]:
    """Their namespaces. Where one looks old, the fault may be this machine's clock, so it is read again."""
    held = {home: spec for home, spec in leases.items() if spec.get("holderIdentity")}
    ages = {home: time.time() - (timestamp(spec, "renewTime") or 0) for home, spec in held.items()}
    fresh = {home for home, age in ages.items() if abs(age) < _SURELY_FRESH}
    if fresh != held.keys():
        time.sleep(_RENEWED_WITHIN)
        fresh |= {home for home, spec in (_leases(client) or {}).items() if held.get(home, spec) != spec}
    return fresh


def _rights(client: Client, deployment: Json) -> dict[Right, bool] | None:
    home, account = Meta.of(deployment).namespace, text(deployment, "spec", "template", "spec", "serviceAccountName")
    who = {
        "user": f"system:serviceaccount:{home}:{account or 'default'}",
        "groups": ["system:serviceaccounts", f"system:serviceaccounts:{home}", "system:authenticated"],
    }

    def review(right: Right) -> Json:
        verb, kind, subresource = right
        what = {"verb": verb, "group": kind.group, "resource": kind.plural, "subresource": subresource}
        head = {"apiVersion": f"{_ACCESS_REVIEW.group}/v1", "kind": _ACCESS_REVIEW.name}
        return client.create(_ACCESS_REVIEW, head | {"spec": who | {"resourceAttributes": what}})

    rights = (*RIGHTS_TO_RUN, *RIGHTS_TO_STOP)
    if (answers := if_allowed(lambda: map(review, rights))) is None:
        return None
    return {right: bool(field(answer, "status", "allowed")) for right, answer in zip(rights, answers, strict=True)}


def _complaint(client: Client, pods: Sequence[Json]) -> str:
    for pod in pods:
        if text(pod, "status", "phase") == "Running" and not is_ready(pod):
            try:
                metrics_proxy(client, pod, _PORT).fetch("/readyz", timeout=3)
            except ApiError as error:
                if str(error).startswith("degraded "):
                    return str(error).removeprefix("degraded ")
    return ""


def _controllers(client: Client, deployments: Sequence[Json]) -> Iterator[ControllerFacts]:
    """A Lease that nobody renews, with no Deployment, is what an uninstall leaves."""
    leases, by_home = _leases(client), {Meta.of(each).namespace: each for each in deployments}
    active = _renewed(client, leases or {})
    every_pod = (deployments and if_allowed(lambda: component_pods(client, "controller"))) or []
    for home in sorted(by_home.keys() | active):
        deployment, pods = by_home.get(home, {}), [pod for pod in every_pod if Meta.of(pod).namespace == home]
        lease = None if leases is None else leases.get(home, {})
        rights = _rights(client, deployment) if deployment else None
        yield ControllerFacts(home, deployment, pods, lease, home in active, rights, _complaint(client, pods))


def _receipts(client: Client) -> list[UsageGlance] | Check:
    try:
        return [UsageGlance.of(each) for each in client.list(GPU_USAGE)]
    except ApiError as error:
        if error.forbidden:
            return Check("gpuusages", Outcome.UNCHECKED, str(error), ASK_FOR_THE_ROLE)
        if not error.not_found:
            raise
        cure = "upgrade the release with controller.enabled=true, which installs its CustomResourceDefinition"
        return Check("gpuusages", Outcome.FAILED, f"the cluster does not serve {GPU_USAGE}", cure)


def check_controller(client: Client, gpu_pods: Sequence[PodView]) -> Iterator[Check]:
    """Nothing where there is none and no namespace counts on one, or where that cannot be seen."""
    deployments = if_allowed(lambda: components(client, JOB_KINDS["Deployment"], "controller"))
    if deployments is None:
        return
    controllers = list(_controllers(client, deployments))
    namespaces = if_allowed(lambda: client.list(NAMESPACE))
    annotations = None if namespaces is None else {meta.name: meta.annotations for meta in map(Meta.of, namespaces)}
    if not controllers:
        yield from check_reclaiming(None, annotations, ())
        return
    receipts = _receipts(client)
    for controller in controllers:
        yield check_replicas(controller)
        if isinstance(receipts, Check):
            yield receipts
        else:
            yield check_receipts(controller, receipts, gpu_pods)
            yield from check_notices(controller, receipts)
        yield from check_reclaiming(controller, annotations, () if isinstance(receipts, Check) else receipts)
