"""Rules about holders that get no work done."""

from collections.abc import Callable, Iterator
from functools import partial

from gpuledger.audit.declaration import Alert, Looks, Rule, Sieve
from gpuledger.audit.evidence import gib
from gpuledger.audit.findings import Observation, Severity, Subject, Thresholds, Wording
from gpuledger.audit.parties import (
    HOLDER,
    continuing,
    grouped,
    holders,
    may_have_lasted,
    trespassers,
    trespassers_query,
)
from gpuledger.audit.partners import has_partner, unless_partnered
from gpuledger.audit.queries import CARD, CONTAINER, JOB, SIEVED, USE, bracketed, highest, lines, series
from gpuledger.audit.support import (
    SUPPORTED,
    Reach,
    Support,
    unsupported,
)
from gpuledger.durations import format_age
from gpuledger.metrics import Metric
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.selectors import later
from gpuledger.sources.snapshot import Snapshot, holding_of

NEAR_FULL = 0.95
_BY_THE_PODS = Support(Reach.FROM_THE_CLUSTER, "only a node reader or the cluster itself says that a pod is Pending")


def _excused(snapshot: Snapshot, limits: Thresholds) -> Callable[[Use], bool]:
    """Its card is at work for a partner, or it uses another card, which is wrong-device."""

    def is_at_work(use: Use) -> bool:
        was_lately = use.last_used is not None and use.idle_for is not None and use.idle_for < limits.idle_for
        return was_lately or (use.busy or 0) >= limits.busy

    elsewhere, is_partnered = {use.container for use in trespassers(snapshot)}, has_partner(snapshot, is_at_work)
    return lambda use: use.container in elsewhere or is_partnered(use)


def _unless_excused(idle_for: float, limits: Thresholds, *, ended_too: bool) -> str:
    def at_work(*matchers: str) -> str:
        return lines(
            f"{series(Metric.IDLE_DURATION, *matchers)} < {idle_for} and {series(Metric.LAST_USED, *matchers)}",
            f"or {series(Metric.MEAN_UTILIZATION, *matchers)} >= {limits.busy}",
        )

    return lines(f"unless on ({CONTAINER}) {trespassers_query(ended_too=ended_too)}", unless_partnered(at_work))


