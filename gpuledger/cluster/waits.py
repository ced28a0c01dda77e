"""What the cluster's objects say of a job that has not started. Pure."""

from typing import NamedTuple

from gpuledger.workloads.nodes import Constraints
from gpuledger.workloads.objects import Json, field, mapping, mappings, text, timestamp

_BARRING = ("NoSchedule", "NoExecute")


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str
    value: str
    effect: str
    operator: str

    def covers(self, taint: Taint) -> bool:
        is_about_it = self.key in ("", taint.key) and self.effect in ("", taint.effect)
        return is_about_it and (self.operator == "Exists" or self.value == taint.value)


def barring_taints(node: Json) -> tuple[Taint, ...]:
    taints = (Taint(*(text(each, key) for key in Taint._fields)) for each in mappings(node, "spec", "taints"))
    return tuple(each for each in taints if each.effect in _BARRING)


class PodWait(NamedTuple):
    """Of a pod that is Pending."""

    message: str  # the scheduler's, or once it has a node, the kubelet's
    gates: tuple[str, ...]
    constraints: Constraints
    tolerations: tuple[Toleration, ...]

    @classmethod
    def of(cls, pod: Json) -> "PodWait":
        spec, status = mapping(pod, "spec"), mapping(pod, "status")
        conditions = mappings(status, "conditions")
        refusals = (each for each in conditions if (each.get("type"), each.get("status")) == ("PodScheduled", "False"))
        containers = (*mappings(status, "initContainerStatuses"), *mappings(status, "containerStatuses"))
        messages = (
            text(each, "message") for each in (*refusals, *(mapping(c, "state", "waiting") for c in containers))
        )
        return cls(
            next(filter(None, messages), ""),
            tuple(text(each, "name") for each in mappings(spec, "schedulingGates")),
            Constraints.of(spec),
            tuple(
                Toleration(*(text(each, key) for key in Toleration._fields)) for each in mappings(spec, "tolerations")
            ),
        )


class KueueWait(NamedTuple):
    """A Workload that is not admitted."""

    name: str
    queue: str
    owner_uids: frozenset[str]
    is_active: bool
    has_quota: bool
    message: str


def kueue_wait(workload: Json) -> KueueWait | None:
    conditions = {text(each, "type"): each for each in mappings(workload, "status", "conditions")}
    true = {name for name, each in conditions.items() if each.get("status") == "True"}
    if "Finished" in true or ("Admitted" in true and "Evicted" not in true):
        return None
    messages = [text(conditions, "Evicted", "message")] if "Evicted" in true else []
    if "QuotaReserved" in true:
        checks = (each for each in mappings(workload, "status", "admissionChecks") if each.get("state") != "Ready")
        messages += (
            f"admission check {text(each, 'name')} is {text(each, 'state')} {text(each, 'message')}" for each in checks
        )
    else:
        messages.append(text(conditions, "QuotaReserved", "message"))
    return KueueWait(
        text(workload, "metadata", "name"),
        text(workload, "spec", "queueName"),
        frozenset(text(each, "uid") for each in mappings(workload, "metadata", "ownerReferences")),
        field(workload, "spec", "active") is not False,
        "QuotaReserved" in true,
        "; ".join(dict.fromkeys(each.strip() for each in messages if each)),
    )


class WarningEvent(NamedTuple):
    kind: str
    name: str
    uid: str
    reason: str
    message: str
    last_seen: float

    @classmethod
    def of(cls, event: Json) -> "WarningEvent":
        paths = ("series", "lastObservedTime"), ("lastTimestamp",), ("eventTime",), ("metadata", "creationTimestamp")
        kind, name, uid = (text(event, "involvedObject", key) for key in ("kind", "name", "uid"))
        last_seen = max(timestamp(event, *path) or 0 for path in paths)
        return cls(kind, name, uid, text(event, "reason"), text(event, "message"), last_seen)
