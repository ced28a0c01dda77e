"""Why a node has no working reader, from the reader's DaemonSet, pods and events, and the node itself. Pure."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuledger.doctor.platforms import has_sys_admin, is_privileged, platform_of, use_example
from gpuledger.schema import Problem
from gpuledger.workloads.nodes import Constraints, GpuNode
from gpuledger.workloads.objects import Json, Meta, mapping, mappings, sequence, strings, text

_LONGEST_MESSAGE = 300  # OpenShift's refusal lists every SCC that it tried
_STARTING = ("ContainerCreating", "PodInitializing")
_NRI_ANNOTATION = "nvidia.cdi.k8s.io/container.reader"
# What Kubernetes, a runtime or OpenShift says, and what to do about it. The first match counts.
_CURES = {
    "security context constraint": f"the reader needs an SCC: {use_example('openshift')}",
    "violates PodSecurity": "label its namespace pod-security.kubernetes.io/enforce=privileged",
    "RuntimeClass .* not found": "create that RuntimeClass; if NVIDIA's runtime is the default, unset "
    f"reader.runtimeClassName; under the GPU Operator's NRI plugin, {use_example('gpu-operator-nri')}",
    "no runtime for|failed to find runtime handler": "install NVIDIA's container toolkit on the node, or wait for the "
    "GPU Operator to; the pod then starts by itself",
    "admin.access|ResourceClaim.* not (created|found)|resource claim template": "label its namespace "
    "resource.kubernetes.io/admin-access=true, then upgrade the release",
    "cannot allocate all claims": "the admin claim needs a whole card, and a node whose cards are all in MIG mode "
    f"offers none: {use_example('dra-mig')}",
    "hostPath type check failed": "check reader.kubeletDir and reader.driverDir against the node's folders",
    "ErrImage|ImagePullBackOff|InvalidImageName": "check image.repository, image.tag and image.pullSecrets",
    "quota": "make room in its namespace's ResourceQuota, for reader.priorityClassName too",
    "Insufficient |Too many pods": "the node is full: set reader.priorityClassName=system-node-critical",
    "OOMKilled": "raise the memory limit in reader.resources",
    "CrashLoopBackOff": "read the log of the reader's last run: kubectl logs --previous",
}


class Diagnosis(NamedTuple):
    cause: str
    cure: str


def _explained(state: str, message: str, otherwise: str) -> Diagnosis:
    cure = next((cure for pattern, cure in _CURES.items() if re.search(pattern, message)), otherwise)
    shown = message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}..."
    return Diagnosis(f"{state}: {shown}" if shown else state, cure)


def complaints(pod: Json) -> Iterator[str]:
    for condition in mappings(pod, "status", "conditions"):
        if (condition.get("type"), condition.get("status")) == ("PodScheduled", "False"):
            yield text(condition, "message")
    for status in mappings(pod, "status", "containerStatuses"):
        waiting = mapping(status, "state", "waiting")
        if waiting and waiting.get("reason") not in _STARTING:
            parts = (
                text(waiting, "reason"),
                text(status, "lastState", "terminated", "reason"),
                text(waiting, "message"),
            )
            yield ", ".join(filter(None, parts))


def _pod_spec(daemon_set: Json) -> Json:
    return mapping(daemon_set, "spec", "template", "spec")


class Installation:
    """`daemon_sets` is None where they could not be read."""

    def __init__(
        self,
        nodes: Iterable[Json] = (),
        pods: Iterable[Json] = (),
        daemon_sets: Iterable[Json] | None = None,
        warnings: Iterable[Json] = (),
    ) -> None:
        self._nodes = {text(node, "metadata", "name"): node for node in nodes}
        # A DaemonSet's pod that is not scheduled yet names its node only in its affinity.
        self._pods = {Constraints.of(mapping(pod, "spec")).pinned_name(): pod for pod in pods}
        self._daemon_sets = None if daemon_sets is None else list(daemon_sets)
        self._warnings: dict[str, str] = {}
        for event in sorted(warnings, key=lambda each: text(each, "lastTimestamp") or text(each, "eventTime")):
            self._warnings[text(event, "involvedObject", "uid")] = text(event, "message")

    @property
    def has_readers(self) -> bool | None:
        """Whether they were asked for, even if none runs. None where that cannot be seen."""
        return True if self._pods or self._daemon_sets else None if self._daemon_sets is None else False

    def why_no_reader(self, node: str) -> Diagnosis | None:
        """None where these objects do not show why."""
        return self._why_not_running(self._pods[node]) if node in self._pods else self._why_no_pod(node)

    def _why_not_running(self, pod: Json) -> Diagnosis | None:
        meta, complaint = Meta.of(pod), next(complaints(pod), "")
        is_pending = text(pod, "status", "phase") == "Pending"
        if not is_pending and not complaint:
            return None
        # Without the pod's name and UID, the nodes with one fault share one line.
        message = complaint or self._warnings.get(meta.uid, "")
        for own in filter(None, (meta.name, meta.uid)):
            message = message.replace(own, "POD")
        state = "its pod is Pending" if is_pending else "its container does not run"
        return _explained(state, message, f"see the pod's events: kubectl -n {meta.namespace} describe pods")

    def _why_no_pod(self, node: str) -> Diagnosis | None:
        if self._daemon_sets is None or node not in self._nodes:
            return None
        if not self._daemon_sets:
            return Diagnosis("there is no DaemonSet", "install the chart with reader.enabled=true")
        labelled = GpuNode(node, strings(self._nodes[node], "metadata", "labels"), {})
        for daemon_set in self._daemon_sets:
            if Constraints.of(_pod_spec(daemon_set)).allow(labelled):
                meta = Meta.of(daemon_set)
                describe = f"kubectl -n {meta.namespace} describe daemonset {meta.name}"
                otherwise = f"check reader.tolerations, and see its events: {describe}"
                return _explained("the DaemonSet has made no pod", self._warnings.get(meta.uid, ""), otherwise)
        return Diagnosis(
            "the DaemonSet selects other labels",
            "label the nodes nvidia.com/gpu.present=true, or add a label of theirs to the chart's "
            "reader.gpuNodeLabels; they must match reader.nodeSelector too",
        )

    def cure(self, problem: Problem, node: str) -> str:
        """The cure for this node's platform and this reader's values; empty where there is only the general one."""
        if node not in self._pods:
            return ""
        if problem is Problem.NVML_MISSING:
            return _driver_cure(self._pods[node], self._nodes.get(node, {}))
        return _mig_cure(mapping(self._pods[node], "spec")) if problem is Problem.MIG_HIDDEN else ""


def _driver_cure(pod: Json, node: Json) -> str:
    meta, spec = Meta.of(pod), mapping(pod, "spec")
    if spec.get("resourceClaims"):
        return "the DRA driver gave the admin claim no library: read its kubelet plugin's log"
    if _NRI_ANNOTATION in meta.annotations:
        return f"add {meta.namespace} to the toolkit's NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES, then delete the pod"
    platform = platform_of(node)
    if platform and not platform.is_met(spec):
        return platform.cure
    if spec.get("runtimeClassName"):
        return (
            "check that the runtime class is NVIDIA's; if its runtime ignores NVIDIA_VISIBLE_DEVICES in "
            "unprivileged pods, set reader.deviceMount=true or reader.privileged=true"
        )
    if platform:
        return f"the values suit {platform.name}: check that the node has the driver, then delete the reader's pod"
    return (
        "delete the reader's pod: one that started before NVIDIA's runtime keeps the old runtime through every "
        "restart; if it comes back the same, set reader.runtimeClassName=nvidia (docs/platforms.md)"
    )


def _mig_cure(spec: Json) -> str:
    if spec.get("resourceClaims"):
        return f"the admin claim does not reach cards in MIG mode: {use_example('dra-mig')}"
    if has_sys_admin(spec) and not is_privileged(spec):
        return (
            "NVIDIA's container toolkit 1.18 to 1.20.0 ignores NVIDIA_MIG_MONITOR_DEVICES: upgrade it to 1.20.1, "
            f"or {use_example('mig-privileged')}"
        )
    return ""


def resets_time_slicing(pod: Json) -> bool:
    """Whether this is NVIDIA's DRA plugin with the gate under which the end of any claim resets its cards."""
    return any(
        variable.get("name") == "FEATURE_GATES"
        and "TimeSlicingSettings=true" in text(variable, "value")
        and "gpu-kubelet-plugin" in str([*sequence(container, "command"), *sequence(container, "args")])
        for container in mappings(pod, "spec", "containers")
        for variable in mappings(container, "env")
    )


def nodes_at_risk_of_reset(readers: Iterable[Json], plugins: Iterable[Json]) -> list[str]:
    """Where a reader's admin claim meets a plugin that `resets_time_slicing`."""
    claiming = {text(pod, "spec", "nodeName") for pod in readers if mappings(pod, "spec", "resourceClaims")}
    return sorted(claiming & {text(pod, "spec", "nodeName") for pod in plugins} - {""})
