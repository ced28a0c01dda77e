"""Checks of the sidecars, where there are no node readers. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gpuledger.cluster.pods import PodView
from gpuledger.doctor.checks import Check, Outcome
from gpuledger.doctor.readers import FRESH_SECONDS
from gpuledger.durations import format_age
from gpuledger.metrics import Metric
from gpuledger.schema import PROBLEMS, SIDECAR_PREFIX, Problem
from gpuledger.sources.figures import ReaderState, Sample
from gpuledger.wording import some
from gpuledger.workloads.objects import Json, mappings, sequence
from gpuledger.workloads.requests import SIDECAR_NAME
from gpuledger.workloads.sidecar import LABEL

AGE, PROBLEM = (SIDECAR_PREFIX + each for each in (Metric.READER_LAST_READING_AGE, Metric.READER_PROBLEM))
_SETTLING = 180  # seconds for a new pod to be found and scraped
_LOG = f"read the log of the pod's {SIDECAR_NAME} container"
_CURES = {
    Problem.NVML_MISSING: "run the pod with NVIDIA's runtime, which gives the sidecar the driver (docs/install.md)",
    Problem.NVML_FAILING: "check nvidia-smi in the pod; if it has lost its devices, it must be recreated",
    Problem.PIDS_UNJOINED: "use an open driver from 570 on; until then only held time is known",
    Problem.MIG_HIDDEN: "a sidecar may not see MIG instances here; dcgm-exporter's profiling fields give their use",
}


def name_of(pod: PodView) -> str:
    return f"{pod.meta.namespace}/{pod.meta.name}"


def injects_sidecars(webhook_pod: Json) -> bool:
    containers = mappings(webhook_pod, "spec", "containers")
    return any(str(word).startswith("--sidecar-image") for each in containers for word in sequence(each, "args"))


def states_of(samples: Mapping[str, Sequence[Sample]]) -> dict[str, ReaderState]:
    """By pod, from samples by their full names."""

    def named(metric: str) -> Iterator[tuple[str, Sample]]:
        for each in samples.get(metric, ()):
            yield f"{each.labels.get('namespace', '')}/{each.labels.get('pod', '')}", each

    states = {pod: ReaderState(each.value, is_sidecar=True) for pod, each in named(AGE)}
    for pod, each in named(PROBLEM):
        if pod in states:
            states[pod].problems.append(each.labels.get("problem", ""))
    return states


@dataclass
class Sidecars:
    pods: Sequence[PodView] | None  # all that ask for a GPU. None where they cannot be listed
    now: float
    stored: dict[str, ReaderState] = field(default_factory=dict)  # as Prometheus has them
    answers: dict[str, ReaderState] = field(default_factory=dict)  # from the pods themselves
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def running(self) -> list[PodView]:
        return [pod for pod in self.pods or () if pod.is_allocated and pod.phase == "Running" and pod.devices != 0]

    @property
    def expected(self) -> list[PodView]:
        return [pod for pod in self.running if pod.sidecar_port]

    @property
    def settled(self) -> list[str]:
        return [name_of(pod) for pod in self.expected if self.now - (pod.started or 0) >= _SETTLING]

    @property
    def states(self) -> dict[str, ReaderState]:
        """A store may still have a pod that has ended."""
        found = self.stored | self.answers
        if self.pods is None:
            return found
        return {name: found[name] for name in map(name_of, self.expected) if name in found}


def _faults(states: Mapping[str, ReaderState]) -> Iterator[Check]:
    for problem in Problem:
        if pods := [pod for pod, state in states.items() if problem in state.problems]:
            cause, cure = PROBLEMS[problem]
            yield Check("sidecars", Outcome.FAILED, f"{some(pods)}: {cause}", _CURES.get(problem, cure))
    if stale := [
        f"{pod} ({format_age(state.reading_age)})"
        for pod, state in states.items()
        if state.reading_age > FRESH_SECONDS and not state.problems
    ]:
        yield Check("sidecars", Outcome.FAILED, f"no fresh reading in {some(stale)}", _LOG)


def _silences(sidecars: Sidecars) -> Iterator[Check]:
    states, settled, by_cause = sidecars.states, set(sidecars.settled), defaultdict(list)
    for pod in (name for name in map(name_of, sidecars.expected) if name not in states):
        by_cause[pod in settled, pod in sidecars.failures].append(pod)
    if pods := by_cause[True, True]:
        detail = f"no answer from {some(pods)}: {sidecars.failures[min(pods)]}"
        yield Check("sidecars", Outcome.FAILED, detail, f"{_LOG}, and check the namespace's NetworkPolicies")
    if pods := by_cause[True, False]:
        cure = "have Prometheus scrape them, or bind the gpuledger-tenant role in their namespaces (docs/security.md)"
        yield Check("sidecars", Outcome.UNCHECKED, f"{some(pods)} could not be asked", cure)
    if pods := by_cause[False, True] + by_cause[False, False]:
        yield Check("sidecars", Outcome.UNCHECKED, f"{some(pods)} only just started", "run this again in 3 minutes")


def check_sidecars(sidecars: Sidecars) -> Iterator[Check]:
    states = sidecars.states
    total = len(sidecars.expected) or len(states)
    if sound := sum(each.reading_age <= FRESH_SECONDS and not each.problems for each in states.values()):
        yield Check("sidecars", Outcome.OK, f"{sound}/{total} sidecar(s) have a fresh reading, and no problem")
    elif not total:
        yield Check("sidecars", Outcome.UNCHECKED, "no pod with a sidecar is running", "run this again while one is")
    yield from _faults(states)
    yield from _silences(sidecars)
    if without := [name_of(pod) for pod in sidecars.running if not pod.sidecar_port]:
        detail = f"{len(without)} GPU pod(s) have no sidecar, so gpuledger does not measure them: {some(without)}"
        yield Check("coverage", Outcome.WARNING, detail, f"label their namespaces {LABEL}=true, and recreate them")
