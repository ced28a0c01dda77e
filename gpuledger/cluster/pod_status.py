"""A pod's status in one word, as `kubectl get pods` shows it. Pure."""

from gpuledger.workloads.objects import Json, field, is_finished, mapping, mappings, text

_GATED = "SchedulingGated"


def _reason(container: Json) -> str:
    """Empty for a container that runs."""
    ended = mapping(container, "state", "terminated")
    number = f"Signal:{ended['signal']}" if ended.get("signal") else f"ExitCode:{ended.get('exitCode', 0)}"
    return text(container, "state", "waiting", "reason") or text(ended, "reason") or (number if ended else "")


def _init_status(pod: Json) -> str:
    declared = mappings(pod, "spec", "initContainers")
    sidecars = {each.get("name") for each in declared if each.get("restartPolicy") == "Always"}
    for done, each in enumerate(mappings(pod, "status", "initContainerStatuses")):
        is_running_sidecar = each.get("name") in sidecars and each.get("started")
        if field(each, "state", "terminated", "exitCode") != 0 and not is_running_sidecar:
            reason = _reason(each)
            return f"Init:{reason}" if reason not in ("", "PodInitializing") else f"Init:{done}/{len(declared)}"
    return ""


def _main_status(containers: list[Json], is_ready: bool) -> str:
    first = next(filter(None, map(_reason, containers)), "")
    if first != "Completed":
        return first
    still_runs = any(each.get("ready") and field(each, "state", "running") is not None for each in containers)
    failures = (_reason(each) for each in containers if field(each, "state", "terminated", "exitCode"))
    return "Running" if still_runs and is_ready else next(failures, "NotReady" if still_runs else first)


def shown_status(pod: Json) -> str:
    status = mapping(pod, "status")
    if field(pod, "metadata", "deletionTimestamp"):
        if status.get("reason") == "NodeLost":
            return "Unknown"
        if not is_finished(pod):
            return "Terminating"
    conditions = {text(each, "type"): each for each in mappings(status, "conditions")}
    true = {name for name, each in conditions.items() if each.get("status") == "True"}
    initializing, main = _init_status(pod), _main_status(mappings(status, "containerStatuses"), "Ready" in true)
    of_containers = main or initializing if "Initialized" in true else initializing or main
    if not of_containers and text(conditions, "PodScheduled", "reason") == _GATED:
        return _GATED
    return of_containers or text(status, "reason") or text(status, "phase") or "Pending"