def idle_holder(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    is_excused = _excused(snapshot, limits)
    for job in grouped(holders(snapshot), lambda use: use.job):
        working = sum(max(use.busy or 0, use.video) >= limits.busy for use in job)
        for use in job:
            if use.idle_for is None or use.idle_for < limits.idle_for or is_excused(use):
                continue
            state = f"holding {gib(use.memory)}" if use.memory else "it has closed the card"
            if use.source is SourceKind.DCGM:  # which does not see processes
                state = f"holding {gib(use.memory)}" if use.memory else "no work was seen on it"
            elif not use.processes and use.last_used is None:
                state = "never opened the card"
            elif use.processes and not use.memory:
                state = "it has the card open"
            fix: str = Wording(f"ask {use['user'] or 'its owner'} to release it", "release it")
            if working:
                state += f"; {working} of the job's {len(job)} GPUs are busy"
                fix = "have the job use every card that it asks for, or ask for fewer"
            held = "a part" if use.held is None else f"{use.held:.2f}"
            yield Observation(
                Severity.WARNING,
                Subject.of(use),
                f"holds {held} of a card, idle for {format_age(use.idle_for)}: {state}",
                fix,
            )


def _idle_query(limits: Thresholds, *, ended_too: bool = False) -> str:
    return lines(
        f"{series(Metric.IDLE_DURATION, HOLDER)} >= {limits.idle_for}",
        _unless_excused(limits.idle_for, limits, ended_too=ended_too),
    )


def _idle_endings(limits: Thresholds, looks: Looks) -> str:
    """Wider than the rule by the step in which the idle time ends, and by a late scrape."""
    idle = series(Metric.IDLE_DURATION, HOLDER)
    never_used = f"{series(Metric.HELD, HOLDER)} and ({idle} unless {series(Metric.LAST_USED, HOLDER)})"
    restarted = "" if looks.restarts_since is None else f"or {continuing(never_used, looks.restarts_since)}"
    least, excused = limits.idle_for - 2 * looks.step, _unless_excused(limits.idle_for, limits, ended_too=True)
    surely = bracketed(f"{idle} >= {limits.idle_for}", restarted)
    # One that has not been idle for the whole time yet must not pass for its own partner.
    nearly = bracketed(f"{idle} >= {least} < {limits.idle_for}", _unless_excused(least, limits, ended_too=True))
    return lines(
        bracketed(surely, excused, f"or {nearly}"),
        f"unless {bracketed(f'{later(idle, looks.step)} > {idle}', later(excused, looks.step))}",
    )


def _may_be_idle(snapshot: Snapshot, limits: Thresholds) -> Iterator[Use]:
    is_excused, old_enough = _excused(snapshot, limits), may_have_lasted(snapshot, limits.idle_for)
    for use in holders(snapshot):
        uncounted = snapshot.uncounted.get(holding_of(use))
        if uncounted and use.idle_for is not None and not is_excused(use) and old_enough(use):
            yield from [use] * (use.idle_for < limits.idle_for <= use.idle_for + uncounted.idle)


IDLE_HOLDER = Rule(
    idle_holder,
    name="idle-holder",
    sources={SourceKind.SIDECAR: SUPPORTED, SourceKind.DCGM: SUPPORTED},
    severities=(Severity.WARNING,),
    finds="A container holds a card and does not use it, even if the rest of its job is busy. If it uses a different "
    "card, the finding is `wrong-device`. There is none while a [partner](#partners) uses the card.",
    thresholds=("idle_for", "busy"),
    history=(partial(_idle_query, ended_too=True),),
    endings=_idle_endings,
    undecided=_may_be_idle,
    alerts=(
        Alert(
            "GpuIdleHolder",
            _idle_query,
            "info",
            "{{ $labels.namespace }}/{{ $labels.pod }} has held a GPU unused for {{ $value | humanizeDuration }}.",
        ),
    ),
)


def pending_holder(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    """The pods count too: the kubelet lists neither an init container's devices nor every unprepared claim."""
    waiting: dict[tuple[str, str], tuple[Subject, float, str]] = {}
    for use in holders(snapshot):
        if use.pending_for is not None:
            subject = Subject.of(use)._replace(gpu_uuid="", container="")
            waiting[use["namespace"], use["pod"]] = subject, use.pending_for, ""
    for pod in snapshot.pods or ():
        if pod.phase == "Pending" and pod.is_allocated and pod.devices and pod.started:
            subject = Subject.of_pod(pod)
            if not pod.identity.is_placeholder:
                waiting[subject.namespace, subject.pod] = subject, snapshot.moment - pod.started, pod.status
    for use in snapshot.uses or ():
        was_used = use.last_used and snapshot.moment - use.last_used < limits.pending_for
        if was_used or (use.source is SourceKind.DCGM and use.busy):  # an init container is at work
            waiting.pop((use["namespace"], use["pod"]), None)
    for subject, seconds, status in waiting.values():
        if seconds >= limits.pending_for:
            cause = f" ({status})" if status not in ("", "Pending") else ""
            evidence = f"holds a GPU and has been Pending for {format_age(seconds)}{cause}"
            fix = "`kubectl describe pod` says what it waits for; mend that, or delete the pod"
            yield Observation(Severity.WARNING, subject, evidence, fix)


def _pending_query(limits: Thresholds) -> str:
    """Without the pods that the kubelet does not list, which have no series."""
    waiting = bracketed(series(Metric.PENDING_DURATION, HOLDER))
    return lines(
        f"max by (node, namespace, pod, pod_uid) {waiting} >= {limits.pending_for}",
        f"unless on (namespace, pod) time() - {series(Metric.LAST_USED)} < {limits.pending_for}",
    )


def _pending_sieve(limits: Thresholds) -> str:
    return f"{highest(Metric.PENDING_DURATION, HOLDER)} >= {limits.pending_for}"


PENDING_HOLDER = Rule(
    pending_holder,
    name="pending-holder",
    sources={SourceKind.SIDECAR: _BY_THE_PODS, SourceKind.DCGM: _BY_THE_PODS},
    severities=(Severity.WARNING,),
    finds="A pod holds a GPU and is still Pending. No init container of it works on the card.",
    thresholds=("pending_for",),
    history=(_pending_query,),
    sieve=Sieve(_pending_sieve, tuple(map(series, (Metric.INFO, Metric.PENDING_DURATION, Metric.LAST_USED)))),
    alerts=(
        Alert(
            "GpuPendingHolder",
            _pending_query,
            "info",
            "{{ $labels.namespace }}/{{ $labels.pod }} holds a GPU and has been Pending for "
            "{{ $value | humanizeDuration }}.",
        ),
    ),
)


def possibly_stalled(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    stuck = snapshot.stalled or set()
    for ranks in grouped(holders(snapshot), lambda use: use.job):
        if all((use["pod_uid"], use["container"], use["gpu_uuid"]) in stuck for use in ranks):
            yield Observation(
                Severity.WARNING,
                Subject.of(ranks[0]),
                f"all {len(ranks)} GPUs of {ranks[0]['job_name']} have been over {NEAR_FULL:.0%} busy at under "
                f"{limits.stalled_power:.0%} of their power limit for {format_age(limits.stalled_for)}",
                "waiting collectives count as busy: look for a rank that has died or hangs (NCCL_DEBUG=INFO)",
            )


def _busy_at_low_power(busy: str, power: str, limits: Thresholds) -> str:
    return lines(
        f"{busy} >= {NEAR_FULL}",
        f"and on ({CARD}) {power} / {series(Metric.CARD_POWER_LIMIT)} < {limits.stalled_power}",
    )


def stalled(limits: Thresholds) -> str:
    """The query that fills a snapshot's `stalled`."""
    window, busy, power = f"{limits.stalled_for:.0f}s", series(Metric.MEAN_UTILIZATION), series(Metric.CARD_POWER)
    return lines(
        _busy_at_low_power(f"min_over_time({busy}[{window}])", f"max_over_time({power}[{window}])", limits),
        # A range outlives its series, so the container must be there at both ends of it.
        f"and {busy} and on ({USE}) {busy} offset {window}",
    )


def _whole_jobs(ranks: str) -> str:
    """The jobs that have no holder outside `ranks`."""
    every = series(Metric.INFO, HOLDER)
    others = bracketed(every, f"unless on ({USE}) {bracketed(ranks)}")
    return lines(f"group by ({JOB}) ({every})", f"unless on ({JOB}) {others}")


def _stalled_query(limits: Thresholds) -> str:
    return _whole_jobs(stalled(limits))


def _stalling_query(limits: Thresholds) -> str:
    """Of one moment, since the alert's `lasting` is the window."""
    return _whole_jobs(_busy_at_low_power(series(Metric.MEAN_UTILIZATION), series(Metric.CARD_POWER), limits))


def _stalled_sieve(limits: Thresholds) -> str:
    """A stall has two of these steps in it. A whole hour would not do: any job that starts is busy, and was at rest."""
    step = max(min(limits.stalled_for // 2, 450), 1)
    now = _busy_at_low_power(series(Metric.MEAN_UTILIZATION, HOLDER), series(Metric.CARD_POWER), limits)
    return f"max_over_time({bracketed(now)}[{SIEVED + 2 * step:.0f}s:{step:.0f}s])"


POSSIBLY_STALLED = Rule(
    possibly_stalled,
    needs="stalled",
    name="possibly-stalled",
    sources={
        SourceKind.SIDECAR: SUPPORTED,
        SourceKind.DCGM: unsupported("dcgm-exporter's usual fields have no power limit"),
    },
    severities=(Severity.WARNING,),
    finds=f"Every GPU of a job is at least {NEAR_FULL:.0%} busy, at low power. A job that hangs looks like this.",
    thresholds=("stalled_for", "stalled_power"),
    history=(_stalled_query,),
    sieve=Sieve(_stalled_sieve, (series(Metric.INFO, HOLDER),)),
    scope=("namespace", "job_kind", "job_name"),
    known_by=("namespace", "job_kind", "job_name"),
    alerts=(
        Alert(
            "GpuJobPossiblyStalled",
            _stalling_query,
            "warning",
            "Every GPU of {{ $labels.namespace }}/{{ $labels.job_name }} is fully busy at low power.",
            lasting=format_age(Thresholds.stalled_for),
        ),
    ),
)
